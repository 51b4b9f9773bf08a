"""Posterior expectations for prediction: random effects, row means and flows between states."""

from typing import NamedTuple

from skjm._kernels.families import exp
from skjm._kernels.hermite import Rule
from skjm._kernels.jit import helper, kernel
from skjm._kernels.nodes import Nodes, Rows, place_nodes
from skjm._kernels.scratch import borrow, empty, release, zeros
from skjm._typing import Floats, Ints


class Future(NamedTuple):
    """The states that subjects can pass through, over consecutive cells of time.

    State 0 is the present, and edges are sorted by their source, which precedes their target.
    """

    n_cells: int
    cell: Ints  # of each future row: its transition × n_cells + its cell
    source: Ints
    target: Ints
    transition: Ints
    restarts: Ints  # 1 for an edge whose event starts the reset clock
    clock: Ints  # of each transition: its index in `baselines`, or −1 if its rows are complete
    baselines: Floats  # (clocks, subjects, cell of the restart, cell): mean baseline hazard


class Expectations(NamedTuple):
    """Outputs, by subject."""

    mean: Floats  # of u
    cov: Floats
    pick: Floats  # the node that `uniform` selects
    normal: Floats  # the covariance of u around any node
    row_mean: Floats  # (rows,): E[w A'(η)]
    stay: Floats  # (subjects, cells): the probability of state 0 at the end of each cell
    flow: Floats  # (subjects, cells, edges): the probability of having taken each edge


@kernel
def expect(
    rows: Rows,
    loadings: Floats,
    mean: Floats,
    root: Floats,
    rule: Rule,
    future: Future,
    uniform: Floats,
    out: Expectations,
    memory: Floats,
) -> None:
    """Fill in each subject's expectations, given the rows seen."""
    rows, loadings, mean, root, rule, future, out, memory = borrow(
        (rows, loadings, mean, root, rule, future, out, memory)
    )
    q = mean.shape[1]
    for i in range(len(mean)):
        release(memory)
        own = rows.order[rows.offsets[i] : rows.offsets[i + 1]]
        nodes = place_nodes(memory, rows, own, loadings, mean[i], root[i], rule)
        probability, effects = nodes.probability, nodes.effects
        picked, left = 0, uniform[i] - probability[0]
        while left > 0 and picked < len(probability) - 1:
            picked += 1
            left -= probability[picked]
        for a in range(q):
            out.mean[i, a], out.pick[i, a] = _average(probability, effects, a), effects[a, picked]
            for b in range(a + 1):
                total = nodes.normal[a, b] - out.mean[i, a] * out.mean[i, b]
                for n in range(len(probability)):
                    total += probability[n] * effects[a, n] * effects[b, n]
                out.cov[i, a, b] = out.cov[i, b, a] = total
                out.normal[i, a, b] = out.normal[i, b, a] = nodes.normal[a, b]
        for k in range(len(own)):
            out.row_mean[own[k]] = _average(probability, nodes.first, k)
        if future.n_cells:
            _propagate(memory, rows.n_seen, own, i, nodes, future, out)


@helper
def _average(probability: Floats, values: Floats, k: int) -> float:
    total = 0.0
    for n in range(len(probability)):
        total += probability[n] * values[k, n]
    return total


@helper
def _propagate(
    memory: Floats, n_seen: int, own: Ints, i: int, nodes: Nodes, future: Future, out: Expectations
) -> None:
    """Move probability along the edges, cell by cell, at every node.

    Within a cell the hazards keep their proportions and arrivals are uniform. That is exact for
    staying, of second order otherwise, and conserves probability however large the hazards are.
    """
    size, n_cells, n_edges = len(nodes.probability), future.n_cells, len(future.source)
    hazards = zeros(memory, (len(future.clock) * n_cells, size))
    for k in range(len(own)):
        if own[k] >= n_seen:
            cell = future.cell[own[k] - n_seen]
            for n in range(size):
                hazards[cell, n] += nodes.first[k, n]
    # Once the reset clock runs, mass is kept apart by the cell in which it started.
    n_states, n_starts = future.target.max() + 1, n_cells if len(future.baselines) else 1
    mass, arriving = (
        zeros(memory, (n_states, n_starts, size)),
        zeros(memory, (n_states, n_starts, size)),
    )
    total, leaving, scale = (
        empty(memory, (size,)),
        empty(memory, (size,)),
        empty(memory, (n_edges,)),
    )
    for n in range(size):
        mass[0, 0, n] = nodes.probability[n]
    for m in range(n_cells):
        for e in range(n_edges):
            out.flow[i, m, e] = out.flow[i, m - 1, e] if m else 0.0
        first = 0
        while first < n_edges:
            state, stop = future.source[first], first
            while stop < n_edges and future.source[stop] == state:
                stop += 1
            for j in range(min(m + 1, n_starts) if state else 1):
                for n in range(size):
                    total[n] = 1e-290
                for e in range(first, stop):
                    clock, row = (
                        future.clock[future.transition[e]],
                        future.transition[e] * n_cells + m,
                    )
                    scale[e] = future.baselines[clock, i, j, m] if clock >= 0 else 1.0
                    for n in range(size):
                        total[n] += scale[e] * hazards[row, n]
                for n in range(size):
                    stays = exp(-total[n])
                    lasts = (1 - stays) / total[n] if total[n] > 1e-5 else 1 - total[n] / 2
                    here, new = mass[state, j, n], arriving[state, j, n]
                    leaving[n] = here * lasts + new * (1 - lasts) / total[n]
                    mass[state, j, n], arriving[state, j, n] = here * stays + new * lasts, 0.0
                for e in range(first, stop):
                    row, target = future.transition[e] * n_cells + m, future.target[e]
                    start, moved = m if future.restarts[e] else j, 0.0
                    for n in range(size):
                        flow = leaving[n] * scale[e] * hazards[row, n]
                        arriving[target, start, n] += flow
                        moved += flow
                    out.flow[i, m, e] += moved
            first = stop
        out.stay[i, m] = mass[0, 0].sum()
