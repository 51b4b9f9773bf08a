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
from skjm._kernels.lanes import WIDTH, packed, repeated
from skjm._kernels.linalg import add_product, affine, dot, inner, weighted_dot
from skjm._kernels.nodes import Nodes, OwnRows, Rows, own_rows, place_nodes
from skjm._kernels.scratch import borrow, empty, release, zeros
from skjm._typing import Floats, Ints


class Score(NamedTuple):
    """How the score is built from the rows and the random effects. Flat axes are padded."""

    n_flat: int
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
    hessian: Floats  # (local, local, padded): Cov(score) − E[Σ w A'' ∂η ∂η'], summed; lower half
    row_slope: Floats  # the derivative of E[r], (rows, local) as `in_groups`; empty unless wanted
    row_cov: Floats  # each subject's Cov(r, r), flat; wanted along with the last


@kernel
def integrate(
    rows: Rows,
    loadings: Floats,
    mean: Floats,
    root: Floats,
    rule: Rule,
    score: Score,
    out: Moments,
    memory: Ints,
) -> Floats:
    """Return each subject's log integral over the rows, and fill in the moments."""
    rows, loadings, mean, root, rule, score, out, memory = borrow(
        (rows, loadings, mean, root, rule, score, out, memory)
    )
    log_integral, filled = np.empty(len(mean)), np.int64(0)  # a literal compiles twice
    release(memory)
    for i in range(len(mean)):
        own = own_rows(memory, rows, i)
        nodes = place_nodes(memory, own, loadings, mean[i], root[i], rule)
        log_integral[i] = nodes.log_integral
        features = _features(memory, own, i, nodes, score, out)
        loading = gather_loading(memory, own.rows, i, score)
        with_flat, with_pairs = _covariances(memory, own, nodes, features, loading, out, filled)
        _subtract_curvatures(memory, own, nodes, loading, with_flat, with_pairs)
        _store(own, i, loading, with_flat, with_pairs, score, out)
        filled += len(own.rows) ** 2
        release(memory)
    return log_integral


@helper
def _features(
    memory: Ints, own: OwnRows, i: int, nodes: Nodes, score: Score, out: Moments
) -> Floats:
    """Return ``r``, ``u`` and the pairs at the nodes, and store the moments of ``(1, u, g)``."""
    (q, size), n_rows, known = nodes.effects.shape, len(own.rows), out.second.shape[1]
    result, entries = (
        empty(memory, (n_rows + q + len(score.pairs), size)),
        empty(memory, (known + q, size)),
    )
    features, x, effects = packed(result), packed(entries), packed(nodes.effects)
    for v in range(x.shape[1]):
        x[0, v] = repeated(1.0)
        for k in range(n_rows):
            features[k, v] = own.response[k] - packed(nodes.first)[k, v]
        for c in range(len(own.coordinates)):
            g = repeated(0.0)
            for k in range(n_rows):
                g += own.seen[k] * own.coordinates[c, k] * features[k, v]
            x[1 + q + c, v] = g
        for a in range(q):
            x[1 + a, v] = features[n_rows + a, v] = effects[a, v]
            psi = repeated(score.pull[i, a])
            for b in range(q):
                psi -= score.stiffness[i, a, b] * effects[b, v]
            x[known + a, v] = psi
        for j in range(len(score.pairs)):
            features[n_rows + q + j, v] = x[score.pairs[j, 0], v] * x[score.pairs[j, 1], v]
    for a in range(known):
        for b in range(a + 1):
            moment = weighted_dot(nodes.probability, entries[a], entries[b])
            out.second[i, a, b] = out.second[i, b, a] = moment
    for a in range(q):
        for b in range(q):
            out.normal[i, a, b] = nodes.normal[a, b]
    return result


@helper
def gather_loading(memory: Ints, rows: Ints, i: int, score: Score) -> Floats:
    """Return how a subject's flat score moves with the ``r`` of some rows, and then with ``u``."""
    by_row, by_effect = packed(score.row_loading), packed(score.effect_loading)
    loading = empty(memory, (len(rows) + len(by_effect), score.row_loading.shape[1]))
    for v in range(by_row.shape[1]):
        for k in range(len(rows)):
            packed(loading)[k, v] = by_row[rows[k], v]
        for a in range(len(by_effect)):
            packed(loading)[len(rows) + a, v] = by_effect[a, i, v]
    return loading


@helper
def add_flat_columns(
    hessian: Floats, n_flat: int, weight: float, loading: Floats, flat: Floats, pairs: Floats
) -> None:
    """Add to the flat columns, given what `gather_loading`'s terms share with the two parts."""
    add_product(hessian[:n_flat], weight, loading.T, flat, np.int64(0))
    add_product(hessian[n_flat:], weight, pairs, loading, n_flat)


