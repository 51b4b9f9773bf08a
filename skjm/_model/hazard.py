"""One transition's hazard: its baseline, covariates and links, and the rows that they make."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from skjm._data.cohort import Cohort, Places
from skjm._data.ragged import group_offsets
from skjm._kernels.families import EXPONENTIAL
from skjm._model.cox import CoxBaseline
from skjm._model.effects import RandomEffects
from skjm._model.formula import INTERCEPT, Design, column_term, parse_terms
from skjm._model.kinks import design_breaks
from skjm._model.layout import Layout, dependent_columns, group_reach, triangle, whitener
from skjm._model.links import specify_links
from skjm._model.markers import MarkerModel
from skjm._model.rows import Pooled, RowGroup, Trend
from skjm._model.strata import Baseline
from skjm._model.time_rule import Breaks, Pieces, merge, place, split
from skjm._model.transitions import Spells, Transition
from skjm._typing import Floats


class HazardOptions(NamedTuple):
    """The estimator's arguments for one transition."""

    hazard: str
    link: str
    baseline_hazard: Any
    strata: str | None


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
        self.baseline = (
            CoxBaseline(self.name, options.strata, cohort, spells)
            if options.baseline_hazard == "cox"
            else Baseline(self.name, options.baseline_hazard, options.strata, cohort, spells)
        )
        spells = spells.where((spells.stop > spells.start) | spells.event)
        exits = cohort.at_times(spells.subject, spells.stop)
        available = [name for name in cohort.subjects.columns if name != options.strata]
        terms = parse_terms(options.hazard, "hazard", available)
        # The baseline has the intercept; the formula needs it only to code factors against it.
        terms = [term for term in terms if term != INTERCEPT]
        if options.strata is not None and column_term(options.strata) in terms:
            raise ValueError(f"{options.strata!r} cannot be both in hazard= and the strata.")
        design, matrix = Design.learn([INTERCEPT, *terms], exits)
        self.covariates, self._reach = design.subset(terms, cohort), group_reach(matrix[:, 1:])
        self.links = specify_links(options.link, markers, effects, exits)
        self.coefficients = [each for link in self.links for each in link.coefficients]
        self.pools = not (self.covariates.uses_time or any(k.varies_smoothly for k in self.links))
        if isinstance(self.baseline, CoxBaseline):
            self.baseline.n_nodes = 1 if self.pools else 4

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
        n_base, n_covariates = len(self.baseline.names), len(self.covariates.names)
        names = [*self.baseline.names, *self.covariates.names, *(c.name for c in self.coefficients)]
        upper = self._triangle(layout.start, cohort, spells, origin)
        scale = whitener(upper, names, f"the hazard of {self.name!r}")
        links = [each.start for each in self.coefficients]
        start = np.concatenate([self.baseline.start, np.zeros(n_covariates), links])
        # The standard deviation of each term, beyond what the baseline explains.
        self.spreads = np.linalg.norm(upper[n_base:, n_base:], axis=0)
        self.centre = None
        if isinstance(self.baseline, CoxBaseline):
            # No intercept absorbs the terms' means, so they are subtracted.
            self.centre = np.linalg.solve(upper[:n_base, :n_base], upper[:n_base, n_base:]).mean(0)
            names, start, scale, n_base = names[n_base:], start[n_base:], scale[n_base:, n_base:], 0
        self.columns = layout.add(
            self.name, names, start, scale, reach=np.pad(self._reach, (n_base, len(links)))
        )
        first = self.columns.start + n_base
        self.baseline_columns = slice(self.columns.start, first)
        self.covariate_columns = slice(first, first + n_covariates)
        self.link_columns = np.arange(first + n_covariates, self.columns.stop)

    def _triangle(self, theta: Floats, cohort: Cohort, spells: Spells, origin: Floats) -> Floats:
        """Summarise the predictor's columns at two times in each spell, with ``L u`` standard."""
        spells = spells.where((spells.stop > spells.start) | spells.event)
        time = np.append(spells.stop, 0.382 * spells.start + 0.618 * spells.stop)
        places = cohort.at_times(np.tile(spells.subject, 2), time)
        clock = time - np.tile(spells.zero, 2)
        columns = [self.baseline(cohort, places.subject, clock), self.covariates(places)]
        features = [(k, each) for k in self.links for each in k.features(places, origin, level=0)]
        for link, (_, fixed) in features:
            columns.append(np.zeros(len(time)) if fixed is None else fixed @ theta[link.columns])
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

        No row spans a jump of the hazard, or one of the further ``cuts``. Rows that are not
        ``with_baseline`` lack what `Baseline.cumulative` has.
        """
        breaks = [*cuts, *design_breaks(cohort, [self.covariates])]
        if with_baseline and not self.pools:
            breaks += self.baseline.breaks(cohort, spells, level)
        breaks += [each for link in self.links for each in link.breaks(cohort, origin)]
        pieces = split(spells.subject, spells.start, spells.stop, merge(breaks))
        events = spells.where(spells.event)
        if isinstance(self.baseline, CoxBaseline) and with_baseline:
            nodes = self.baseline.nodes(cohort, spells, pieces, self.baseline_columns.start)
            subject, time = (
                np.append(nodes.subject, events.subject),
                np.append(nodes.time, events.stop),
            )
            places = replace(
                cohort.at_times(subject, time), as_of=np.append(nodes.as_of, events.stop)
            )
            group = self._group(places, origin, level)
            group.reads = nodes.weights
        else:
            group = self._smooth(cohort, spells, pieces, origin, power, level, with_baseline)
        first_event = len(group) - len(events.stop)
        group.response[first_event:], group.weight[first_event:] = 1, 0
        return group

    def _smooth(
        self,
        cohort: Cohort,
        spells: Spells,
        pieces: Pieces,
        origin: Floats,
        power: float,
        level: int,
        with_baseline: bool,
    ) -> RowGroup:
        """Return rows on Gauss-Legendre nodes, pooled by piece where only the baseline varies."""
        events, middle = spells.where(spells.event), (pieces.start + pieces.stop) / 2
        # The baseline's own breaks cut the nodes of a pooled row, but not the row.
        inner = self.baseline.breaks(cohort, spells, level) if with_baseline and self.pools else []
        parts = split(spells.subject[pieces.interval], pieces.start, pieces.stop, merge(inner))
        nodes = place(
            parts._replace(interval=pieces.interval[parts.interval]), spells.zero, power, level
        )
        piece = parts.interval[nodes.piece]
        spell = pieces.interval[piece]
        subject = np.append(spells.subject[spell], events.subject)
        weight = np.append(nodes.weight, np.ones(len(events.stop)))
        first, n_intercepts = self.columns.start, int(not isinstance(self.baseline, CoxBaseline))
        basis, columns = np.ones((len(subject), n_intercepts)), slice(first, first + n_intercepts)
        if with_baseline:
            clock = np.append(nodes.clock, events.stop - events.zero)
            basis, columns = self.baseline(cohort, subject, clock), self.baseline_columns
        if self.pools:
            subject = np.append(spells.subject[pieces.interval], events.subject)
            group = self._group(cohort.at_times(subject, np.append(middle, events.stop)), origin, 0)
            offsets = np.append(
                group_offsets(piece, len(middle)), np.arange(len(spell), len(weight)) + 1
            )
            group.pooled = Pooled(offsets, weight, basis, columns)
            return group
        time = np.append(spells.zero[spell] + nodes.clock, events.stop)
        as_of = np.append(middle[piece], events.stop)
        group = self._group(replace(cohort.at_times(subject, time), as_of=as_of), origin, level)
        group.weight = weight
        group.designs.append((columns, basis))
        return group

    def _group(self, places: Places, origin: Floats, level: int) -> RowGroup:
        """Return rows of unit weight that have everything but the baseline."""
        assert places.as_of is not None
        size, designs = len(places), [(self.covariate_columns, self.covariates(places))]
        group = RowGroup(places.subject, EXPONENTIAL, np.zeros(size), np.ones(size), designs)
        group.time = places.as_of
        if self.centre is not None:
            group.centre = self.columns, self.centre
        features = [(k, each) for k in self.links for each in k.features(places, origin, level)]
        for (link, (values, fixed)), column, coordinates in zip(
            features, self.link_columns, self.coordinates, strict=True
        ):
            group.coordinates.update(zip(coordinates, values.T, strict=True))
            if fixed is not None:
                group.trends.append(Trend(column, link.columns, fixed))
        return group
