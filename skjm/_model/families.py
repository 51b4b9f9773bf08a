"""Marker families: the distribution of a measurement, given the trajectory ``m``."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, gammaln, logit

from skjm._data.cohort import Places
from skjm._data.columns import holds_numbers
from skjm._data.messages import require_known
from skjm._kernels.families import EXPONENTIAL, LOGISTIC
from skjm._model.marker_rows import Constant, Dispersed, RowMaker, Standardised, threshold_gaps
from skjm._model.rows import RowGroup
from skjm._typing import Bools, Floats

MOST_LEVELS = 30


@dataclass(frozen=True)
class Binomial:
    """A count of successes, with a logit link.

    Parameters
    ----------
    trials : int or str
        The number of trials, or the column that holds it.

    Examples
    --------
    >>> import skjm
    >>> marker = skjm.Marker("correct ~ t", family=skjm.Binomial(trials=30))
    """

    trials: int | str


@dataclass(frozen=True)
class CensoredNormal:
    """A normal marker with a detection limit or a ceiling.

    A value at or beyond a limit says only that the true one lies there.

    Parameters
    ----------
    lower, upper : float or str, optional
        The limits, or the columns that hold them, on the scale of the formula's left side: for
        ``log(viral_load)``, the log of the detection limit.

    Examples
    --------
    >>> import skjm
    >>> marker = skjm.Marker("mmse ~ age", family=skjm.CensoredNormal(upper=30))
    """

    lower: float | str | None = None
    upper: float | str | None = None


def _number_or_column(value: Any, places: Places) -> Floats:
    if not isinstance(value, str):
        return np.full(len(places), float(value))
    values = places.column(value)
    places.refuse(np.isnan(values), f"{value!r} is missing at a visit", "Fill it in.")
    return values


class Family:
    """The Gaussian family, and the interface of the others."""

    name = "gaussian"
    is_normal = True  # its exact values are integrated in closed form
    is_logged = True  # its own parameters are positive, and fitted as logarithms
    has_rows = False
    link_family: int | None = None  # the row family whose A' is the inverse link

    def learn_levels(self, name: str, places: Places) -> list[Any]:
        """Return the marker's levels, if it is read as levels and not as numbers."""
        return []

    def learn(self, name: str, values: Floats, terms: list[str]) -> None:
        """Check that the training values and the formula suit the family."""

    def check(self, name: str, values: Floats, places: Places) -> None:
        """Refuse impossible values."""

    def working(self, values: Floats, places: Places) -> Floats:
        """Return the values, roughly on the scale of ``m``."""
        return values

    def parameters(self, values: Floats, spread: float) -> dict[str, float]:
        """Return the names and starting values of the family's own parameters."""
        return {"residual_sd": np.log(spread)}

    def exact(self, values: Floats, places: Places) -> Bools:
        """Tell which values are plain Gaussian ones."""
        return np.full(len(values), self.is_normal)

    def rows(self, values: Floats, places: Places, make: RowMaker) -> list[RowGroup]:
        """Return the rows of the other values."""
        return []

    def steps(self, own: Floats) -> tuple[float, Floats, Floats]:
        """Return the mean as ``base + Σ height × inverse_link(m − shift)``."""
        return 0.0, np.ones(1), np.zeros(1)

    def draw(self, m: Floats, own: Floats, places: Places, rng: np.random.Generator) -> Floats:
        """Draw a value for each ``m``."""
        return m + np.exp(own[0]) * rng.standard_normal(len(m))


