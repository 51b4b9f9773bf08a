"""The states that a list of transitions allows: sets of events that have happened."""

from collections.abc import Iterable, Sequence
from itertools import compress

import numpy as np

from skjm._model.transitions import Transition
from skjm._typing import Bools, Floats, Ints

MOST_STATES = 256


def is_open(transition: Transition, happened: frozenset[str]) -> bool:
    """Tell whether someone in a state is at risk of a transition."""
    started = transition.after is None or transition.after in happened
    return started and happened.isdisjoint(transition.enders)


def states_in(occurred: Bools, events: Sequence[str]) -> tuple[list[frozenset[str]], Ints]:
    """Return the distinct states in a table of subjects by events, and each subject's."""
    codes = occurred @ (1 << np.arange(len(events)))
    _, first, state_of = np.unique(codes, return_index=True, return_inverse=True)
    return [frozenset(compress(events, occurred[i])) for i in first], state_of


class StateGraph:
    """The states that can follow a first one, ordered so that every edge points forward."""

    def __init__(self, transitions: Sequence[Transition], happened: Iterable[str] = ()) -> None:
        self.transitions = transitions
        self.states = [frozenset(happened)]
        edges = []
        for state in self.states:  # grows as it goes
            for j, transition in enumerate(transitions):
                if is_open(transition, state):
                    target = state.union(transition.events)
                    edges.append((state, target, j))
                    if target not in self.states:
                        self.states.append(target)
            if len(self.states) > MOST_STATES:
                raise ValueError(f"The structure has over {MOST_STATES} states, the limit.")
        self.states.sort(key=len)
        numbered = sorted((self.states.index(a), self.states.index(b), j) for a, b, j in edges)
        self.source, self.target, self.transition = (
            np.array(numbered, np.int64).reshape(-1, 3).T.copy()
        )

    def leads_to(self, event: str | None) -> Bools:
        """Tell which edges are an event, or any first event."""
        if event is None:
            return self.source == 0
        return np.array([event in self.transitions[j].events for j in self.transition], bool)

    def occupancy(self, stay: Floats, flow: Floats) -> Floats:
        """Return the probability of each state, along the last axis, from the edges' flows."""
        unit = np.eye(len(self.states))
        occupancy = np.maximum(flow @ (unit[self.target] - unit[self.source]), 0)
        occupancy[..., 0] = stay
        return occupancy


def state_name(state: frozenset[str], transitions: Sequence[Transition]) -> str:
    """Return e.g. ``"event-free"`` or ``"dementia + death"``."""
    names = [
        t.label if len(t.events) > 1 else t.events[0] for t in transitions if state >= {*t.events}
    ]
    return " + ".join(dict.fromkeys(names)) or "event-free"


def competitors(transitions: Sequence[Transition], event: str, events: Sequence[str]) -> list[str]:
    """Return the events after which ``event`` can no longer happen."""
    modelled = {name for transition in transitions for name in transition.events}
    others = [name for name in events if name != event and name in modelled]
    return [name for name in others if not StateGraph(transitions, [name]).leads_to(event).any()]
