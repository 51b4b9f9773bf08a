"""Posterior expectations for prediction: random effects, row means and flows between states."""

from typing import NamedTuple

from skjm._kernels.families import exp
from skjm._kernels.hermite import Rule
from skjm._kernels.jit import helper, kernel
from skjm._kernels.lanes import WIDTH, packed, repeated, total, where
from skjm._kernels.linalg import dot, weighted_dot
from skjm._kernels.nodes import Nodes, Rows, own_rows, place_nodes
from skjm._kernels.scratch import borrow, empty, release, zeros
from skjm._typing import Floats, Ints


class Future(NamedTuple):
    """The states that subjects can pass through, over consecutive cells of time.

    State 0 is the present, and edges are sorted by their source, which precedes their target.
    """

    n_cells: int
    cell: Ints  # of each future row
    owner: Ints  # its transition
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
    memory: Ints,
) -> None:
    """Fill in each subject's expectations, given the rows seen. Flows start at 0, and stay at 1."""
    rows, loadings, mean, root, rule, future, out, memory = borrow(
        (rows, loadings, mean, root, rule, future, out, memory)
    )
    release(memory)
    for i in range(len(mean)):
        own = own_rows(memory, rows, i)
        nodes = place_nodes(memory, own, loadings, mean[i], root[i], rule)
        probability, effects = nodes.probability, nodes.effects
        picked, left = 0, uniform[i] - probability[0]
        while left > 0 and picked < len(probability) - 1:
            picked += 1
            left -= probability[picked]
        for a in range(len(effects)):
            out.mean[i, a], out.pick[i, a] = dot(probability, effects[a]), effects[a, picked]
            for b in range(a + 1):
                moment = weighted_dot(probability, effects[a], effects[b]) + nodes.normal[a, b]
                out.cov[i, a, b] = out.cov[i, b, a] = moment - out.mean[i, a] * out.mean[i, b]
                out.normal[i, a, b] = out.normal[i, b, a] = nodes.normal[a, b]
        for k in range(len(own.rows)):
            out.row_mean[own.rows[k]] = dot(probability, nodes.first[k])
        if future.n_cells:
            _propagate(memory, rows.n_seen, own.rows, i, nodes, future, out)
        release(memory)


@helper
def _propagate(
    memory: Ints, n_seen: int, own: Ints, i: int, nodes: Nodes, future: Future, out: Expectations
) -> None:
    """Move probability along the edges, cell by cell, at every node.

    Within a cell the hazards keep their proportions and arrivals are uniform. That is exact for
    staying, of second order otherwise, and conserves probability however large the hazards are.
    """
    size, n_cells, n_edges = len(nodes.probability), future.n_cells, len(future.source)
    first_cell = n_cells  # those before it lie before the landmark, and have no rows
    for k in range(len(own)):
        if own[k] >= n_seen:
            first_cell = min(first_cell, future.cell[own[k] - n_seen])
    hazards = packed(zeros(memory, (n_cells - first_cell, len(future.clock), size)))
    blocks = range(size // WIDTH)
    for k in range(len(own)):
        if own[k] >= n_seen:
            cell, transition = future.cell[own[k] - n_seen], future.owner[own[k] - n_seen]
            for v in blocks:
                hazards[cell - first_cell, transition, v] += packed(nodes.first)[k, v]
    # Once the reset clock runs, mass is kept apart by the cell in which it started.
    shape = future.target.max() + 1, n_cells if len(future.baselines) else 1, size
    mass, arriving = packed(zeros(memory, shape)), packed(zeros(memory, shape))
    leaving, scale = packed(empty(memory, (size,))), empty(memory, (n_edges,))
    for v in blocks:
        mass[0, 0, v] = packed(nodes.probability)[v]
    for m in range(first_cell, n_cells):
        now = hazards[m - first_cell]
        for e in range(n_edges):
            out.flow[i, m, e] = out.flow[i, m - 1, e] if m else 0.0
        first = 0
        while first < n_edges:
            state, stop = future.source[first], first
            while stop < n_edges and future.source[stop] == state:
                stop += 1
            for j in range(min(m + 1, shape[1]) if state else 1):
                for e in range(first, stop):
                    clock = future.clock[future.transition[e]]
                    scale[e] = future.baselines[clock, i, j, m] if clock >= 0 else 1.0
                for v in blocks:
                    rate = repeated(1e-290)
                    for e in range(first, stop):
                        rate += scale[e] * now[future.transition[e], v]
                    stays, inverse = exp(-rate), 1 / rate
                    lasts = where(rate > 1e-5, (1 - stays) * inverse, 1 - rate / 2)
                    here, new = mass[state, j, v], arriving[state, j, v]
                    leaving[v] = here * lasts + new * (1 - lasts) * inverse
                    mass[state, j, v] = here * stays + new * lasts
                    arriving[state, j, v] = repeated(0.0)
                for e in range(first, stop):
                    transition, target = future.transition[e], future.target[e]
                    start, moved = m if future.restarts[e] else j, repeated(0.0)
                    for v in blocks:
                        flow = leaving[v] * scale[e] * now[transition, v]
                        arriving[target, start, v] += flow
                        moved += flow
                    out.flow[i, m, e] += total(moved)
            first = stop
        staying = repeated(0.0)
        for v in blocks:
            staying += mass[0, 0, v]
        out.stay[i, m] = total(staying)