class _Censored(Family):
    name, has_rows = "censored normal", True

    def __init__(self, limits: CensoredNormal) -> None:
        self.limits = limits
        if limits.lower is None and limits.upper is None:
            raise ValueError("CensoredNormal needs a lower limit, an upper limit or both.")

    def _bounds(self, places: Places) -> tuple[Floats, Floats]:
        lower, upper = self.limits.lower, self.limits.upper
        low = _number_or_column(-np.inf if lower is None else lower, places)
        high = _number_or_column(np.inf if upper is None else upper, places)
        places.refuse(~(low < high), "The lower limit is not below the upper one", "Correct it.")
        return low, high

    def _side(self, values: Floats, places: Places) -> Floats:
        """Return 1 at the lower limit, −1 at the upper one, and 0 between, up to rounding."""
        (low, high), slack = self._bounds(places), 1e-9 * np.abs(values)
        return (values - slack <= low) * 1.0 - (values + slack >= high)

    def exact(self, values: Floats, places: Places) -> Bools:
        return self._side(values, places) == 0

    def working(self, values: Floats, places: Places) -> Floats:
        if not self.exact(values, places).any():
            raise ValueError(f"Every value is beyond {self.limits}. Is it on the marker's scale?")
        return np.clip(values, *self._bounds(places))

    def rows(self, values: Floats, places: Places, make: RowMaker) -> list[RowGroup]:
        side = self._side(values, places)
        limit, censored = np.where(side > 0, *self._bounds(places)), side != 0
        return [Standardised(make, censored, side[censored], limit[censored])]

    def draw(self, m: Floats, own: Floats, places: Places, rng: np.random.Generator) -> Floats:
        return np.clip(super().draw(m, own, places, rng), *self._bounds(places))


class _Discrete(Family):
    is_normal, has_rows = False, True

    def most(self, places: Places) -> Any:
        return np.inf

    def check(self, name: str, values: Floats, places: Places) -> None:
        places.refuse(
            (values < 0) | (values > self.most(places)) | (values != np.round(values)),
            f"{name!r} has a value that a {self.name} marker cannot take",
            "It must be a whole number from 0 up to any number of trials.",
        )

    def parameters(self, values: Floats, spread: float) -> dict[str, float]:
        return {}


class _Binomial(_Discrete):
    name, link_family = "binomial", LOGISTIC

    def __init__(self, trials: int | str) -> None:
        self.trials = trials

    def most(self, places: Places) -> Floats:
        trials = _number_or_column(self.trials, places)
        faulty = (trials < 0) | (trials != np.round(trials))
        places.refuse(faulty, "The number of trials is not a whole number", "Correct it.")
        return trials

    def working(self, values: Floats, places: Places) -> Floats:
        return logit((values + 0.25) / (self.most(places) + 0.5))

    def rows(self, values: Floats, places: Places, make: RowMaker) -> list[RowGroup]:
        trials = self.most(places)
        ways = gammaln(trials + 1) - gammaln(values + 1) - gammaln(trials - values + 1)
        group = make(LOGISTIC, values, trials)
        return [group, Constant(make, lambda _: (ways, None, None))] if ways.any() else [group]

    def draw(self, m: Floats, own: Floats, places: Places, rng: np.random.Generator) -> Floats:
        return rng.binomial(self.most(places).astype(int), expit(m)).astype(np.float64)


class _Bernoulli(_Binomial):
    name = "Bernoulli (0/1)"

    def learn_levels(self, name: str, places: Places) -> list[Any]:
        cohort = places.cohort
        if not cohort.is_visit_level(name) or holds_numbers(cohort.raw(name)):
            return []
        raise ValueError(
            f"A Bernoulli marker must be 0/1 or bool, but {name!r} holds levels. Say which level "
            f"is 1 on the left side, as in I(x == 'yes')."
        )


class _Poisson(_Discrete):
    name, link_family = "Poisson", EXPONENTIAL

    def working(self, values: Floats, places: Places) -> Floats:
        return np.log(values + 0.5)

    def rows(self, values: Floats, places: Places, make: RowMaker) -> list[RowGroup]:
        constant = -gammaln(values + 1)
        return [make(EXPONENTIAL, values, 1.0), Constant(make, lambda _: (constant, None, None))]

    def draw(self, m: Floats, own: Floats, places: Places, rng: np.random.Generator) -> Floats:
        return rng.poisson(np.exp(np.minimum(m, 40))).astype(np.float64)


class _NegativeBinomial(_Poisson):
    """Variance ``μ + μ² / size``."""

    name = "negative binomial"

    def parameters(self, values: Floats, spread: float) -> dict[str, float]:
        return {"size": np.log(2.0)}

    def rows(self, values: Floats, places: Places, make: RowMaker) -> list[RowGroup]:
        return Dispersed.groups(make, values)

    def draw(self, m: Floats, own: Floats, places: Places, rng: np.random.Generator) -> Floats:
        size = np.exp(own[0])
        return super().draw(
            m + np.log(rng.gamma(size, 1 / size, len(m)) + 1e-300), own, places, rng
        )


