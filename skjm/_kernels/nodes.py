"""Adaptive Gauss-Hermite nodes for one subject, placed only where the rows look.

Row ``k`` has the predictor ``η = c + t'W u``. Its coordinates ``t`` are data; the loadings ``W``
hold the parameters. Directions of ``u`` outside the span of ``W`` stay exactly normal.
"""

import math
from typing import NamedTuple

import numpy as np

from skjm._kernels.families import EXPONENTIAL, LOGISTIC, LOGISTIC_WEIGHT, cumulant, exp, logistic
from skjm._kernels.hermite import Rule, choose_rule
from skjm._kernels.jit import helper
from skjm._kernels.linalg import affine, diagonalise, inverse_root, product, row_span
from skjm._kernels.scratch import empty, zeros
from skjm._typing import Floats, Ints


class Rows(NamedTuple):
    """The rows of many subjects; subject ``i`` has ``order[offsets[i]:offsets[i + 1]]``."""

    offsets: Ints
    order: Ints
    predictor: Floats
    coordinates: Floats
    family: Ints
    response: Floats
    weight: Floats
    n_seen: int  # later rows are to be predicted: they shape the nodes, but are not evidence


class Nodes(NamedTuple):
    """One subject's posterior on the nodes, which are the last axis of each array."""

    log_integral: float
    probability: Floats
    effects: Floats  # u
    normal: Floats  # the covariance of u that the nodes leave out
    first: Floats  # w A'(η) of each row
    second: Floats  # w A''(η)


@helper
def place_nodes(
    memory: Floats, rows: Rows, own: Ints, loadings: Floats, mean: Floats, root: Floats, rule: Rule
) -> Nodes:
    """Integrate the rows ``own`` against a normal ``u`` with the given mean and covariance root."""
    n_rows, q = len(own), len(mean)
    axes = product(memory, root, row_span(memory, product(memory, loadings, root)))
    reach, rank = product(memory, loadings, axes), axes.shape[1]
    centre, slopes = empty(memory, (n_rows,)), zeros(memory, (n_rows, rank))
    for k in range(n_rows):
        centre[k] = rows.predictor[own[k]]
    for c in range(len(loadings)):
        shift = 0.0
        for a in range(q):
            shift += loadings[c, a] * mean[a]
        for k in range(n_rows):
            coordinate = rows.coordinates[own[k], c]
            centre[k] += coordinate * shift
            for j in range(rank):
                slopes[k, j] += coordinate * reach[c, j]

    mode, basis, bend, volume = _find_mode(memory, rows, own, centre, slopes)
    chosen = _orient(memory, axes, basis, slopes, bend, rule)
    points, probability = _grid(memory, chosen, rule, mode, basis)
    effects, eta = affine(memory, mean, axes, points), affine(memory, centre, slopes, points)
    second = _weigh(memory, rows, own, eta, probability)

    peak, total = -np.inf, 0.0
    for n in range(len(probability)):
        peak = max(peak, probability[n])
    for n in range(len(probability)):
        total += probability[n] * 0.0  # keeps a NaN, which exp would not
        probability[n] = exp(probability[n] - peak)
        total += probability[n]
    for n in range(len(probability)):
        probability[n] /= total
    normal = _left_out(memory, root, axes, basis, chosen)
    return Nodes(peak + math.log(total * volume), probability, effects, normal, eta, second)


@helper
def _find_mode(
    memory: Floats, rows: Rows, own: Ints, centre: Floats, slopes: Floats
) -> tuple[Floats, Floats, Floats, float]:
    """Return the mode, a root of the inverse curvature, each row's curvature, and det(root)."""
    n_rows, rank = slopes.shape
    mode, step, gradient = zeros(memory, (rank,)), empty(memory, (rank,)), empty(memory, (rank,))
    curvature, basis, bend = (
        empty(memory, (rank, rank)),
        empty(memory, (rank, rank)),
        empty(memory, (n_rows,)),
    )
    volume = 1.0
    for _ in range(500):
        for i in range(rank):
            gradient[i], step[i] = -mode[i], 0.0
            for j in range(i + 1):
                curvature[i, j] = 1.0 if i == j else 0.0
        for k in range(n_rows):
            row, eta = own[k], centre[k]
            for j in range(rank):
                eta += slopes[k, j] * mode[j]
            _, first, second = cumulant(rows.family[row], eta)
            bend[k] = 0.0 if rows.family[row] == LOGISTIC_WEIGHT else rows.weight[row] * second
            if row < rows.n_seen:
                for i in range(rank):
                    gradient[i] += (rows.response[row] - rows.weight[row] * first) * slopes[k, i]
                    for j in range(i + 1):
                        curvature[i, j] += max(bend[k], 0.0) * slopes[k, i] * slopes[k, j]
        volume = inverse_root(curvature, basis)
        decrement = 0.0
        for j in range(rank):
            along = 0.0
            for i in range(j + 1):
                along += basis[i, j] * gradient[i]
            decrement += along * along
            for i in range(j + 1):
                step[i] += basis[i, j] * along
        largest = 0.0
        for k in range(n_rows):
            change = 0.0
            for j in range(rank):
                change += slopes[k, j] * step[j]
            if own[k] < rows.n_seen:
                largest = max(largest, abs(change))
        # This damping converges for any family whose third derivative is bounded by its second.
        length = math.log1p(largest) / largest if largest > 1 else 1.0
        for j in range(rank):
            mode[j] += length * step[j]
        if not decrement > 2e-3:
            break
    return mode, basis, bend, volume


