"""The exact part: Gaussian markers and the normal posterior of the random effects.

Random effects are ``b = L u`` with standard normal ``u``, so their covariance is never inverted.
With ``Λ = Z'Z / σ²`` and ``z = Z'(y − Xβ) / σ²``, the markers' gradient in ``b`` is
``ψ = z − Λ L u``.
"""

import math

import numpy as np

from skjm._kernels.jit import helper, kernel
from skjm._kernels.linalg import affine, inverse_root
from skjm._kernels.moments import Moments, Score, add_flat_columns, gather_loading
from skjm._kernels.scratch import borrow, empty, indices, release, zeros
from skjm._typing import Floats, Ints


@kernel
def condition(
    pull: Floats, stiffness: Floats, factor: Floats
) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """Integrate ``exp(z'b − b'Λb / 2)`` over ``u``, given ``pull = z`` and ``stiffness = ΛL``.

    Returns, for each subject, the log of the integral; the posterior mean of ``u``; a root of its
    covariance; that covariance; and the outer product of ``(1, mean)``.
    """
    n, q = pull.shape
    log_integral, mean = np.empty(n), np.empty((n, q))
    root, cov, outer = np.empty((n, q, q)), np.empty((n, q, q)), np.empty((n, q + 1, q + 1))
    precision, local, target = np.empty((q, q)), np.empty((q, q)), np.empty(q)
    for i in range(n):
        for a in range(q):
            target[a] = 0.0
            for c in range(a, q):
                target[a] += factor[c, a] * pull[i, c]
            for b in range(a + 1):
                total = 1.0 if a == b else 0.0
                for c in range(a, q):
                    total += factor[c, a] * stiffness[i, c, b]
                precision[a, b] = total
        log_integral[i] = math.log(inverse_root(precision, local))
        outer[i, 0, 0] = 1.0
        for a in range(q):
            centre = 0.0
            for b in range(q):
                total = 0.0
                for c in range(max(a, b), q):
                    total += local[a, c] * local[b, c]
                cov[i, a, b], root[i, a, b] = total, local[a, b]
                centre += total * target[b]
            mean[i, a] = outer[i, 0, a + 1] = outer[i, a + 1, 0] = centre
            log_integral[i] += 0.5 * centre * target[a]
            for b in range(a + 1):
                outer[i, a + 1, b + 1] = outer[i, b + 1, a + 1] = centre * mean[i, b]
    return log_integral, mean, root, cov, outer


@kernel
def add_normal_part(score: Score, moments: Moments, memory: Ints) -> Floats:
    """Add to the score's covariance what the exactly normal directions contribute.

    The score is linear in ``u`` and in the pairs, and Isserlis's theorem gives the covariance of
    two pairs. Returns each subject's mean of the pairs.
    """
    score, moments, memory = borrow((score, moments, memory))
    (n, q), n_flat, pairs, hessian = score.pull.shape, score.n_flat, score.pairs, moments.hessian
    pair_mean = np.empty((n, len(pairs)))
    release(memory)
    for i in range(n):
        (nodes, rest), weight = _second_moments(memory, i, score, moments), score.weights[i]
        with_effects = empty(memory, (len(pairs), q))
        for j in range(len(pairs)):
            a, b = pairs[j, 0], pairs[j, 1]
            pair_mean[i, j] = nodes[a, b] + rest[a, b]
            for k in range(j + 1):
                c, d = pairs[k, 0], pairs[k, 1]
                hessian[n_flat + j, n_flat + k] += weight * (
                    rest[a, c] * (nodes[b, d] + rest[b, d])
                    + nodes[a, c] * rest[b, d]
                    + rest[a, d] * (nodes[b, c] + rest[b, c])
                    + nodes[a, d] * rest[b, c]
                )
            for e in range(q):
                with_effects[j, e] = rest[1 + e, a] * nodes[0, b] + rest[1 + e, b] * nodes[0, a]
        loading = gather_loading(memory, indices(memory, np.int64(0)), i, score)
        with_flat = affine(memory, zeros(memory, (q,)), moments.normal[i], loading)
        add_flat_columns(hessian, n_flat, weight, loading, with_flat, with_effects)
        release(memory)
    return pair_mean


@helper
def _second_moments(memory: Ints, i: int, score: Score, moments: Moments) -> tuple[Floats, Floats]:
    """Return the second moments of ``x = (1, u, g, ψ)`` over the nodes, and what they leave out."""
    q, known = score.pull.shape[1], moments.second.shape[1]
    nodes, rest = empty(memory, (known + q, known + q)), zeros(memory, (known + q, known + q))
    for a in range(known):
        for b in range(known):
            nodes[a, b] = moments.second[i, a, b]
    for a in range(q):
        for b in range(q):
            rest[1 + a, 1 + b] = moments.normal[i, a, b]
    for a in range(q):
        for b in range(known + a + 1):
            over_nodes, over_rest = score.pull[i, a] * nodes[b, 0], 0.0
            for c in range(q):
                over_nodes -= score.stiffness[i, a, c] * nodes[b, 1 + c]
                over_rest -= score.stiffness[i, a, c] * rest[b, 1 + c]
            nodes[known + a, b] = nodes[b, known + a] = over_nodes
            rest[known + a, b] = rest[b, known + a] = over_rest
    return nodes, rest
