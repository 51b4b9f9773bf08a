"""One transition's hazard: its baseline, covariates and links, and the rows that they make."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from skjm._data.cohort import Cohort, Places
from skjm._kernels.families import EXPONENTIAL
from skjm._model.baselines import Basis, choose_basis
from skjm._model.effects import RandomEffects
from skjm._model.formula import INTERCEPT, Design, column_term, parse_terms
from skjm._model.layout import Layout, dependent_columns, triangle, whitener
from skjm._model.links import changes, specify_links
from skjm._model.markers import MarkerModel
from skjm._model.rows import Pooled, RowGroup, Trend
from skjm._model.time_rule import Breaks, merge, place, power_for, split
from skjm._model.transitions import Spells, Transition
from skjm._typing import Floats, Ints


class HazardOptions(NamedTuple):
    """The estimator's arguments for one transition."""

    hazard: str
    link: str
    baseline_hazard: Any
    strata: str | None


class Baseline:
    """A transition's baseline: one basis for each stratum, side by side."""

    def __init__(self, name: str, options: HazardOptions, cohort: Cohort, spells: Spells) -> None:
        clock = spells.stop - spells.zero
        if not (clock > 0).any():
            raise ValueError(f"Nobody spends any time at risk of {name!r}.")
        # The log of an event time of zero does not exist: such a time is too short to record.
        self.earliest = clock[clock > 0].min() / 2
        self.strata, self.levels = options.strata, [None]
        if self.strata is not None:
            if cohort.is_visit_level(self.strata):
                raise ValueError(f"strata={self.strata!r} must be a subject-level column.")
            levels = cohort.column(self.strata, categorical=True)[spells.subject]
            self.levels = list(levels.remove_unused_categories().categories)
        stratum, weights = self.stratum(cohort, spells.subject), cohort.weights[spells.subject]
        self.bases: list[Basis] = []
        self.parts: list[slice] = []
        self.names: list[str] = []
        self.start: list[float] = []
        for j, level in enumerate(self.levels):
            own = stratum == j
            events, suffix = own & spells.event, "" if level is None else f"[{level}]"
            exposure = (spells.stop - spells.start)[own] @ weights[own]
            if not events.any() or not exposure:
                where = "" if level is None else f" in stratum {level!r}"
                raise ValueError(
                    f"Transition {name!r} has no events{where}, or no time at risk, so its hazard "
                    "cannot be estimated. Choose another structure or other strata."
                )
            times = np.maximum(clock[events], self.earliest)
            basis = choose_basis(options.baseline_hazard, times, weights[events])
            self.bases.append(basis)
            self.parts.append(slice(len(self.names), len(self.names) + len(basis.names)))
            self.names += [term + suffix for term in basis.names]
            self.start += [np.log(weights[events].sum() / exposure)] + [0] * (len(basis.names) - 1)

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

    def breaks(self, cohort: Cohort, spells: Spells) -> list[Breaks]:
        """Return the times at which the baseline jumps."""
        stratum, found = self.stratum(cohort, spells.subject), []
        for j, basis in enumerate(self.bases):
            if len(basis.breaks):
                own = spells.take(stratum == j)
                times = (own.zero[:, None] + basis.breaks).ravel()
                found.append(Breaks(np.repeat(own.subject, len(basis.breaks)), times))
        return found

    def cumulative(self, coefficients: Floats, cohort: Cohort, clock: Floats) -> Floats:
        """Return the cumulative baseline hazard; the first axis of ``clock`` is the subjects."""
        stratum, total = self.stratum(cohort, np.arange(len(cohort))), np.empty_like(clock)
        for j, (basis, part) in enumerate(zip(self.bases, self.parts, strict=True)):
            own = stratum == j
            total[own] = basis.cumulative(coefficients[part], clock[own], self.earliest)
        return total

    def power(self, coefficients: Floats) -> float:
        """Return the change of variable that suits the time integral."""
        pairs = zip(self.bases, self.parts, strict=True)
        shapes = [basis.shape(coefficients[part]) for basis, part in pairs]
        return max(1.0 if shape is None else power_for(shape) for shape in shapes)


