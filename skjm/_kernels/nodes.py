"""Adaptive Gauss-Hermite nodes for one subject, placed only where the rows look.

Row ``k`` has the predictor ``η = c + t'W u``. Its coordinates ``t`` are data; the loadings ``W``
hold the parameters. Directions of ``u`` outside the span of ``W`` stay exactly normal.
"""

import math
from typing import NamedTuple

import numpy as np

from skjm._kernels.families import LOGISTIC_WEIGHT, cumulant, exp
from skjm._kernels.hermite import Rule, choose_rule
from skjm._kernels.jit import helper
from skjm._kernels.lanes import largest, packed, repeated, total, where
from skjm._kernels.linalg import (
    affine,
    diagonalise,
    dot,
    inverse_root,
    product,
    row_span,
    weighted_dot,
)
from skjm._kernels.scratch import empty, indices, padded, zeros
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


class OwnRows(NamedTuple):
    """One subject's rows, along a last axis that is padded with zeros."""

    rows: Ints  # their positions in the `Rows`; not padded
    predictor: Floats
    coordinates: Floats
    family: Floats
    response: Floats
    weight: Floats
    seen: Floats
    families: int  # a bit for each that occurs


class Nodes(NamedTuple):
    """One subject's posterior on the nodes. They are the last axis, padded with improbable ones."""

    log_integral: float
    probability: Floats
    effects: Floats  # u
    normal: Floats  # the covariance of u that the nodes leave out
    first: Floats  # w A'(η) of each row
    second: Floats  # w A''(η)


@helper
def own_rows(memory: Ints, rows: Rows, subject: int) -> OwnRows:
    """Gather a subject's rows."""
    index, families = rows.order[rows.offsets[subject] : rows.offsets[subject + 1]], 0
    table = zeros(memory, (5 + rows.coordinates.shape[1], padded(len(index))))
    for k in range(len(index)):
        row = index[k]
        families |= 1 << rows.family[row]
        table[0, k], table[1, k] = rows.predictor[row], rows.family[row]
        table[2, k], table[3, k] = rows.response[row], rows.weight[row]
        table[4, k] = row < rows.n_seen
        for c in range(rows.coordinates.shape[1]):
            table[5 + c, k] = rows.coordinates[row, c]
    return OwnRows(index, table[0], table[5:], table[1], table[2], table[3], table[4], families)


@helper
def place_nodes(
    memory: Ints, own: OwnRows, loadings: Floats, mean: Floats, root: Floats, rule: Rule
) -> Nodes:
    """Integrate some rows against a normal ``u`` with the given mean and covariance root."""
    axes = product(memory, row_span(product(memory, loadings, root)), root.T)  # a row for each
    reach, origin = product(memory, axes, loadings.T), zeros(memory, (len(axes),))
    slopes = affine(memory, origin, reach, own.coordinates)
    centre, coordinates = packed(own.predictor), packed(own.coordinates)
    for c in range(len(loadings)):
        shift = 0.0
        for a in range(len(mean)):
            shift += loadings[c, a] * mean[a]
        for v in range(len(centre)):
            centre[v] += shift * coordinates[c, v]

    mode, basis, bend, volume = _find_mode(memory, own, slopes)
    curvature = _orient(memory, basis, affine(memory, origin, basis.T, slopes), bend)
    scaled, directions = affine(memory, origin, basis.T, slopes), product(memory, basis.T, axes)
    chosen = _choose_rules(memory, curvature, scaled, bend, directions, rule)
    standard, mass = _grid(memory, chosen, rule)
    points = affine(memory, mode, basis, standard)
    eta = affine(memory, own.predictor[: len(own.rows)], slopes.T, points)
    second = _weigh(memory, own, points, eta, mass)
    log_integral = _normalise(mass, volume)
    effects = affine(memory, mean, axes.T, points)
    normal = _left_out(memory, root, axes, directions, chosen)
    return Nodes(log_integral, mass, effects, normal, eta, second)


@helper
def _find_mode(memory: Ints, own: OwnRows, slopes: Floats) -> tuple[Floats, Floats, Floats, float]:
    """Return the mode, a root of the inverse curvature, each row's curvature, and det(root)."""
    rank, along_rows = len(slopes), packed(slopes)
    mode, step, gradient = zeros(memory, (rank,)), empty(memory, (rank,)), empty(memory, (rank,))
    curvature, basis = empty(memory, (rank, rank)), empty(memory, (rank, rank))
    work, volume = empty(memory, (3, slopes.shape[1])), 1.0
    for _ in range(500):
        _derivatives(own, slopes, mode, work)
        for i in range(rank):
            gradient[i], step[i] = dot(work[0], slopes[i]) - mode[i], 0.0
            for j in range(i + 1):
                curvature[i, j] = weighted_dot(work[1], slopes[i], slopes[j]) + (i == j)
        volume = inverse_root(curvature, basis)
        decrement = 0.0
        for j in range(rank):
            along = 0.0
            for i in range(j + 1):
                along += basis[i, j] * gradient[i]
            decrement += along * along
            for i in range(j + 1):
                step[i] += basis[i, j] * along
        changes = repeated(0.0)
        for v in range(along_rows.shape[1]):
            change = repeated(0.0)
            for j in range(rank):
                change += along_rows[j, v] * step[j]
            changes = max(changes, abs(change * packed(own.seen)[v]))
        # This damping converges for any family whose third derivative is bounded by its second.
        most = largest(changes)
        length = math.log1p(most) / most if most > 1 else 1.0
        for j in range(rank):
            mode[j] += length * step[j]
        if not decrement > 2e-3:
            break
    return mode, basis, work[2], volume