class _Ordinal(_Discrete):
    """``P(level > j) = expit(m − threshold_j)``, with the first threshold at zero."""

    name, link_family, is_logged = "ordinal", LOGISTIC, False

    def learn_levels(self, name: str, places: Places) -> list[Any]:
        cohort = places.cohort
        raw = cohort.raw(name) if cohort.is_visit_level(name) else None
        if raw is None or not (holds_numbers(raw) or getattr(raw.dtype, "ordered", False)):
            raise ValueError(
                f"Ordinal marker {name!r} must be a plain column of numbers or an ordered "
                "categorical, so that the order of its levels is known."
            )
        levels = list(places.column(name, categorical=True).remove_unused_categories().categories)
        if not isinstance(raw.dtype, pd.CategoricalDtype):
            cohort.column(name)
            levels.sort(key=float)
        if not 2 <= len(levels) <= MOST_LEVELS:
            raise ValueError(f"Ordinal marker {name!r} must have 2 to {MOST_LEVELS} levels.")
        self.levels = levels
        return levels

    def learn(self, name: str, values: Floats, terms: list[str]) -> None:
        if "Intercept" not in terms:
            raise ValueError(f"Ordinal marker {name!r} needs an intercept: its first threshold.")

    def _thresholds(self, values: Floats) -> Floats:
        return logit(np.cumsum(np.bincount(values.astype(int)))[:-1] / len(values))

    def working(self, values: Floats, places: Places) -> Floats:
        counts = np.bincount(values.astype(int))
        middle = logit((np.cumsum(counts) - counts / 2) / len(values))
        return (middle - self._thresholds(values)[0])[values.astype(int)]

    def parameters(self, values: Floats, spread: float) -> dict[str, float]:
        cuts = self._thresholds(values)
        pairs = zip(self.levels[1:-1], self.levels[2:], cuts[1:] - cuts[0], strict=True)
        return {f"threshold[{low}|{high}]": cut for low, high, cut in pairs}

    def rows(self, values: Floats, places: Places, make: RowMaker) -> list[RowGroup]:
        # F(a) − F(b) = F(a) F(−b) (1 − exp(b − a)) for the logistic F: two rows and a constant.
        level, top = values.astype(int), len(self.levels) - 1
        pick = np.eye(top + 1)[:, 1:top]  # from a threshold's number to its parameter
        below = make(LOGISTIC, 0.0, 1.0, level < top, -pick[level[level < top]])
        above = make(LOGISTIC, 1.0, 1.0, level > 0, -pick[level[level > 0] - 1])
        between = (pick[level] - pick[level - 1]) * ((level > 0) & (level < top))[:, None]
        return [below, above, Constant(make, lambda own: threshold_gaps(between, own))]

    def steps(self, own: Floats) -> tuple[float, Floats, Floats]:
        numeric = not any(isinstance(level, str) for level in self.levels)
        scores = np.array(self.levels, np.float64) if numeric else np.arange(len(self.levels))
        return float(scores[0]), np.diff(scores), np.append(0, own)

    def draw(self, m: Floats, own: Floats, places: Places, rng: np.random.Generator) -> Floats:
        latent = m + rng.logistic(size=len(m))
        return (latent[:, None] > np.append(0, own)).sum(axis=1).astype(np.float64)


def as_family(family: Any) -> Family:
    """Return a fresh family for a marker's ``family`` argument."""
    if isinstance(family, Binomial):
        return _Binomial(family.trials)
    if isinstance(family, CensoredNormal):
        return _Censored(family)
    if family in ("binomial", "censored_normal"):
        raise ValueError("Write family=skjm.Binomial(trials=...) or skjm.CensoredNormal(...).")
    named: dict[str, Family] = {
        "gaussian": Family(),
        "bernoulli": _Bernoulli(1),
        "poisson": _Poisson(),
        "negative_binomial": _NegativeBinomial(),
        "ordinal": _Ordinal(),
    }
    require_known("family", family, named)
    return named[family]
