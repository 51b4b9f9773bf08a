"""Which likelihoods can be ranked against each other, and which pairs test a link."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import permutations
from typing import Any

import pandas as pd
from scipy.special import chdtrc

from skjm._model.cox import CoxBaseline
from skjm._model.states import StateGraph


def why_unranked(model: Any) -> str | None:
    """Return why a model's likelihood cannot be set against any other."""
    if not hasattr(model, "_marker_digest") or not hasattr(model, "aic_"):
        return "it has no likelihood"
    if not model.converged_:
        return "it did not converge"
    if model.standard_errors == "sampling":
        return "sampling weights make its likelihood a pseudo-likelihood"
    return None


def _basis(model: Any) -> dict[str, Any]:
    """Return what a likelihood is a density of, keyed by the reason to give if it differs."""
    inner, reml = model._model, bool(getattr(model, "reml", False))
    graph = StateGraph(inner.transitions)
    moves = {
        (graph.states[a], graph.states[b]) for a, b in zip(graph.source, graph.target, strict=True)
    }
    fixed = {(marker.name, term) for marker in inner.markers for term in marker.fixed.names}
    profiled = {
        (hazard.name, hazard.transition.clock, hazard.baseline.strata)
        for hazard in inner.hazards
        if isinstance(hazard.baseline, CoxBaseline)
    }
    return {
        "only one of them models events (use link='none' for the separate models)": bool(moves),
        "they model different markers, or a marker on different scales": {
            marker.name for marker in inner.markers
        },
        "they model different event records": (moves, getattr(model, "_event_digest", None)),
        "they were fitted to different visits or marker values": model._marker_digest,
        "one has a density for marker values that the other has a probability for": {
            (marker.name, marker.family.is_normal and str(marker.parsed.family))
            for marker in inner.markers
        },
        "a Cox baseline is comparable only with a Cox baseline on the same strata": profiled,
        "only one of them uses REML (pass reml=False)": reml,
        "they use REML with different fixed effects (pass reml=False)": reml and fixed,
    }


def group_models(models: Mapping[str, Any]) -> tuple[list[list[str]], list[str]]:
    """Return the sets of models that can be ranked, and the reasons for keeping sets apart."""
    groups: list[list[str]] = []
    bases, reasons = {}, []
    for name, model in models.items():
        if reason := why_unranked(model):
            reasons.append(f"{name!r} is not ranked: {reason}.")
            continue
        bases[name] = basis = _basis(model)
        if same := [group for group in groups if bases[group[0]] == basis]:
            same[0].append(name)
            continue
        for first, *_ in groups:
            reason = next(key for key in basis if basis[key] != bases[first][key])
            reasons.append(f"{name!r} is not ranked against {first!r}: {reason}.")
        groups.append([name])
    return groups, reasons


def link_tests(
    models: Mapping[str, Any], groups: list[list[str]]
) -> tuple[pd.DataFrame, list[str]]:
    """Return the likelihood-ratio tests of pairs that differ by links alone, and why any is not."""
    rows, reasons = {}, []
    for name, null in (pair for group in groups for pair in permutations(group, 2)):
        (rest, links), (null_rest, null_links) = _split(models[name]), _split(models[null])
        if rest != null_rest or not links > null_links:
            continue
        untested = f"The link of {name!r} is not tested against {null!r}"
        if models[name].penalty or models[null].penalty:
            reasons.append(f"{untested}: under a penalty the ratio is not chi-squared.")
        elif any(term.startswith("frailty") for _, term in links - null_links):
            reasons.append(f"{untested}: for a frailty the ratio is not chi-squared.")
        else:
            gain = models[name].log_likelihood_ - models[null].log_likelihood_
            statistic, df = max(2 * gain, 0.0), len(links - null_links)
            rows[name, null] = statistic, df, chdtrc(df, statistic)
    index = pd.MultiIndex.from_tuples(rows, names=["model", "against"])
    return pd.DataFrame(list(rows.values()), index, ["statistic", "df", "p"]), reasons


def _split(model: Any) -> tuple[Any, set[Any]]:
    """Return a description of all but the links, and the links' labels."""
    inner = model._model
    links = set(inner.labels[inner.link_columns])
    hazards = {(h.name, h.transition.clock, str(h.baseline)) for h in inner.hazards}
    return (set(inner.labels) - links, hazards), links
