"""The test of no link, with and without the last observed value in the hazard.

A joint model does not contain dropout that follows the last observed value, which is MAR. It
mistakes it for a link, and its estimates are then biased where the mixed model's are not.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc
from sklearn.base import clone

from skjm._data.cohort import Cohort, Places
from skjm._engine.workers import quiet
from skjm._estimators.summary import p_value
from skjm._model.formula import INTERCEPT
from skjm._model.links import parse_link
from skjm._model.schedule import insert_visits
from skjm._typing import Floats
from skjm.sensitivity._unseen import as_data

TESTS = ("no link", "no link, given the last value", "no last value, given the link")
_EVENTS_FOR_A_CURVE = 100


class Verdict(Enum):
    """What the tests say of a link."""

    NOT_CONVERGED = "is not favoured, since that model did not converge"
    UNTESTED = "could not be tested with the last observed value, so it is not favoured"
    EXPLAINED_AWAY = (
        "is explained away by the last observed value. The events may follow what was observed, "
        "which is MAR, and this joint model is then biased"
    )
    UNSUPPORTED = "is not supported by the data"
    BOTH_MATTER = "holds, but the last observed value matters too, so the model with both is added"
    HOLDS = "holds with the last observed value in the hazard"


class LinkTests(NamedTuple):
    """Three likelihood-ratio tests, and the joint model that has the last value as well."""

    table: pd.DataFrame
    adjusted: Any
    converged: bool  # the model as it was given

    def verdict(self, alpha: float) -> Verdict:
        """Judge the link at a significance level."""
        plain, given, last = self.table["p"]
        if not self.converged:
            return Verdict.NOT_CONVERGED
        if np.isnan(given):
            return Verdict.UNTESTED
        if given >= alpha:
            return Verdict.EXPLAINED_AWAY if plain < alpha else Verdict.UNSUPPORTED
        return Verdict.BOTH_MATTER if last < alpha else Verdict.HOLDS

    def sentence(self, name: str, verdict: Verdict) -> str:
        """Return a verdict with its evidence."""
        evidence = [
            f"{p_value(p)} {words} the last value"
            for p, words in zip(self.table["p"][:2], ("without", "with"), strict=True)
            if not np.isnan(p)
        ]
        return f"The link of {name!r} {verdict.value}" + (
            f" (p: {', '.join(evidence)})." if evidence else "."
        )


def with_last_values(cohort: Cohort, markers: list[Any]) -> tuple[Cohort, dict[str, str]]:
    """Add a visit-level column of each marker's last value, and return their names by marker.

    It counts from the mean of the first values, which stands in before a subject's own.
    """
    names, everyone = {}, np.arange(len(cohort))
    for j, marker in enumerate(markers):
        name = "last_value" if len(markers) == 1 else f"last_value_{j + 1}"
        while name in cohort:
            name += "_"
        seen = marker.observe(cohort)
        time = _in_force_from(cohort, cohort.at_visits(seen.visit))
        values = pd.Series(seen.values).groupby([seen.subject, time]).mean()
        values -= values.groupby(level=0).first().mean()
        start = pd.Series(0.0, pd.MultiIndex.from_arrays([everyone, np.zeros(len(cohort))]))
        values = pd.concat([values, start[~start.index.isin(values.index)]])
        cohort, rows = insert_visits(
            cohort, *(values.index.get_level_values(k).to_numpy() for k in (0, 1))
        )
        table = cohort.visits.table.assign(**{name: values.set_axis(rows)})
        cohort, names[marker.name] = replace(cohort, visits=cohort.visits.with_table(table)), name
    return cohort, names


def _in_force_from(cohort: Cohort, places: Places) -> Floats:
    """Return when each value starts to count in a hazard: as a rule, after its visit.

    Some studies date dropout at the last visit attended, and that visit's value must be able to
    explain it. All values then count from half a typical gap earlier; a mere instant would make
    the likelihood unbounded.
    """
    outcome = cohort.events
    tied = np.isclose(outcome.onset[places.subject], places.time[:, None], rtol=1e-9, atol=0)
    gaps = np.diff(places.time)[np.diff(places.subject) == 0]
    if not len(gaps) or (tied.sum(axis=0) <= outcome.occurred.sum(axis=0) / 2).all():
        return places.time
    return np.maximum(places.time - np.median(gaps) / 2, 0)


def link_tests(fitted: Any, cohort: Cohort, columns: Mapping[str, str]) -> LinkTests:
    """Test a fitted joint model's link, in a cohort that has the ``columns`` of last values."""
    model, data = fitted._model, (*as_data(cohort), cohort.weights)
    read = {name for hazard in model.hazards for name in hazard.covariates.visit_level}
    markers = [m for m in model.markers if not read.intersection(m.response.variables)]
    unlinked = {h.name: _without_link(_option(fitted.link, h)) for h in model.hazards}
    own, plain = fitted if fitted.converged_ else None, _variant(fitted, data, link=unlinked)
    pairs = [(None, None), (own, plain), (None, None)]  # if the hazard has the last value already
    for curved in (True, False) if markers else ():
        hazards = {
            hazard.name: _with_terms(
                _option(fitted.hazard, hazard), hazard, markers, columns, curved
            )
            for hazard in model.hazards
        }
        separate = _variant(fitted, data, hazard=hazards, link=unlinked)
        adjusted = _variant(fitted, data, hazard=hazards)
        pairs = [(own, plain), (adjusted, separate), (adjusted, own)]
        if separate is not None and adjusted is not None:
            break
    rows = [_likelihood_ratio(*pair) for pair in pairs]
    table = pd.DataFrame(rows, pd.Index(TESTS), ["statistic", "df", "p"])
    return LinkTests(table, pairs[1][0], fitted.converged_)


def _option(given: Any, hazard: Any) -> Any:
    return given[hazard.name] if isinstance(given, Mapping) else given


def _without_link(link: str) -> str:
    """Keep only a frailty: it ties the events to each other, and not to the markers."""
    kept = any(head.kind == "frailty" and term == INTERCEPT for head, term in parse_link(link))
    return "frailty" if kept else "none"


def _with_terms(
    given: str, hazard: Any, markers: list[Any], columns: Mapping[str, str], curved: bool
) -> str:
    """Return a hazard's formula with the markers' last values added."""
    curved = curved and hazard.n_events >= _EVENTS_FOR_A_CURVE
    terms = [
        f"ns({columns[m.name]}, df=3)" if curved and not m.family.has_rows else columns[m.name]
        for m in markers
    ]
    return " + ".join([given, *terms])


def _variant(fitted: Any, data: tuple[Any, ...], **changes: Any) -> Any:
    """Return the model with some changes, or None if it cannot be fitted."""
    start = None if "link" in changes else fitted.params_.dropna()
    try:
        with quiet():
            variant = clone(fitted).set_params(**changes).fit(*data, start=start)
    except ValueError:  # such as a spline of too few distinct values
        return None
    return variant if variant.converged_ else None


def _likelihood_ratio(larger: Any, smaller: Any) -> tuple[float, float, float]:
    if larger is None or smaller is None:
        return np.nan, np.nan, np.nan
    statistic = max(2 * (larger.log_likelihood_ - smaller.log_likelihood_), 0)
    df = larger.n_parameters_ - smaller.n_parameters_
    return statistic, df, float(chdtrc(df, statistic))
