"""Event structures: who is at risk of what, and when."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from skjm._data.cohort import Cohort
from skjm._data.messages import count, refuse, require_known, who
from skjm._data.outcome import Outcome
from skjm._typing import Bools, Floats, Ints

STRUCTURES = ("composite", "competing", "illness-death", "marginal")


@dataclass(frozen=True)
class Transition:
    """One hazard in a model of several events.

    Parameters
    ----------
    event : str or list of str
        The event that the hazard leads to. Of several, whichever comes first.
    after : str, optional
        The event that puts a subject at risk. By default everyone is at risk from the start.
    censored_by : str or list of str, default=()
        Events that end the risk without this event.
    clock : {"forward", "reset"}, default="forward"
        Whether the baseline hazard runs on study time or on the time since ``after``.
    name : str, optional
        The submodel's name. By default ``"death"``, ``"dementia->death"`` or ``"composite"``.

    Examples
    --------
    Illness and death, with the clock restarted at the diagnosis:

    >>> from skjm import Transition
    >>> structure = [
    ...     Transition("dementia", censored_by="death"),
    ...     Transition("death", censored_by="dementia"),
    ...     Transition("death", after="dementia", clock="reset"),
    ... ]
    >>> structure[2].label
    'dementia->death'
    """

    event: str | Sequence[str]
    _: KW_ONLY
    after: str | None = None
    censored_by: str | Sequence[str] = ()
    clock: str = "forward"
    name: str | None = None

    @property
    def events(self) -> list[str]:
        """The events that the hazard leads to."""
        return _listed(self.event)

    @property
    def enders(self) -> list[str]:
        """Every event that ends the risk."""
        return [*self.events, *_listed(self.censored_by)]

    @property
    def label(self) -> str:
        """The submodel's name."""
        target = self.events[0] if len(self.events) == 1 else "composite"
        return self.name or (target if self.after is None else f"{self.after}->{target}")


class Spells(NamedTuple):
    """The subjects at risk of one transition, in order, and how their time at risk ended."""

    subject: Ints
    start: Floats
    stop: Floats
    event: Bools
    zero: Floats  # when the baseline's clock started

    def where(self, keep: Bools) -> Spells:
        rows = np.flatnonzero(keep)
        return self if len(rows) == len(keep) else Spells(*(field[rows] for field in self))


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def expand_structure(structure: Any, outcome: Outcome, ids: Any) -> list[Transition]:
    """Return the transitions of an estimator's ``structure`` argument."""
    names = outcome.names
    if structure is None:
        refuse(
            outcome.occurred.sum(axis=1) > 1,
            ids,
            "There are two or more events",
            f"Say how they relate, with structure=: one of {STRUCTURES} or a list of transitions.",
        )
        structure = "competing"
    if not isinstance(structure, str):
        return _check_list(structure, names)
    require_known("structure", structure, STRUCTURES)
    if structure == "composite":
        return [Transition(names, name="composite")]
    first = [Transition(name, censored_by=[n for n in names if n != name]) for name in names]
    if structure == "competing":
        return first
    if len(names) != 2:
        raise ValueError(
            f"structure={structure!r} needs two events, illness and then death, but y has "
            f"{list(names)}. For other models, list skjm.Transition objects."
        )
    illness, death = names
    refuse(
        outcome.occurred.all(axis=1) & (outcome.time[:, 0] > outcome.time[:, 1]),
        ids,
        f"{death!r} comes before {illness!r}",
        "Correct the times, and check that events= lists the illness first and death second.",
    )
    if structure == "marginal":
        return [first[0], Transition(death)]
    return [*first, Transition(death, after=illness)]


