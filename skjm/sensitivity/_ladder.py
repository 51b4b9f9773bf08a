"""The same targets under MCAR, MAR, XMAR and MNAR."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from tqdm.auto import tqdm

from skjm._data.cohort import Cohort, check_cohort
from skjm._data.messages import count, require_known
from skjm._data.tables import as_listed
from skjm._engine.findings import FAILURES
from skjm._engine.inference import check_level
from skjm._estimators.gee import GEEEstimator
from skjm._estimators.joint import JointModelEstimator
from skjm._estimators.lmm import LMMEstimator
from skjm._estimators.summary import Summary
from skjm._model.markers import parse_markers
from skjm._model.schedule import listed, read_plan
from skjm._model.transitions import expand_structure
from skjm._typing import Seed
from skjm.sensitivity._draw import seeds
from skjm.sensitivity._grid import expand
from skjm.sensitivity._link_test import Verdict, link_tests, with_last_values
from skjm.sensitivity._pattern_mixture import PatternMixtureSensitivity
from skjm.sensitivity._unseen import as_data

GEE, MIXED, JOINT = "GEE", "Mixed model", "Joint model"
_COLUMNS = ["estimate", "se", "lower", "upper", "p"]


@dataclass(repr=False, eq=False)
class Ladder:
    """The result of :func:`ladder`.

    Attributes
    ----------
    table : DataFrame
        Indexed by (target, model): ``assumption``, ``estimate``, ``se``, ``lower``, ``upper``,
        ``p``, ``monte_carlo_error`` and ``estimand``.
    link_tests : DataFrame
        Likelihood-ratio tests, indexed by (model, hypothesis).
    recommended : str
        The model that the observed data favour among MAR and XMAR. They cannot speak to MNAR.
    explained_away : list of str
        The joint models whose link disappears once the last observed value is in the hazard.
    notes : list of str
        The reasons, in words.
    estimators : dict
        The fitted models, by their names in the table. A model "+ last value" reads a column that
        only the ladder's own copy of the data has.
    sensitivity : PatternMixtureSensitivity or None
        The fitted scenarios.

    Examples
    --------
    >>> import skjm
    >>> X, _ = skjm.from_long(*skjm.datasets.load_pbc(), id="id", time="year")
    >>> result = skjm.sensitivity.ladder(skjm.LMMEstimator("log(bili) ~ year"), X, targets="year")
    >>> result.table["assumption"].tolist()
    ['MCAR', 'MAR']
    """

    table: pd.DataFrame = field(default_factory=pd.DataFrame)
    link_tests: pd.DataFrame = field(default_factory=pd.DataFrame)
    recommended: str = MIXED
    explained_away: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    estimators: dict[str, Any] = field(default_factory=dict)
    sensitivity: PatternMixtureSensitivity | None = None

    def summary(self) -> Summary:
        """Return the table, the tests and what they mean, as text or HTML."""
        tables = {
            str(target): rows.droplevel(0)
            .set_index("assumption", append=True)
            .swaplevel()[_COLUMNS]
            for target, rows in self.table.groupby(level="target", sort=False)
        }
        facts = []
        if len(self.link_tests):
            facts.append(f"Favoured by the observed data: {self.recommended}")
            tables["Likelihood-ratio tests"] = self.link_tests
        fits = list(self.estimators.items())
        fits += [] if self.sensitivity is None else [("Scenarios", self.sensitivity)]
        alerts = [f"{name}: {alert}" for name, fit in fits for alert in fit.summary().alerts]
        statements = dict.fromkeys(fit.missingness_.statement for _, fit in fits)
        found = [
            f"{name}: {finding.message}"
            for name, fit in self.estimators.items()
            for finding in fit.findings_
            if finding.kind not in FAILURES
        ]
        title = "The missingness ladder" + (" (NOT CONVERGED)" if alerts else "")
        return Summary(title, alerts, facts, tables, [*self.notes, *found, *statements])

    def plot(self, target: str | None = None, *, ax: Any = None) -> Any:
        """Draw the estimates down the ladder, and return the :class:`~skjm.plot.LadderDisplay`."""
        from skjm.plot import LadderDisplay

        return LadderDisplay.from_ladder(self, target=target, ax=ax)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def ladder(
    estimator: Any,
    X: pd.DataFrame,
    y: Any = None,
    *,
    targets: Any,
    scenarios: Any = None,
    schedule: Any = None,
    terminal: Any = None,
    impute_from: str | None = None,
    n_imputations: int = 20,
    correlation: str = "independence",
    level: float = 0.95,
    random_state: Seed = 0,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Ladder:
    """Estimate some targets by GEE, a mixed model, joint models and MNAR scenarios.

    All rungs use the same visits and the same formula for the marker. Each joint model's link is
    tested with and without the last observed value in the hazard, since dropout that follows that
    value is MAR, yet looks like a link and biases the joint model.

    Parameters
    ----------
    estimator : JointModelEstimator, a dict of them by name, or LMMEstimator
        The lower rungs are derived from it, or from the first. A mixed model gives a ladder
        without the XMAR rung.
    X, y
        From :func:`~skjm.from_long`.
    targets : str, list or dict
        Terms or contrasts of one Gaussian marker, as for ``contrast``.
    scenarios, schedule, terminal, n_imputations, random_state
        As for :class:`PatternMixtureSensitivity`. Without scenarios there is no MNAR rung.
    impute_from : str, optional
        The name of the model from which the scenarios depart. By default, the recommended one.
    correlation : {"independence", "exchangeable", "ar1"}, default="independence"
        GEE's working correlation.
    level : float, default=0.95
        The intervals' coverage. The link tests are judged at ``1 - level``.
    n_jobs : int, optional
        Threads for each fit, and workers for the imputations. The result does not depend on it.
    verbose : bool, default=False
        Whether to show progress bars.

    Returns
    -------
    Ladder

    Examples
    --------
    >>> import skjm
    >>> X, y = skjm.from_long(
    ...     *skjm.datasets.load_pbc(), id="id", time="year", events={"death": "years"}
    ... )
    >>> joint = skjm.JointModelEstimator("log(bili) ~ year", hazard="age")
    >>> result = skjm.sensitivity.ladder(joint, X, y, targets="year")
    >>> result.table["estimate"].round(2).tolist()[:3]
    [0.01, 0.18, 0.19]
    """
    check_level(level)
    joints = _joint_models(estimator, n_jobs)
    cohort, result = check_cohort(X, y, needs_outcome=bool(joints)), Ladder()
    if scenarios is not None:  # refuse mistakes before the long fits
        expand(scenarios), seeds(n_imputations, 0), read_plan(schedule, terminal, cohort)
    cohort = _shared_visits(joints, cohort, result.notes)
    mixed = clone(estimator) if not joints else _mixed_model(next(iter(joints.values())))
    with tqdm(desc="Models", total=2 + 2 * len(joints), disable=not verbose) as bar:
        data, fits = as_data(cohort), result.estimators
        mixed.set_params(n_jobs=n_jobs).fit(*data)
        targets, marker = _read_targets(mixed, targets)
        fits[GEE], fits[MIXED] = GEEEstimator(marker, correlation=correlation).fit(*data), mixed
        bar.update(2)
        for name, joint in joints.items():
            fits[name] = joint.fit(*data)
            bar.update()
        if joints:
            cohort = _test_links(result, list(joints), cohort, 1 - level, bar)
    tables = {
        name: fit.contrast(targets, level)[_COLUMNS].assign(**_labels(fit.missingness_))
        for name, fit in fits.items()
    }
    if scenarios is not None:
        source = result.recommended if impute_from is None else impute_from
        require_known("model in impute_from", source, list(fits)[1:])
        result.sensitivity = PatternMixtureSensitivity(
            fits[source],
            scenarios=scenarios,
            schedule=schedule,
            terminal=terminal,
            targets=targets,
            n_imputations=n_imputations,
            level=level,
            random_state=random_state,
            n_jobs=n_jobs,
            verbose=verbose,
        ).fit(*as_data(cohort))
        tables |= _scenario_rows(result.sensitivity, tables)
        result.notes.append(f"The scenarios depart from: {source}.")
    result.table = _stack(tables, list(targets))
    return result


def _joint_models(estimator: Any, n_jobs: int | None) -> dict[str, Any]:
    if isinstance(estimator, LMMEstimator):
        return {}
    named = estimator if isinstance(estimator, Mapping) else {JOINT: estimator}
    if not named or not all(isinstance(each, JointModelEstimator) for each in named.values()):
        raise TypeError(
            "estimator must be a JointModelEstimator, a dict of them or an LMMEstimator. Apply "
            "any transformers to X first."
        )
    if {GEE, MIXED} & set(named):
        raise ValueError(f"{GEE!r} and {MIXED!r} name the lower rungs. Choose other names.")
    formulas = {
        frozenset((m.name, frozenset(m.fixed)) for m in parse_markers(each.marker, each.random))
        for each in named.values()
    }
    if len(formulas) > 1:
        raise ValueError("The joint models need the same marker formulas, to share their targets.")
    return {str(name): clone(each).set_params(n_jobs=n_jobs) for name, each in named.items()}


def _shared_visits(joints: Mapping[str, Any], cohort: Cohort, notes: list[str]) -> Cohort:
    """Leave out the visits that any of the joint models leaves out."""
    before = len(cohort.visits.times)
    for joint in joints.values():
        transitions = expand_structure(joint.structure, cohort.events, cohort.ids)
        cohort, _ = joint._in_process(cohort, transitions)
    if late := before - len(cohort.visits.times):
        notes.append(
            f"Treated as unobserved on every rung: {count(late, 'visit')} after a joint model's "
            "process or follow-up ended."
        )
    return cohort


def _mixed_model(joint: Any) -> LMMEstimator:
    """Return the joint model's Gaussian markers, by maximum likelihood like it."""
    markers = [m for m in listed(joint.marker) if getattr(m, "family", "gaussian") == "gaussian"]
    if not markers:
        raise ValueError("The ladder needs a Gaussian marker, for its GEE and its mixed model.")
    shared = {k: getattr(joint, k) for k in ("random", "random_covariance", "standard_errors")}
    return LMMEstimator(markers, reml=False, **shared)


