"""A transition's baseline hazard, by stratum."""

from __future__ import annotations

import numpy as np

from skjm._data.cohort import Cohort
from skjm._model.baselines import Basis, Exposure, choose_basis
from skjm._model.time_rule import Breaks, power_for
from skjm._model.transitions import Spells
from skjm._typing import Floats, Ints

MOST_STRATA = 200


class Baseline:
    """A transition's baseline: one basis for each stratum, side by side."""

    def __init__(
        self, name: str, baseline: object, strata: str | None, cohort: Cohort, spells: Spells
    ) -> None:
        clock = spells.stop - spells.zero
        if not (clock > 0).any():
            raise ValueError(f"Nobody spends any time at risk of {name!r}.")
        # The log of an event time of zero does not exist: such a time is too short to record.
        self.earliest = clock[clock > 0].min() / 2
        self.strata, self.levels = strata, [None]
        if strata is not None:
            if cohort.is_visit_level(strata):
                raise ValueError(f"strata={strata!r} must be a subject-level column.")
            levels = cohort.column(strata, categorical=True)[spells.subject]
            self.levels = list(levels.remove_unused_categories().categories)
            if len(self.levels) > MOST_STRATA:
                raise ValueError(f"strata={strata!r} has over {MOST_STRATA} levels, the limit.")
        stratum, weights = self.stratum(cohort, spells.subject), cohort.weights[spells.subject]
        self.bases: list[Basis] = []
        self.parts: list[slice] = []
        self.names: list[str] = []
        self.start: list[float] = []
        for j, level in enumerate(self.levels):
            own = stratum == j
            events, suffix = own & spells.event, "" if level is None else f"[{level}]"
            if not events.any() or not (spells.stop > spells.start)[own].any():
                where = "" if level is None else f" in stratum {level!r}"
                raise ValueError(
                    f"Transition {name!r} has no events{where}, or no time at risk, so its hazard "
                    "cannot be estimated. Choose another structure or other strata."
                )
            times = np.maximum(clock[events], self.earliest)
            basis = choose_basis(baseline, times, weights[events])
            self.bases.append(basis)
            self.parts.append(slice(len(self.names), len(self.names) + len(basis.names)))
            self.names += [term + suffix for term in basis.names]
            at_risk = (spells.start - spells.zero)[own], clock[own], weights[own]
            self.start += list(basis.start(Exposure(*at_risk, times, weights[events])))

    def __str__(self) -> str:
        described = zip(self.levels, self.bases, strict=True)
        return "; ".join(b.description + ("" if s is None else f" [{s}]") for s, b in described)

    def stratum(self, cohort: Cohort, subject: Ints) -> Ints:
        """Return the stratum of some subjects."""
        if self.strata is None:
            return np.zeros(len(subject), int)
        codes = cohort.column(self.strata, categorical=True).set_categories(self.levels).codes
        cohort.at_times(subject, np.zeros(len(subject))).refuse(
            codes[subject] < 0,
            f"Stratum {self.strata!r} is missing, or was not seen in training,",
            "Fill it in, or merge it with another stratum.",
        )
        return codes[subject]

    def __call__(self, cohort: Cohort, subject: Ints, clock: Floats) -> Floats:
        """Return the basis for some subjects, at times on the baseline's own clock."""
        clock = np.where(clock > 0, clock, self.earliest)
        if self.strata is None:
            return self.bases[0](clock)
        stratum, matrix = self.stratum(cohort, subject), np.zeros((len(clock), len(self.names)))
        for j, (basis, part) in enumerate(zip(self.bases, self.parts, strict=True)):
            matrix[stratum == j, part] = basis(clock[stratum == j])
        return matrix

    def breaks(self, cohort: Cohort, spells: Spells, level: int) -> list[Breaks]:
        """Return the times at which the baseline jumps."""
        stratum, found = self.stratum(cohort, spells.subject), []
        for j, basis in enumerate(self.bases):
            if len(basis.breaks):
                own = spells.where(stratum == j)
                times = (own.zero[:, None] + basis.breaks).ravel()
                found.append(Breaks(np.repeat(own.subject, len(basis.breaks)), times))
        return found

    def cumulative(self, coefficients: Floats, cohort: Cohort, clock: Floats) -> Floats:
        """Return the cumulative baseline hazard; the first axis of ``clock`` is the subjects.

        It is relative to the first intercept, which can be too far from zero to exponentiate.
        """
        stratum, total = self.stratum(cohort, np.arange(len(cohort))), np.empty_like(clock)
        for j, (basis, part) in enumerate(zip(self.bases, self.parts, strict=True)):
            own = stratum == j
            relative = np.append(coefficients[part][0] - coefficients[0], coefficients[part][1:])
            total[own] = basis.cumulative(relative, clock[own], self.earliest)
        return total

    def power(self, coefficients: Floats) -> float:
        """Return the change of variable that suits the time integral."""
        pairs = zip(self.bases, self.parts, strict=True)
        shapes = [basis.shape(coefficients[part]) for basis, part in pairs]
        return max(1.0 if shape is None else power_for(shape) for shape in shapes)