def _check_list(structure: Any, names: Sequence[str]) -> list[Transition]:
    listed = list(structure) if isinstance(structure, list | tuple) else []
    if not listed or not all(isinstance(each, Transition) for each in listed):
        raise ValueError(f"structure must be one of {STRUCTURES} or a list of skjm.Transition.")
    for each in listed:
        for name in each.enders + ([] if each.after is None else [each.after]):
            require_known("event", name, names)
        require_known("clock", each.clock, ["forward", "reset"])
        if each.clock == "reset" and each.after is None:
            raise ValueError(f"Transition {each.label!r} has a reset clock but no after=.")
        if each.after in each.enders or len(set(each.enders)) < len(each.enders) or not each.events:
            raise ValueError(f"Transition {each.label!r} must give each event one role.")
    merged = {name for each in listed if len(each.events) > 1 for name in each.events}
    if merged & {each.after for each in listed}:
        raise ValueError("A transition cannot follow an event that is part of a composite.")
    if len({each.after for each in listed if each.clock == "reset"}) > 1:
        raise ValueError("All transitions with a reset clock must follow the same event.")
    labels = [each.label for each in listed]
    if len(set(labels)) < len(labels):
        raise ValueError(f"Transitions need distinct names, but these are {labels}.")
    return listed


def spells(transition: Transition, outcome: Outcome, origin: Floats) -> Spells:
    """Return the time at risk of a transition. Events at one time happen in their order in y."""
    enders = np.sort([outcome.index(name) for name in transition.enders])
    onset = outcome.onset[:, enders]
    stop = outcome.time[:, enders].min(axis=1)
    first = np.where(onset == stop[:, None], enders, len(outcome.names)).min(axis=1)  # or none
    event = np.array([*(name in transition.events for name in outcome.names), False])[first]
    start, at_risk = origin, np.ones(len(stop), bool)
    if transition.after is not None:
        after = outcome.index(transition.after)
        start = outcome.onset[:, after]
        at_risk = (start < stop) | ((start == stop) & (after < first))
    zero = start if transition.clock == "reset" else np.zeros(len(stop))
    return Spells(np.arange(len(stop)), start, stop, event, zero).where(at_risk)


def check_follow_up(transitions: Sequence[Transition], cohort: Cohort) -> None:
    """Refuse an event that would be lost because follow-up for another one stopped before it."""
    outcome = cohort.events
    for transition in transitions:
        at_risk = spells(transition, outcome, np.zeros(len(cohort)))
        part = outcome.take(at_risk.subject)
        enders = [outcome.index(name) for name in transition.enders]
        unexplained = part.onset[:, enders].min(axis=1) > at_risk.stop
        for name in transition.events:
            lost = unexplained & part.occurred[:, outcome.index(name)]
            if lost.any():
                other = outcome.names[enders[part.time[lost][0, enders].argmin()]]
                raise ValueError(
                    f"{name!r} comes after follow-up for {other!r} ended, so it is unknown which "
                    f"came first, for {who(cohort.ids[at_risk.subject[lost]])}. To assume no "
                    f"{other!r} in between, extend its time to that of {name!r}; otherwise censor "
                    f"{name!r} at the earlier time."
                )


def tie_notes(transitions: Sequence[Transition], outcome: Outcome) -> list[str]:
    """Say how simultaneous events were read."""
    onset = np.sort(outcome.onset, axis=1)
    tied = int(((onset[:, 1:] == onset[:, :-1]) & np.isfinite(onset[:, 1:])).any(axis=1).sum())
    if not tied or len(transitions) == 1:
        return []
    order = " before ".join(map(repr, outcome.names))
    return [f"Two events fall at the same time for {count(tied, 'subject')}; read as {order}."]


def process_end(transitions: Sequence[Transition], outcome: Outcome) -> Floats:
    """Return when an event ended each subject's last risk; infinite if none did."""
    end = np.zeros(len(outcome.time))
    for transition in transitions:
        subject = spells(transition, outcome, np.zeros(len(end))).subject
        enders = [outcome.index(name) for name in transition.enders]
        end[subject] = np.maximum(end[subject], outcome.onset[subject][:, enders].min(axis=1))
    return end
