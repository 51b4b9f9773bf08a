"""A screen of many visit-level features, each in a joint model of its own."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control
from tqdm.auto import tqdm

from skjm._data.cohort import Cohort
from skjm._data.columns import as_levels, as_numbers
from skjm._data.messages import require_known
from skjm._engine.threads import serial_blas
from skjm._engine.workers import as_worker, spread
from skjm._estimators.joint import JointModelEstimator
from skjm._estimators.weights import training_cohort
from skjm._model.formula import variables
from skjm._model.markers import parse_markers
from skjm._repeated.checkpoint import Checkpoint, fingerprint
from skjm._repeated.features import FeatureModel
from skjm._typing import Floats

_BATCH_VALUES = 60_000  # about half a second of work
# Those that define the fit. The list is part of the checkpoint's format.
_SETTINGS = [
    "random",
    "link",
    "baseline_hazard",
    "structure",
    "strata",
    "origin",
    "late_visits",
    "random_covariance",
    "penalty",
    "standard_errors",
]


def screen(
    estimator: JointModelEstimator,
    X: pd.DataFrame,
    y: Any,
    features: Sequence[str],
    *,
    target: Any = None,
    sample_weight: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    n_jobs: int | None = None,
    verbose: bool = True,
) -> pd.DataFrame:
    """Fit a mixed model (MAR) and a joint model (XMAR) to each of many features.

    Parameters
    ----------
    estimator : JointModelEstimator
        With one Gaussian marker, whose left side names any one column: ``"log(feature) ~ year"``.
        That name stands for each feature in turn, and nowhere else in the model.
    X, y
        From :func:`from_long`.
    features : list of str
        Visit-level columns. Each may be missing at visits of its own.
    target : str or dict, optional
        The term of the marker to report, or ``{term: weight}``. By default, time.
    sample_weight : array of shape (n_subjects,), optional
    checkpoint : path, optional
        A file that keeps each finished feature. Calling again resumes from it; a feature that is
        new, or whose values have changed, is fitted.
    n_jobs : int, optional
        joblib workers. The result does not depend on it.
    verbose : bool, default=True
        Whether to show progress.

    Returns
    -------
    DataFrame
        One row per feature, with ``n_values``; the target's estimate under each assumption
        (``mar``, ``xmar``) and the ``link`` coefficient, each with its ``_se``, Wald ``_p`` and
        Benjamini-Hochberg ``_q``; ``converged``; and a ``message`` that says why a feature failed.
        Several link terms get a column each, and one joint test.

    Examples
    --------
    >>> import skjm
    >>> tables = skjm.datasets.load_pbc()
    >>> X, y = skjm.from_long(*tables, id="id", time="year", events={"death": "years"})
    >>> model = skjm.JointModelEstimator("log(feature) ~ year", hazard="age")
    >>> table = skjm.screen(model, X, y, ["bili", "platelet"], verbose=False)
    >>> table[["mar", "xmar", "link"]].round(1)
              mar  xmar  link
    feature
    bili      0.2   0.2   1.4
    platelet -0.1  -0.1  -1.2
    """
    if not isinstance(estimator, JointModelEstimator):
        raise TypeError(
            "screen takes a JointModelEstimator. Transform X beforehand if you need to."
        )
    cohort = training_cohort(X, y, sample_weight, estimator.standard_errors, needs_outcome=True)
    features = list(dict.fromkeys([features] if isinstance(features, str) else features))
    table, column = cohort.visits.table, _placeholder(estimator, cohort)
    if not features:
        raise ValueError("features is empty.")
    for name in features:
        if name not in table.columns or name == cohort.time:
            require_known("feature", name, table.columns.drop(cohort.time))
    values, unreadable = _read(table, features)
    seen = np.logical_or.reduce(
        [np.zeros(len(table), bool), *(~np.isnan(v) for v in values.values())]
    )
    used = _used_columns(estimator, cohort, column)
    subjects = cohort.subjects[[name for name in used if name in cohort.subjects]]
    visits = cohort.visits.with_table(table[[name for name in used if name in table]])
    cohort = replace(cohort, subjects=subjects, visits=visits)
    with serial_blas():
        model = FeatureModel(as_worker(estimator), cohort, column, seen, target)

    store = Checkpoint(checkpoint, _analysis(model, cohort, used))
    keys = {name: (name, fingerprint(each)) for name, each in values.items()}
    waiting = [name for name in values if keys[name] not in store.rows]
    size = int(np.clip(_BATCH_VALUES // len(table), 1, 25))
    batches = [waiting[start : start + size] for start in range(0, len(waiting), size)]
    tasks: Iterator[list[Floats]] = ([values[name] for name in batch] for batch in batches)
    done = len(features) - len(waiting)
    with tqdm(desc="Screen", total=len(features), initial=done, disable=not verbose) as bar:
        for number, rows in spread(FeatureModel.fit_all, model, tasks, n_jobs):
            store.add(zip((keys[name] for name in batches[number]), rows, strict=True))
            bar.update(len(rows))
    rows = [unreadable.get(name) or store.rows[keys[name]] for name in features]
    return _tidy(rows, features, model.link_names)


def _placeholder(estimator: JointModelEstimator, cohort: Cohort) -> str:
    markers = parse_markers(estimator.marker, estimator.random)
    names = variables(markers[0].response, cohort)
    if len(markers) > 1 or len(names) != 1:
        raise ValueError(
            "A screen needs one marker, with one column on its left: 'feature ~ year'."
        )
    return names[0]


def _read(table: pd.DataFrame, features: list[str]) -> tuple[dict[str, Floats], dict[str, Any]]:
    values, unreadable = {}, {}
    for name in features:
        try:
            values[name] = as_numbers(table[name])
        except ValueError as error:
            unreadable[name] = {"n_values": int(table[name].count()), "message": str(error)}
    return values, unreadable


def _used_columns(estimator: JointModelEstimator, cohort: Cohort, column: str) -> list[str]:
    """Return the columns that the model reads, so that workers are sent no others."""
    used = [cohort.time, *estimator._variables(cohort)]
    if column in used:
        raise ValueError(f"{column!r} stands for each feature, so only the left side may use it.")
    return list(dict.fromkeys(used))


def _analysis(model: FeatureModel, cohort: Cohort, used: list[str]) -> str:
    """Return the fingerprint of everything but the features."""
    outcome, estimator = cohort.events, model.estimator
    settings = [getattr(estimator, name) for name in _SETTINGS]
    records = [outcome.onset, outcome.time, cohort.weights, cohort.visits.offsets * 1.0]
    columns = [np.asarray(as_levels(cohort.raw(name))).tolist() for name in sorted(used)]
    named = [list(label) for label in model.model.labels]
    return fingerprint(settings, named, model.target, *records, outcome.entry, columns)


def _tidy(rows: list[dict[str, Any]], features: list[str], links: list[str]) -> pd.DataFrame:
    columns = [f"{name}{end}" for name in ("mar", "xmar") for end in ("", "_se", "_p", "_q")]
    columns += [*(f"{name}{end}" for name in links for end in ("", "_se")), "link_p", "link_q"]
    table = pd.DataFrame(rows, pd.Index(features, name="feature"), ["n_values", *columns])
    table = table.astype(dict.fromkeys(columns, float))
    for name in ("mar", "xmar", "link"):
        tested = table[f"{name}_p"].dropna()
        table[f"{name}_q"] = pd.Series(false_discovery_control(tested), tested.index, float)
    messages = [row.get("message", "") for row in rows]
    return table.assign(converged=[not message for message in messages], message=messages)