@helper
def _covariances(
    memory: Ints,
    own: OwnRows,
    nodes: Nodes,
    features: Floats,
    loading: Floats,
    out: Moments,
    filled: np.int64,
) -> tuple[Floats, Floats]:
    """Return ``Cov((r, u), flat score)``, and the lower part of ``Cov(pairs, features)``."""
    n_rows, linear, size = len(own.rows), len(loading), features.shape[1]
    weighted = empty(memory, features.shape)
    for f in range(len(features)):
        mean = dot(nodes.probability, features[f])
        for v in range(size // WIDTH):
            packed(features)[f, v] -= mean
            packed(weighted)[f, v] = packed(nodes.probability)[v] * packed(features)[f, v]
        if f < n_rows:
            out.row_mean[own.rows[f]] = mean
    with_pairs, origin = (
        inner(memory, features[linear:], weighted, linear),
        zeros(memory, (max(linear, size),)),
    )
    if linear > size and not len(out.row_cov):  # the rows' covariance would be the longer way
        flat = affine(memory, origin[:size], features.T, loading)
        return affine(memory, origin[:linear], weighted, flat), with_pairs
    cov = inner(memory, features[:linear], weighted[:linear], np.int64(0))
    for k in range(linear):
        for m in range(k):
            cov[m, k] = cov[k, m]
    for k in range(n_rows if len(out.row_cov) else 0):
        for m in range(n_rows):
            out.row_cov[filled + k * n_rows + m] = cov[k, m]
    return affine(memory, origin[:linear], cov, loading), with_pairs


@helper
def _subtract_curvatures(
    memory: Ints, own: OwnRows, nodes: Nodes, loading: Floats, with_flat: Floats, with_pairs: Floats
) -> None:
    """Subtract ``E[w A'' ∂η ∂η']``, where ``∂η`` is the row's loading and ``t ⊗ u``."""
    (q, size), n_coordinates = nodes.effects.shape, len(own.coordinates)
    first_pair = len(with_pairs) - n_coordinates * q
    powers = empty(memory, (1 + q + q * (q + 1) // 2, size))  # 1, u, and the lower triangle of u u'
    x, effects = packed(powers), packed(nodes.effects)
    for v in range(x.shape[1]):
        x[0, v], p = packed(nodes.probability)[v], 1 + q
        for a in range(q):
            x[1 + a, v] = x[0, v] * effects[a, v]
            for b in range(a + 1):
                x[p, v], p = x[1 + a, v] * effects[b, v] + x[0, v] * nodes.normal[a, b], p + 1
    bend = inner(memory, powers, nodes.second, len(own.rows))

    for k in range(len(own.rows)):  # an unseen row's loading is that of its weight, not of η
        for v in range(loading.shape[1] // WIDTH):
            packed(with_flat)[k, v] -= own.seen[k] * bend[0, k] * packed(loading)[k, v]
    both, coordinates = empty(memory, own.seen.shape), packed(own.coordinates)
    for c in range(n_coordinates):
        pair = first_pair + c * q
        for a in range(q):
            for v in range(coordinates.shape[1]):
                packed(with_pairs)[pair + a, v] -= coordinates[c, v] * packed(bend)[1 + a, v]
        for d in range(c + 1):
            for v in range(coordinates.shape[1]):
                packed(both)[v] = coordinates[c, v] * coordinates[d, v] * packed(own.seen)[v]
            other, p = len(loading) + first_pair + d * q, 1 + q
            for a in range(q):
                for b in range(a + 1):
                    moment, p = dot(both, bend[p]), p + 1
                    with_pairs[pair + a, other + b] -= moment
                    with_pairs[pair + b, other + a] -= moment if b < a else 0.0


@helper
def _store(
    own: OwnRows,
    i: int,
    loading: Floats,
    with_flat: Floats,
    with_pairs: Floats,
    score: Score,
    out: Moments,
) -> None:
    """Add a subject to the Hessian, and keep its rows' derivatives if they are wanted."""
    n_flat, weight = score.n_flat, score.weights[i]
    add_flat_columns(out.hessian, n_flat, weight, loading, with_flat, with_pairs)
    for j in range(len(with_pairs)):
        for m in range(j + 1):
            out.hessian[n_flat + j, n_flat + m] += weight * with_pairs[j, len(loading) + m]
    for k in range(len(own.rows) if len(out.row_cov) else 0):
        for v in range(with_flat.shape[1] // WIDTH):
            packed(out.row_slope)[v, own.rows[k], 0] = packed(with_flat)[k, v]
        for j in range(n_flat, n_flat + len(with_pairs)):
            out.row_slope[j // WIDTH, own.rows[k], j % WIDTH] = with_pairs[j - n_flat, k]
