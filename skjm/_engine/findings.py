"""What a user should know about a fit, judged apart from the optimiser."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from skjm._data.cohort import Cohort
from skjm._data.messages import count
from skjm._engine.fit import Optimum
from skjm._engine.likelihood import Likelihood
from skjm._model.model import Model
from skjm._typing import Bools


class Finding(NamedTuple):
    """A kind of finding, such as ``"boundary"``, and a message that says what to do."""

    kind: str
    message: str


FAILURES = ("not converged", "not identified", "quadrature")


def judge(model: Model, optimum: Optimum, n_subjects: int) -> tuple[list[Finding], Bools]:
    """Return the findings on convergence, and which parameters they leave unreliable."""
    point, effects, findings = optimum.point, model.effects, []
    unreliable = point.undetermined
    rank = effects.rank(point.summit)
    if rank < len(effects):
        unreliable[effects.columns] = False  # a singular covariance has many roots
        findings.append(
            Finding(
                "boundary",
                f"The random effects' covariance is singular (rank {rank} of {len(effects)}): a "
                "variance is zero or effects are perfectly correlated. The coefficients are still "
                "valid; fewer random effects would fit as well.",
            )
        )
    unreliable[effects.columns] = unreliable[effects.columns].any()
    if not optimum.is_maximum and (extreme := model.extreme_links(point.theta)):
        links = next(h.coefficients for h in model.hazards if h.name == extreme[0])
        message = (
            f"The link ({', '.join(each.name for each in links)}) of {extreme[0]!r} runs off to "
            "infinity: the likelihood has no maximum. It needs more subjects or visits, or a "
            "simpler link."
        )
        return [Finding("not identified", message), *findings], np.ones_like(unreliable)
    if not optimum.is_maximum and not (
        point.is_concave and point.decrement < 1e-3 and unreliable.any()
    ):
        worst = model.labels[np.argmax(np.abs(point.scale @ point.newton) / point.units)]
        message = (
            f"The fit did not converge; {worst[1]!r} of {worst[0]!r} was still moving most. Try "
            "fewer terms or random effects, or a simpler baseline."
        )
        return [Finding("not converged", message), *findings], np.ones_like(unreliable)
    if (shapeless := model.is_log_shape & (point.summit <= -1)).any():
        message = (
            f"The hazard of {model.labels[shapeless][0][0]!r} falls faster than any Weibull's can, "
            "so its shape runs off to zero. Use the spline baseline."
        )
        findings.insert(0, Finding("not identified", message))
        unreliable |= shapeless | np.roll(shapeless, -1)  # and the intercept before it
    elif unreliable.any():
        terms = ", ".join(f"{term!r} of {part!r}" for part, term in model.labels[unreliable][:6])
        causes = "a group without events or " * bool(model.hazards) + "too few visits"
        message = (
            f"The data do not determine {terms}: the estimate runs off to infinity, or the "
            f"likelihood is flat in it. Look for {causes}, and remove the term."
        )
        findings.insert(0, Finding("not identified", message))
    elif not optimum.error.is_small(n_subjects):
        error = optimum.error
        message = (
            f"The finest quadrature still moved an estimate by {error.estimate:.2g} SE, an SE by "
            f"{error.se:.1%} and the log-likelihood by {error.log_likelihood:.2g}. A link may be "
            "extreme or barely identified; try a simpler link or fewer random effects."
        )
        findings.insert(0, Finding("quadrature", message))
    return findings, unreliable


def weak_links(model: Model, optimum: Optimum, cohort: Cohort) -> list[Finding]:
    """Report links that the structure or the data barely identify."""
    findings, theta, covariance = [], optimum.point.summit, optimum.point.covariance
    factor = model.effects.factor(theta)
    loadings = model.frailty_columns
    # Only subjects with two events show a frailty directly.
    repeated = (cohort.events.occurred.sum(axis=1) > 1).any() and len(loadings) > 1
    if (
        loadings
        and not repeated
        and (len(cohort) < 3000 or covariance[loadings, loadings].max() > 0.04)
    ):
        message = (
            "With one event per subject a frailty is weakly identified, above all below about "
            "3,000 subjects: only the hazard's departure from proportionality informs it. Its Wald "
            "interval is unreliable; compare the fits with and without it."
        )
        findings.append(Finding("weak link", message))
    for hazard in model.hazards:
        if hazard.weak_links:
            message = (
                f"In {hazard.name!r}, the links {hazard.weak_links} follow the same random "
                "effects; only the mean trajectory and the baseline's shape tell them apart. "
                "Keep one."
            )
            findings.append(Finding("weak link", message))
            continue
        for each, column, size in zip(
            hazard.coefficients, hazard.link_columns, hazard.link_sizes, strict=True
        ):
            # The standard error of the log hazard ratio per SD of what the link multiplies.
            if np.sqrt(covariance[column, column]) * np.linalg.norm(size @ factor) > 1:
                message = (
                    f"The link {each.name!r} of {hazard.name!r} is weakly identified: its hazard "
                    "ratio per SD is uncertain by a factor of 7 or more. It needs more events or "
                    "visits, or a simpler link."
                )
                findings.append(Finding("weak link", message))
    return findings


def unlikely_entry(likelihood: Likelihood, optimum: Optimum) -> list[Finding]:
    """Report an origin from which the subjects would hardly have survived to enter."""
    probability = np.exp(likelihood.log_entry_probability(optimum.point.summit, optimum.level))
    if np.median(probability) > 0.2:
        return []
    message = (
        f"The model gives {count(int((probability <= 0.2).sum()), 'subject')} a probability of 0.2 "
        f"or less of being event-free from the origin until entry (median "
        f"{np.median(probability):.2g}). If people enter because they are ill, use "
        "origin='own_entry'; otherwise choose a later origin."
    )
    return [Finding("unlikely entry", message)]
