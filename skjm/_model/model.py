"""A whole model: markers, random effects and hazards over one parameter vector.

It holds what was learned from the training data (levels, knots, scales) but none of the data.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from skjm._data.cohort import Cohort
from skjm._data.messages import require_known
from skjm._data.outcome import Outcome
from skjm._model.effects import RandomEffects
from skjm._model.hazard import Hazard, HazardOptions
from skjm._model.layout import Layout
from skjm._model.markers import MarkerModel, ParsedMarker
from skjm._model.states import competitors
from skjm._model.transitions import Transition, spells
from skjm._typing import Floats


class Model:
    """A mixed model, or with ``transitions`` a joint model."""

    def __init__(
        self,
        cohort: Cohort,
        markers: Sequence[ParsedMarker],
        random_covariance: str,
        transitions: Sequence[tuple[Transition, HazardOptions]] = (),
        origin: Any = None,
    ) -> None:
        layout = Layout()
        self.time = cohort.time
        self.markers = [MarkerModel(marker, cohort, layout) for marker in markers]
        self.n_marker_parameters = len(layout)
        self.effects = RandomEffects(self.markers, random_covariance)
        self.events = cohort.events.names if transitions else ()
        self.origin = _learn_origin(origin, cohort) if transitions else None
        self.follow_up = float(cohort.events.end.max()) if transitions else np.inf
        self.hazards = []
        coordinates: dict[Hashable, int] = {}
        for transition, options in transitions:
            if transition.label in self.effects.of:
                raise ValueError(f"{transition.label!r} names a marker and an event. Rename one.")
            start = self.start_of_risk(cohort)
            at_risk = spells(transition, cohort.events, start)
            hazard = Hazard(transition, options, self.markers, self.effects, cohort, at_risk)
            hazard.place(layout, coordinates, cohort, at_risk, start)
            self.hazards.append(hazard)
        self.n_flat = len(layout)
        self.effects.place(layout)
        self.labels = pd.MultiIndex.from_tuples(layout.labels, names=["submodel", "term"])
        self.is_coefficient = np.array(layout.is_coefficient)
        self.start, self.scale = layout.start, layout.scale

        # The rows' loadings are W = (Σ coefficient × its matrix) L.
        self.link_columns = np.array([j for h in self.hazards for j in h.link_columns], int)
        self.link_matrices = np.zeros((len(self.link_columns), len(coordinates), len(self.effects)))
        matrices = iter(self.link_matrices)
        for hazard in self.hazards:
            for each, rows in zip(hazard.coefficients, hazard.coordinates, strict=True):
                next(matrices)[rows] = each.loading

    @property
    def n_coordinates(self) -> int:
        return self.link_matrices.shape[1]

    @property
    def transitions(self) -> list[Transition]:
        return [hazard.transition for hazard in self.hazards]

    def require_time(self, cohort: Cohort) -> Cohort:
        """Refuse visits whose time column is not the one that the model was trained on."""
        if cohort.time != self.time:
            raise ValueError(f"The model's time column is {self.time!r}, not {cohort.time!r}.")
        return cohort

    def require_events(self, cohort: Cohort) -> Cohort:
        """Return the cohort with its events named and ordered as in training."""
        outcome = self.require_time(cohort).events
        if (outcome.entry is None) != (self.origin is None):
            raise ValueError("y must have an entry field exactly if the training y had one.")
        if len(outcome.names) == len(self.events) == 1:
            columns = [0]
        else:
            columns = [outcome.index(name) for name in self.events]
        outcome = Outcome(
            self.events, outcome.occurred[:, columns], outcome.time[:, columns], outcome.entry
        )
        return replace(cohort, outcome=outcome)

    def event_named(self, event: str | None) -> str | None:
        """Check that an event can be predicted. A composite is named by its first event."""
        if event is None:
            return None
        names = {
            t.events[0] if len(t.events) == 1 else t.label: t.events[0] for t in self.transitions
        }
        require_known("event", event, names)
        return names[event]

    def target(self, event: str | None) -> tuple[list[str], list[str]]:
        """Return the events that a prediction is of, and those that rule them out."""
        name = self.event_named(event)
        chosen = [t for t in self.transitions if name is None or name in t.events]
        events = list(dict.fromkeys(each for t in chosen for each in t.events))
        rivals = [] if name is None else competitors(self.transitions, name, self.events)
        return events, [each for each in rivals if each not in events]

    def link_matrix(self, theta: Floats) -> Floats:
        """Return the matrix that takes ``L u`` to the rows' coordinates."""
        return np.tensordot(theta[self.link_columns], self.link_matrices, 1)

    def start_of_risk(self, cohort: Cohort) -> Floats:
        """Return each subject's origin: the time from which the hazards count."""
        if self.origin is None:
            return np.zeros(len(cohort))
        entry = cohort.entry
        if entry is None:
            if self.origin < np.inf:
                return np.full(len(cohort), self.origin)
            raise ValueError(
                "With origin='own_entry' the model needs each subject's entry time. Pass entry= "
                "to skjm.from_long."
            )
        return np.minimum(entry, self.origin)

    def report(self, theta: Floats) -> Floats:
        """Return the values that `labels` names, for one parameter vector or a stack."""
        values = theta.copy()
        for marker in self.markers:
            values[..., marker.log_sd] = np.exp(theta[..., marker.log_sd])
        for basis, columns in self._bases():
            values[..., columns] = basis.report(theta[..., columns])
        values[..., self.effects.columns] = self.effects.free_entries(
            self.effects.covariance(theta)
        )
        return values

    def jacobian(self, theta: Floats) -> Floats:
        """Return the derivative of `report`, by a complex step."""
        return self.report(theta + 1e-30j * np.eye(len(theta))).imag.T * 1e30

    def absorb(self, given: Mapping[tuple[str, str], float], defaults: Floats) -> Floats:
        """Return the parameter vector with the ``given`` values, and otherwise ``defaults``."""
        values, labels = self.report(defaults), list(self.labels)
        for label, value in given.items():
            require_known("parameter", label, labels)
            if not np.isfinite(value) or (label[1] == "residual_sd" and value <= 0):
                raise ValueError(f"Parameter {label} cannot be {value}.")
            values[labels.index(label)] = value
        for marker in self.markers:
            values[marker.log_sd] = np.log(values[marker.log_sd])
        for basis, columns in self._bases():
            values[columns] = basis.absorb(values[columns])
        values[self.effects.columns] = self.effects.entries_of_factor(values[self.effects.columns])
        return values

    def _bases(self) -> list[tuple[Any, Any]]:
        return [
            (basis, np.r_[hazard.baseline_columns][part])
            for hazard in self.hazards
            for basis, part in zip(hazard.baseline.bases, hazard.baseline.parts, strict=True)
        ]


def _learn_origin(origin: Any, cohort: Cohort) -> float | None:
    """Return the latest time from which hazards count; None without delayed entry."""
    entry = cohort.events.entry
    if entry is None:
        if origin is not None:
            raise ValueError("origin= is for delayed entry. Pass entry= to skjm.from_long.")
        return None
    if origin is None:
        raise ValueError(
            "With delayed entry, origin= must say whom the estimates describe: 'first_entry' for "
            "a population cohort (people event-free at the earliest entry), 'own_entry' if "
            "people enter because they are ill, or a time."
        )
    if isinstance(origin, Real) and 0 <= float(origin) < np.inf:
        return float(origin)
    require_known("origin", origin, ["first_entry", "own_entry"])
    return float(entry.min()) if origin == "first_entry" else np.inf
