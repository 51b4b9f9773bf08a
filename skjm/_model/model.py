"""A whole model: markers, random effects and hazards over one parameter vector.

It holds what was learned from the training data (levels, knots, scales) but none of the data.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from skjm._data.cohort import Cohort
from skjm._data.messages import require_known
from skjm._data.outcome import Outcome
from skjm._model.cox import CoxBaseline
from skjm._model.effects import RandomEffects
from skjm._model.hazard import Hazard, HazardOptions
from skjm._model.layout import Layout
from skjm._model.links import has_frailty
from skjm._model.markers import MarkerModel, ParsedMarker
from skjm._model.states import competitors
from skjm._model.transitions import Transition, spells
from skjm._typing import Floats

MOST_INEXACT_EFFECTS = 6
_EXTREME = 30  # a log hazard ratio per SD at which the event time is all but certain


class Model:
    """A mixed model, or with ``transitions`` a joint model."""

    def __init__(
        self,
        cohort: Cohort,
        markers: Sequence[ParsedMarker],
        random_covariance: str,
        transitions: Sequence[tuple[Transition, HazardOptions]] = (),
        origin: Any = None,
        penalty: float = 0.0,
    ) -> None:
        layout = Layout()
        self.time = cohort.time
        self.markers = [MarkerModel(marker, cohort, layout) for marker in markers]
        self.n_marker_parameters = len(layout)
        frailty = any(has_frailty(options.link) for _, options in transitions)
        self.effects = RandomEffects(self.markers, random_covariance, frailty=frailty)
        if not transitions and (others := [m for m in self.markers if m.family.has_rows]):
            raise ValueError(
                f"This estimator is for Gaussian markers, but {others[0].name!r} is "
                f"{others[0].family.name}. Use JointModelEstimator; link='none' keeps it MAR."
            )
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
        self.is_log_shape = np.array([term.startswith("log_shape") for _, term in layout.labels])
        self.is_coefficient = np.array(layout.is_coefficient)
        self.start, self.scale, self.reach = layout.start, layout.scale, np.array(layout.reach)

        self._check_frailty()
        self._place_loadings(coordinates)
        self.ridge = np.zeros(len(layout))
        for hazard in self.hazards:
            self.ridge[hazard.covariate_columns.start : hazard.columns.stop] = (
                penalty * hazard.spreads**2
            )
        self._place_tables()

    def _place_tables(self) -> None:
        """Put the tables of Cox baselines after the parameters."""
        end = len(self.start)
        for hazard in self.hazards:
            if isinstance(hazard.baseline, CoxBaseline):
                hazard.baseline_columns = slice(end, end := end + hazard.baseline.table_size)
        self.n_entries, self.has_jumps = end, end > len(self.start)

    def for_part(self, cohort: Cohort) -> Model:
        """Return the model with only those Cox jumps that a part of the training cohort has."""
        part = copy(self)
        part.hazards = [copy(hazard) for hazard in self.hazards]
        for hazard in part.hazards:
            if isinstance(hazard.baseline, CoxBaseline):
                hazard.baseline = copy(hazard.baseline)
                at_risk = spells(hazard.transition, cohort.events, self.start_of_risk(cohort))
                hazard.baseline.place_jumps(cohort, at_risk)
        part._place_tables()
        return part

    def _check_frailty(self) -> None:
        """Find the frailty's loadings, and refuse one that an unspecified baseline absorbs."""
        self.frailty_columns = [
            j
            for j, (_, term) in enumerate(self.labels)
            if term.split(":")[0] == "frailty" and any(j in h.link_columns for h in self.hazards)
        ]
        for hazard in self.hazards:
            alone = self.frailty_columns == list(range(hazard.columns.start, hazard.columns.stop))
            if alone and len(self.frailty_columns) == 1:
                raise ValueError(
                    f"A frailty on {hazard.name!r} alone cannot be told from its Cox baseline. Add "
                    "covariates, share it with another transition, or choose another baseline."
                )

    def _place_loadings(self, coordinates: dict[Hashable, int]) -> None:
        """Set up the rows' loadings ``W = (fixed matrix + Σ multiplier × its matrix) L``.

        A multiplier is a link coefficient, or ``1 / σ`` for the censored values of a marker.
        """
        effects, with_rows = self.effects, [m for m in self.markers if m.family.has_rows]
        if sum(len(marker.random.names) for marker in with_rows) > MOST_INEXACT_EFFECTS:
            raise ValueError(
                f"Markers that are not Gaussian may have {MOST_INEXACT_EFFECTS} random effects in "
                "all. Give some of them random='1'."
            )
        for marker in with_rows:
            keys = [("marker", marker.name, name) for name in marker.random.names]
            marker.coordinates = [coordinates.setdefault(key, len(coordinates)) for key in keys]
        terms = [
            (column, rows, each.loading)
            for h in self.hazards
            for column, rows, each in zip(
                h.link_columns, h.coordinates, h.coefficients, strict=True
            )
        ]
        n_links, self._fixed_matrix = len(terms), np.zeros((len(coordinates), len(effects)))
        for marker in with_rows:
            loading = effects.scale[effects.of[marker.name]]
            if marker.family.is_normal:
                terms.append((marker.log_sd, marker.coordinates, loading))
            else:
                self._fixed_matrix[marker.coordinates] = loading
        self.link_columns = np.array([column for column, _, _ in terms], int)
        self._is_inverse_sd = np.arange(len(terms)) >= n_links
        self.link_matrices = np.zeros((len(terms), *self._fixed_matrix.shape))
        for matrix, (_, rows, loading) in zip(self.link_matrices, terms, strict=True):
            matrix[rows] = loading

    @property
    def n_coordinates(self) -> int:
        return len(self._fixed_matrix)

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

    def multipliers(self, theta: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the multiplier of each of `link_matrices`, and its first two derivatives."""
        values, inverse = theta[self.link_columns], self._is_inverse_sd
        values[inverse] = np.exp(-values[inverse])
        return values, np.where(inverse, -values, 1), values * inverse

    def link_matrix(self, theta: Floats) -> Floats:
        """Return the matrix that takes ``L u`` to the rows' coordinates."""
        return self._fixed_matrix + (self.link_matrices.T @ self.multipliers(theta)[0]).T

    def extreme_links(self, theta: Floats) -> list[str]:
        """Return the transitions whose links together have an absurd hazard ratio per SD."""
        factor, found = self.effects.factor(theta), []
        for hazard in self.hazards:
            pairs = zip(theta[hazard.link_columns], hazard.link_sizes, strict=True)
            if np.linalg.norm(sum(value * size @ factor for value, size in pairs)) > _EXTREME:
                found.append(hazard.name)
        return found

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
        values = theta[..., : len(self.labels)].copy()
        values[..., self._logged] = np.exp(values[..., self._logged])
        if self.frailty_columns:  # its sign is arbitrary
            values[..., self.frailty_columns] *= np.where(
                theta[..., self.frailty_columns[:1]].real < 0, -1, 1
            )
        for basis, columns in self._bases():
            values[..., columns] = basis.report(theta[..., columns])
        values[..., self.effects.columns] = self.effects.free_entries(
            self.effects.covariance(theta)
        )
        return values

    def jacobian(self, theta: Floats) -> Floats:
        """Return the derivative of `report`, by a complex step."""
        size = len(self.labels)
        return self.report(theta[:size] + 1e-30j * np.eye(size)).imag.T * 1e30

    def absorb(self, given: Mapping[tuple[str, str], float], defaults: Floats) -> Floats:
        """Return the parameter vector with the ``given`` values, and otherwise ``defaults``."""
        values, labels = self.report(defaults), list(self.labels)
        for label, value in given.items():
            require_known("parameter", label, labels)
            if not np.isfinite(value) or (labels.index(label) in self._logged and value <= 0):
                raise ValueError(f"Parameter {label} cannot be {value}.")
            values[labels.index(label)] = value
        values[self._logged] = np.log(values[self._logged])
        for basis, columns in self._bases():
            values[columns] = basis.absorb(values[columns])
        values[self.effects.columns] = self.effects.entries_of_factor(values[self.effects.columns])
        return np.append(values, defaults[len(values) :])

    @property
    def _logged(self) -> list[int]:
        return [
            j for m in self.markers if m.family.is_logged for j in range(m.own.start, m.own.stop)
        ]

    def _bases(self) -> list[tuple[Any, Any]]:
        return [
            (basis, np.r_[hazard.baseline_columns][part])
            for hazard in self.hazards
            if not isinstance(hazard.baseline, CoxBaseline)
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
