"""Which marker values come too late to belong to the modelled process."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from skjm._data.cohort import Cohort
from skjm._data.messages import count, require_known, who
from skjm._model.markers import ParsedMarker
from skjm._model.schedule import ROUNDING
from skjm._model.transitions import Transition, process_end
from skjm._typing import Bools, Floats


def values_after(cohort: Cohort, markers: Sequence[ParsedMarker], end: Floats) -> Bools:
    """Tell which visits have a marker value after their subject's ``end``, or each of a stack."""
    measured = np.logical_or.reduce([marker.observed(cohort) for marker in markers])
    return measured & (cohort.visits.times > end[..., cohort.visits.subject] * ROUNDING)


def drop_late_visits(
    cohort: Cohort, markers: Sequence[ParsedMarker], transitions: Sequence[Transition], policy: str
) -> tuple[Cohort, list[str]]:
    """Return the cohort that the model describes, and notes on the visits left out of it."""
    require_known("late_visits", policy, ["raise", "drop", "keep"])
    if policy == "keep":
        return cohort, []
    visits, outcome = cohort.visits, cohort.events
    ends = np.array([outcome.end, process_end(transitions, outcome)])
    unfollowed, ended = values_after(cohort, markers, ends)
    if policy == "raise" and unfollowed.any():
        ids = cohort.ids[visits.subject[unfollowed]]
        raise ValueError(
            f"Follow-up ends before {count(len(ids), 'visit')} of {who(ids)}. Check that "
            f"{visits.time!r} and the event times have the same origin and unit and that X and y "
            'are in the same order, or pass late_visits="drop" or "keep".'
        )
    reasons = {
        "an event ended the modelled process": ended & ~unfollowed,
        "follow-up ended": unfollowed,
    }
    notes = [
        f"Left out: {count(int(late.sum()), 'visit')} after {reason}."
        for reason, late in reasons.items()
        if late.any()
    ]
    late = ended | unfollowed
    return replace(cohort, visits=visits.where(~late)) if late.any() else cohort, notes
