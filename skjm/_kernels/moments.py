"""Posterior moments over the nodes: what the gradient and Louis's identity need.

With ``r = y − w A'(η)`` for each row and ``g = Σ r t``, a subject's complete-data score has two
parts. The *flat* part is linear in the ``r`` and in ``u``, with the given loadings. The *pairs*
are products of two entries of ``x = (1, u, g, ψ)``; the last of them are ``g ⊗ u``, the score of
the loadings ``W``.
"""

from typing import NamedTuple

import numpy as np

from skjm._kernels.hermite import Rule
from skjm._kernels.jit import helper, kernel
from skjm._kernels.linalg import affine, inner
from skjm._kernels.nodes import Nodes, Rows, place_nodes
from skjm._kernels.scratch import borrow, empty, release, zeros
from skjm._typing import Floats, Ints


class Score(NamedTuple):
    """How the score is built from the rows and the random effects."""

    row_loading: Floats  # (rows, flat): the derivative of each predictor
    effect_loading: Floats  # (q, subjects, flat)
    pairs: Ints  # (pairs, 2)
    pull: Floats
    stiffness: Floats
    weights: Floats


class Moments(NamedTuple):
    """Outputs. A *local* axis runs over the flat parameters and then over the pairs."""

    second: Floats  # (subjects, ·, ·): second moments of (1, u, g) over the nodes
    normal: Floats  # (subjects, q, q): the covariance of u that the nodes leave out
    row_mean: Floats  # (rows,): E[r]
    row_slope: Floats  # (rows, local): the derivative of E[r]
    effect_cov: Floats  # (q, subjects, local): Cov(u, score)
    pair_cov: Floats  # (pairs, pairs): their part of the Hessian, summed; lower triangle
    row_cov: Floats  # each subject's Cov(r, r), flat; empty unless wanted


@kernel
def integrate(
    rows: Rows,
    loadings: Floats,
    mean: Floats,
    root: Floats,
    rule: Rule,
    score: Score,
    out: Moments,
    memory: Floats,
) -> Floats:
    """Return each subject's log integral over the rows, and fill in the moments."""
    rows, loadings, mean, root, rule, score, out, memory = borrow(
        (rows, loadings, mean, root, rule, score, out, memory)
    )
    log_integral, filled = np.empty(len(mean)), np.int64(0)  # a literal compiles twice
    for i in range(len(mean)):
        release(memory)
        own = rows.order[rows.offsets[i] : rows.offsets[i + 1]]
        nodes = place_nodes(memory, rows, own, loadings, mean[i], root[i], rule)
        log_integral[i] = nodes.log_integral
        _covariances(memory, rows, own, i, nodes, score, out, filled)
        filled += len(own) ** 2
        _curvatures(memory, rows, own, i, nodes, score, out)
    return log_integral


@helper
def _features(
    memory: Floats, rows: Rows, own: Ints, i: int, nodes: Nodes, score: Score, out: Moments
) -> Floats:
    """Return ``r``, ``u`` and the pairs at the nodes, and store the moments of ``(1, u, g)``."""
    (q, size), n_rows, known = nodes.effects.shape, len(own), out.second.shape[1]
    x = zeros(memory, (known + q, size))
    features = empty(memory, (n_rows + q + len(score.pairs), size))
    for n in range(size):
        x[0, n] = 1.0
    for k in range(n_rows):
        response = rows.response[own[k]]
        for n in range(size):
            features[k, n] = response - nodes.first[k, n]
        for c in range(known - 1 - q):
            coordinate = rows.coordinates[own[k], c]
            if coordinate != 0 and own[k] < rows.n_seen:
                for n in range(size):
                    x[1 + q + c, n] += coordinate * features[k, n]
    for a in range(q):
        pull = score.pull[i, a]
        for n in range(size):
            x[1 + a, n] = features[n_rows + a, n] = nodes.effects[a, n]
            x[known + a, n] = pull
        for b in range(q):
            stiffness, out.normal[i, a, b] = score.stiffness[i, a, b], nodes.normal[a, b]
            for n in range(size):
                x[known + a, n] -= stiffness * nodes.effects[b, n]
    for j in range(len(score.pairs)):
        a, b = score.pairs[j, 0], score.pairs[j, 1]
        for n in range(size):
            features[n_rows + q + j, n] = x[a, n] * x[b, n]
    for a in range(known):
        for b in range(a + 1):
            total = 0.0
            for n in range(size):
                total += nodes.probability[n] * x[a, n] * x[b, n]
            out.second[i, a, b] = out.second[i, b, a] = total
    return features