def _read_targets(mixed: Any, targets: Any) -> tuple[dict[str, Any], Any]:
    """Return targets that mean the same on every rung, and the marker that they are of."""
    names, matrix = mixed._estimates.contrasts(targets)
    labels, used = mixed._estimates.labels, matrix.any(axis=0)
    owners = labels[used].unique("submodel")
    if len(owners) != 1 or not mixed._estimates.is_coefficient[used].all():
        raise ValueError("The targets of a ladder must all be coefficients of one marker.")
    weights = [{labels[j]: row[j] for j in np.flatnonzero(row)} for row in matrix]
    position = [marker.name for marker in mixed._model.markers].index(owners[0])
    return dict(zip(names, weights, strict=True)), listed(mixed.marker)[position]


def _test_links(result: Ladder, names: list[str], cohort: Cohort, alpha: float, bar: Any) -> Cohort:
    """Record the tests and what they favour, and return the data of the favoured model."""
    fits, tables, favoured = result.estimators, {}, []
    extended, columns = with_last_values(cohort, fits[names[0]]._model.markers)
    for name in names:
        if fits[name].missingness_.assumption == "XMAR":
            tests = link_tests(fits[name], extended, columns)
            tables[name], verdict = tests.table, tests.verdict(alpha)
            result.notes.append(tests.sentence(name, verdict))
            if verdict is Verdict.EXPLAINED_AWAY:
                result.explained_away.append(name)
            elif verdict is Verdict.HOLDS:
                favoured.append(name)
            elif verdict is Verdict.BOTH_MATTER:
                favoured.append(both := f"{name} + last value")
                if both in fits:
                    raise ValueError(f"{both!r} names a model that the ladder adds. Rename yours.")
                fits[both] = tests.adjusted
        bar.update()
    if tables:
        result.link_tests = as_listed(pd.concat(tables, names=["model", "hypothesis"]))
    result.recommended = next(iter(favoured), MIXED)
    result.notes.append("No data can test MNAR, and agreement of MAR and XMAR says nothing of it.")
    return extended if len(fits) > 2 + len(names) else cohort


def _labels(missingness: Any) -> dict[str, str]:
    return {"assumption": missingness.assumption, "estimand": missingness.estimand}


def _scenario_rows(fitted: PatternMixtureSensitivity, taken: Any) -> dict[str, pd.DataFrame]:
    rows, base = {}, fitted.estimator_.missingness_
    for name, scenario in expand(fitted.scenarios)[0].items():
        if name in taken:
            raise ValueError(f"{name!r} names a model and a scenario. Rename one.")
        labels = _labels(base if scenario._is_neutral else replace(base, assumption="MNAR"))
        rows[name] = fitted.results_.loc[name, [*_COLUMNS, "monte_carlo_error"]].assign(**labels)
    return rows


def _stack(tables: Mapping[str, pd.DataFrame], targets: list[str]) -> pd.DataFrame:
    table = pd.concat(tables, names=["model", "target"]).swaplevel()
    table = table.reindex(columns=["assumption", *_COLUMNS, "monte_carlo_error", "estimand"])
    return as_listed(table.loc[[(target, name) for target in targets for name in tables]])