class Hazard:
    """The hazard of one transition, learned from the training subjects' time at risk."""

    def __init__(
        self,
        transition: Transition,
        options: HazardOptions,
        markers: Sequence[MarkerModel],
        effects: RandomEffects,
        cohort: Cohort,
        spells: Spells,
    ) -> None:
        self.transition, self.name = transition, transition.label
        self.n_events = float(cohort.weights[spells.subject] @ spells.event)
        self.baseline = Baseline(self.name, options, cohort, spells)
        spells = spells.take((spells.stop > spells.start) | spells.event)
        exits = cohort.at_times(spells.subject, spells.stop)
        available = [name for name in cohort.subjects.columns if name != options.strata]
        terms = parse_terms(options.hazard, "hazard", available)
        # The baseline has the intercept; the formula needs it only to code factors against it.
        terms = [term for term in terms if term != INTERCEPT]
        if options.strata is not None and column_term(options.strata) in terms:
            raise ValueError(f"{options.strata!r} cannot be both in hazard= and the strata.")
        self.covariates = Design.learn([INTERCEPT, *terms], exits)[0].subset(terms, cohort)
        self.links = specify_links(options.link, markers, effects, exits)
        self.coefficients = [each for link in self.links for each in link.coefficients]
        self.pools = not (self.covariates.uses_time or any(k.varies_smoothly for k in self.links))

    def place(
        self,
        layout: Layout,
        coordinates: dict[Hashable, int],
        cohort: Cohort,
        spells: Spells,
        origin: Floats,
    ) -> None:
        """Check that the parameters are identified, and add them and the links' coordinates."""
        self.coordinates = [
            [coordinates.setdefault((self.name, key), len(coordinates)) for key in each.keys]
            for each in self.coefficients
        ]
        names = [*self.baseline.names, *self.covariates.names]
        first, n_linear = len(layout), len(names)
        names += [each.name for each in self.coefficients]
        upper = self._triangle(layout.start, cohort, spells, origin)
        start = np.append(self.baseline.start, np.zeros(len(names) - len(self.baseline.names)))
        scale = whitener(upper, names, f"the hazard of {self.name!r}")
        self.columns = layout.add(self.name, names, start, scale)
        self.baseline_columns = slice(first, first + len(self.baseline.names))
        self.covariate_columns = slice(self.baseline_columns.stop, first + n_linear)
        self.link_columns = np.arange(first + n_linear, self.columns.stop)

    def _triangle(self, theta: Floats, cohort: Cohort, spells: Spells, origin: Floats) -> Floats:
        """Summarise the predictor's columns at two times in each spell, with ``L u`` standard."""
        spells = spells.take((spells.stop > spells.start) | spells.event)
        time = np.append(spells.stop, 0.382 * spells.start + 0.618 * spells.stop)
        places = cohort.at_times(np.tile(spells.subject, 2), time)
        clock = time - np.tile(spells.zero, 2)
        columns = [self.baseline(cohort, places.subject, clock), self.covariates(places)]
        features = [(k, each) for k in self.links for each in k.features(places, origin, level=0)]
        for link, (_, fixed) in features:
            beta = theta[link.marker.personal_columns]
            columns.append(np.zeros(len(time)) if fixed is None else fixed @ beta)
        upper = triangle(np.column_stack(columns))
        self.weak_links: list[str] = []
        self.link_sizes: list[Floats] = []  # times L, a root of the variance of each link's term
        if not features:
            return upper
        shared = triangle(np.hstack([each.coordinates for _, each in features]))
        edges = np.cumsum([len(each.keys) for each in self.coefficients])[:-1]
        parts = zip(np.hsplit(shared, edges), self.coefficients, strict=True)
        self.link_sizes = [part @ each.loading for part, each in parts]
        random = np.column_stack([size.ravel() for size in self.link_sizes])
        self.weak_links = [self.coefficients[j].name for j in dependent_columns(triangle(random))]
        padded = np.pad(random, ((0, 0), (len(upper) - len(features), 0)))
        return triangle(np.vstack([upper, padded])) * np.sqrt(len(upper) + len(padded))

    def power(self, theta: Floats) -> float:
        """Return the change of variable that suits the time integral at some parameters."""
        return self.baseline.power(theta[self.baseline_columns])

    def rows(
        self,
        cohort: Cohort,
        spells: Spells,
        origin: Floats,
        power: float,
        level: int,
        cuts: Sequence[Breaks] = (),
        *,
        with_baseline: bool = True,
    ) -> RowGroup:
        """Return the rows of the cumulative hazard, and then one row for each event.

        No row spans a jump of the hazard, or one of the further ``cuts``.
        """
        breaks = [*cuts, *changes(cohort, self.covariates.visit_level)]
        breaks += self.baseline.breaks(cohort, spells) if with_baseline else []
        breaks += [each for link in self.links for each in link.breaks(cohort, origin)]
        pieces = split(spells.subject, spells.start, spells.stop, merge(breaks))
        nodes, events = place(pieces, spells.zero, power, level), spells.take(spells.event)
        spell, ones = pieces.interval[nodes.piece], np.ones(len(events.stop))
        subject = np.append(spells.subject[spell], events.subject)
        clock = np.append(nodes.clock, events.stop - events.zero)
        basis, middle = self.baseline(cohort, subject, clock), (pieces.start + pieces.stop) / 2
        basis *= with_baseline
        if self.pools:
            subject = np.append(spells.subject[pieces.interval], events.subject)
            group = self._group(cohort.at_times(subject, np.append(middle, events.stop)), origin, 0)
            offsets = np.append(nodes.offsets, nodes.offsets[-1] + np.arange(1, len(ones) + 1))
            weight = np.append(nodes.weight, ones)
            group.pooled = Pooled(offsets, weight, basis, self.baseline_columns)
        else:
            time = np.append(spells.zero[spell] + nodes.clock, events.stop)
            as_of = np.append(middle[nodes.piece], events.stop)
            group = self._group(replace(cohort.at_times(subject, time), as_of=as_of), origin, level)
            group.design = np.hstack([basis, group.design])
            group.columns = slice(self.columns.start, self.covariate_columns.stop)
            group.weight[: len(spell)] = nodes.weight
        first_event = len(group) - len(ones)
        group.response[first_event:], group.weight[first_event:] = 1, 0
        return group

    def _group(self, places: Places, origin: Floats, level: int) -> RowGroup:
        """Return rows of unit weight that have everything but the baseline."""
        size, covariates = len(places), self.covariates(places)
        group = RowGroup(
            places.subject,
            EXPONENTIAL,
            np.zeros(size),
            np.ones(size),
            covariates,
            self.covariate_columns,
            {},
            time=places.time if places.as_of is None else places.as_of,
        )
        features = [(k, each) for k in self.links for each in k.features(places, origin, level)]
        for (link, (values, fixed)), column, coordinates in zip(
            features, self.link_columns, self.coordinates, strict=True
        ):
            group.coordinates.update(zip(coordinates, values.T, strict=True))
            if fixed is not None:
                design = np.ascontiguousarray(fixed)
                group.trends.append(Trend(column, link.marker.personal_columns, design))
        return group