@helper
def _covariances(
    memory: Floats,
    rows: Rows,
    own: Ints,
    i: int,
    nodes: Nodes,
    score: Score,
    out: Moments,
    filled: np.int64,
) -> None:
    """Store the covariances of the features with the score."""
    features, (q, size) = _features(memory, rows, own, i, nodes, score, out), nodes.effects.shape
    n_rows, n_pairs, n_flat = len(own), len(score.pairs), score.row_loading.shape[1]
    linear = n_rows + q
    loading = empty(memory, (n_flat, linear))
    for f in range(linear):
        source = score.row_loading[own[f]] if f < n_rows else score.effect_loading[f - n_rows, i]
        for j in range(n_flat):
            loading[j, f] = source[j]

    weighted = empty(memory, (linear + n_pairs, size))
    for f in range(linear + n_pairs):
        total = 0.0
        for n in range(size):
            total += nodes.probability[n] * features[f, n]
        for n in range(size):
            features[f, n] -= total
            weighted[f, n] = nodes.probability[n] * features[f, n]
        if f < n_rows:
            out.row_mean[own[f]] = total
    if linear <= 2 * n_flat or len(out.row_cov):
        cov = inner(memory, features, weighted, np.True_)
        for k in range(n_rows if len(out.row_cov) else 0):
            for m in range(n_rows):
                out.row_cov[filled + k * n_rows + m] = cov[k, m]
        with_flat, with_pairs = inner(memory, cov[:linear], loading, np.False_), cov[linear:]
    else:  # many rows: their covariance matrix would be too large
        flat = affine(memory, zeros(memory, (n_flat,)), loading, features[:linear])
        with_flat = inner(memory, weighted[:linear], flat, np.False_)
        with_pairs = inner(memory, features[linear:], weighted, np.False_)

    for f in range(linear):
        target = out.row_slope[own[f]] if f < n_rows else out.effect_cov[f - n_rows, i]
        for j in range(n_flat):
            target[j] = with_flat[f, j]
        for j in range(n_pairs):
            target[n_flat + j] = with_pairs[j, f]
    for j in range(n_pairs):
        for m in range(j + 1):
            out.pair_cov[j, m] += score.weights[i] * with_pairs[j, linear + m]


@helper
def _curvatures(
    memory: Floats, rows: Rows, own: Ints, i: int, nodes: Nodes, score: Score, out: Moments
) -> None:
    """Subtract ``E[w A'' ∂η ∂η']``, where ``∂η`` is the row's loading and ``t ⊗ u``."""
    q, size = nodes.effects.shape
    n_flat, n_coordinates = score.row_loading.shape[1], rows.coordinates.shape[1]
    first_pair = len(score.pairs) - n_coordinates * q
    powers = empty(memory, (1 + q + q * (q + 1) // 2, size))  # 1, u, and the lower triangle of u u'
    for n in range(size):
        powers[0, n] = nodes.probability[n]
    for a in range(q):
        for n in range(size):
            powers[1 + a, n] = nodes.probability[n] * nodes.effects[a, n]
        for b in range(a + 1):
            for n in range(size):
                powers[1 + q + a * (a + 1) // 2 + b, n] = powers[1 + a, n] * nodes.effects[b, n]
    bend = inner(memory, nodes.second, powers, np.False_)

    for k in range(len(own)):
        row = own[k]
        if rows.weight[row] == 0:
            continue
        seen = row < rows.n_seen  # an unseen row's loading is that of its weight, not of η
        for j in range(n_flat if seen else 0):
            out.row_slope[row, j] -= bend[k, 0] * score.row_loading[row, j]
        for c in range(n_coordinates):
            coordinate = rows.coordinates[row, c]
            if coordinate == 0:
                continue
            for a in range(q):
                j = first_pair + c * q + a
                out.row_slope[row, n_flat + j] -= coordinate * bend[k, 1 + a]
                for b in range(q if seen else 0):
                    power = 1 + q + max(a, b) * (max(a, b) + 1) // 2 + min(a, b)
                    moment = bend[k, power] + bend[k, 0] * nodes.normal[a, b]
                    moment *= score.weights[i] * coordinate
                    for d in range(c + 1):
                        out.pair_cov[j, first_pair + d * q + b] -= moment * rows.coordinates[row, d]