@helper
def _orient(
    memory: Floats, axes: Floats, basis: Floats, slopes: Floats, bend: Floats, rule: Rule
) -> Ints:
    """Turn ``basis`` to the principal directions of the rows' curvature; pick a rule for each."""
    n_rows, rank = slopes.shape
    scaled, curvature = product(memory, slopes, basis), zeros(memory, (rank, rank))
    for k in range(n_rows):
        bend[k], square = abs(bend[k]), 0.0
        for i in range(rank):
            square += scaled[k, i] ** 2
        if square > 6:  # so steep a row can be negligible at the mode and a cliff close to it
            nearby = bend[k] * exp(3.5 * (math.sqrt(square) - 2.45))
            bend[k] = max(bend[k], min(nearby, 0.3 / square))
        for i in range(rank):
            for j in range(rank):
                curvature[i, j] += bend[k] * scaled[k, i] * scaled[k, j]
    diagonalise(curvature, basis)
    scaled, chosen = product(memory, slopes, basis), np.empty(rank, np.int64)
    for j in range(rank):
        fourth = 0.0
        for k in range(n_rows):
            fourth += bend[k] * scaled[k, j] ** 4
        variance = 0.0
        for a in range(len(axes)):
            along = 0.0
            for i in range(rank):
                along += axes[a, i] * basis[i, j]
            variance += along * along
        chosen[j] = choose_rule(rule.errors, curvature[j, j], fourth, variance)
    while True:  # too large a grid loses its flattest directions, and then some of its nodes
        size, finest, flattest = 1.0, 0, -1
        for j in range(rank):
            size *= rule.offsets[chosen[j] + 1] - rule.offsets[chosen[j]]
            finest = j if chosen[j] > chosen[finest] else finest
            if chosen[j] and (flattest < 0 or curvature[j, j] < curvature[flattest, flattest]):
                flattest = j
        if size <= rule.most_nodes:
            return chosen
        if chosen[finest] == 1 or curvature[flattest, flattest] < 1e-5:
            chosen[flattest] = 0
        else:
            chosen[finest] -= 1


@helper
def _grid(
    memory: Floats, chosen: Ints, rule: Rule, mode: Floats, basis: Floats
) -> tuple[Floats, Floats]:
    """Return the tensor grid around the mode, and log(weight × standard normal density)."""
    size = 1
    for j in range(len(mode)):
        size *= rule.offsets[chosen[j] + 1] - rule.offsets[chosen[j]]
    points, log_mass = empty(memory, (len(mode), size)), zeros(memory, (size,))
    for i in range(len(mode)):
        points[i, 0] = mode[i]
    done = 1
    for j in range(len(mode)):
        start = rule.offsets[chosen[j]]
        count = rule.offsets[chosen[j] + 1] - start
        for m in range(count - 1, -1, -1):
            for n in range(done):
                log_mass[m * done + n] = log_mass[n] + rule.log_weights[start + m]
                for i in range(len(mode)):
                    points[i, m * done + n] = points[i, n] + basis[i, j] * rule.nodes[start + m]
        done *= count
    for i in range(len(mode)):
        for n in range(size):
            log_mass[n] -= 0.5 * points[i, n] ** 2
    return points, log_mass


@helper
def _weigh(memory: Floats, rows: Rows, own: Ints, eta: Floats, log_mass: Floats) -> Floats:
    """Add the rows' log densities to ``log_mass``; turn ``eta`` into ``w A'``; return ``w A''``."""
    second = empty(memory, eta.shape)
    flat_eta, flat_second = eta.ravel(), second.ravel()
    for n in range(len(flat_eta)):  # one long loop vectorises best
        flat_second[n] = exp(flat_eta[n])
    for k in range(len(own)):
        family, response, weight = rows.family[own[k]], rows.response[own[k]], rows.weight[own[k]]
        seen = 1.0 if own[k] < rows.n_seen else 0.0
        if family == EXPONENTIAL:
            for n in range(len(log_mass)):
                rate = weight * second[k, n]
                log_mass[n] += response * eta[k, n] - seen * rate
                eta[k, n] = second[k, n] = rate
        else:
            for n in range(len(log_mass)):
                log_mass[n] += response * eta[k, n]
            if family == LOGISTIC:  # a loop of its own, so that it vectorises
                for n in range(len(log_mass)):
                    value, slope, bend = logistic(eta[k, n])
                    log_mass[n] -= seen * weight * value
                    eta[k, n], second[k, n] = weight * slope, weight * bend
                continue
            for n in range(len(log_mass)):
                value, slope, bend = cumulant(family, eta[k, n])
                log_mass[n] -= seen * weight * value
                eta[k, n], second[k, n] = weight * slope, weight * bend
    return second


@helper
def _left_out(memory: Floats, root: Floats, axes: Floats, basis: Floats, chosen: Ints) -> Floats:
    """Return the covariance of ``u`` outside the span and along one-node directions."""
    q, directions = len(root), product(memory, axes, basis)
    normal = empty(memory, (q, q))
    for a in range(q):
        for b in range(q):
            total = 0.0
            for c in range(q):
                total += root[a, c] * root[b, c]
            for j in range(len(chosen)):
                total -= axes[a, j] * axes[b, j]
                if chosen[j] == 0:
                    total += directions[a, j] * directions[b, j]
            normal[a, b] = total
    return normal