@helper
def _derivatives(own: OwnRows, slopes: Floats, point: Floats, out: Floats) -> None:
    """Write the seen rows' slopes and curvatures in ``η`` at a point, and every row's curvature."""
    target = packed(out)
    for v in range(target.shape[1]):
        eta, first, second = packed(own.predictor)[v], repeated(0.0), repeated(0.0)
        for j in range(len(point)):
            eta += packed(slopes)[j, v] * point[j]
        for family in range(LOGISTIC_WEIGHT):
            if own.families >> family & 1:
                (_, slope, bend), these = cumulant(family, eta), packed(own.family)[v] == family
                first, second = where(these, slope, first), where(these, bend, second)
        weight, seen = packed(own.weight)[v], packed(own.seen)[v]
        target[0, v] = where(seen, packed(own.response)[v] - weight * first, 0.0)
        target[1, v] = where(seen, max(weight * second, 0.0), 0.0)
        target[2, v] = abs(weight * second)


@helper
def _orient(memory: Ints, basis: Floats, scaled: Floats, bend: Floats) -> Floats:
    """Turn ``basis`` to the principal directions of the rows' curvature, and return that."""
    rank, bends = len(scaled), packed(bend)
    for v in range(len(bends)):
        square = repeated(0.0)
        for i in range(rank):
            square += packed(scaled)[i, v] * packed(scaled)[i, v]
        if largest(square) > 6:  # so steep a row can be negligible at the mode and a cliff near it
            nearby = min(bends[v] * exp(3.5 * (math.sqrt(square) - 2.45)), 0.3 / square)
            bends[v] = where(square > 6, max(bends[v], nearby), bends[v])
    curvature = empty(memory, (rank, rank))
    for i in range(rank):
        for j in range(i + 1):
            curvature[i, j] = curvature[j, i] = weighted_dot(bend, scaled[i], scaled[j])
    diagonalise(curvature, basis)
    return curvature


@helper
def _choose_rules(
    memory: Ints, curvature: Floats, scaled: Floats, bend: Floats, directions: Floats, rule: Rule
) -> Ints:
    """Pick a rule for each direction, along which the rows have the ``scaled`` slopes."""
    rank, chosen = len(scaled), indices(memory, len(scaled))
    for j in range(rank):
        fourth, variance = repeated(0.0), 0.0
        for v in range(len(packed(bend))):
            square = packed(scaled)[j, v] * packed(scaled)[j, v]
            fourth += packed(bend)[v] * square * square
        for a in range(directions.shape[1]):
            variance += directions[j, a] ** 2
        chosen[j] = choose_rule(rule.errors, curvature[j, j], total(fourth), variance)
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
def _grid(memory: Ints, chosen: Ints, rule: Rule) -> tuple[Floats, Floats]:
    """Return the tensor grid of some rules, and its log weights."""
    size = 1
    for j in range(len(chosen)):
        size *= rule.offsets[chosen[j] + 1] - rule.offsets[chosen[j]]
    table, repeats = zeros(memory, (len(chosen) + 1, padded(size))), 1
    for j in range(len(chosen)):
        start, stop = rule.offsets[chosen[j]], rule.offsets[chosen[j] + 1]
        node, left = start, repeats
        for n in range(size):
            table[0, n] += rule.log_weights[node]
            table[1 + j, n], left = rule.nodes[node], left - 1
            if not left:
                node, left = node + 1 if node + 1 < stop else start, repeats
        repeats *= stop - start
    for n in range(size, table.shape[1]):
        table[0, n] = -np.inf
    return table[1:], table[0]


@helper
def _weigh(memory: Ints, own: OwnRows, points: Floats, eta: Floats, mass: Floats) -> Floats:
    """Add all log densities to ``mass``; turn ``eta`` into ``w A'``; return ``w A''``."""
    second = empty(memory, eta.shape)
    log_mass, firsts, seconds = packed(mass), packed(eta), packed(second)
    for j in range(len(points)):
        for v in range(len(log_mass)):
            log_mass[v] -= 0.5 * packed(points)[j, v] * packed(points)[j, v]
    for k in range(len(eta)):
        family, response, weight = int(own.family[k]), own.response[k], own.weight[k]
        for v in range(len(log_mass)):
            value, slope, bend = cumulant(family, firsts[k, v])
            log_mass[v] += response * firsts[k, v] - own.seen[k] * weight * value
            firsts[k, v], seconds[k, v] = weight * slope, weight * bend
    return second


@helper
def _normalise(mass: Floats, volume: float) -> float:
    """Turn log masses into probabilities, and return the log of their sum times ``volume``."""
    masses, peaks, sums = packed(mass), repeated(-np.inf), repeated(0.0)
    for v in range(len(masses)):
        peaks = max(peaks, masses[v])
    peak = largest(peaks)
    for v in range(len(masses)):
        masses[v] = exp(masses[v] - peak)
        sums += masses[v]
    whole = total(sums)
    for v in range(len(masses)):
        masses[v] *= 1 / whole
    return float(peak + math.log(whole * volume))


@helper
def _left_out(memory: Ints, root: Floats, axes: Floats, directions: Floats, chosen: Ints) -> Floats:
    """Return the covariance of ``u`` outside the span and along one-node directions."""
    normal = product(memory, root, root.T)
    for j in range(len(chosen)):
        for a in range(len(root)):
            for b in range(len(root)):
                kept = directions[j, a] * directions[j, b] if chosen[j] == 0 else 0.0
                normal[a, b] += kept - axes[j, a] * axes[j, b]
    return normal
