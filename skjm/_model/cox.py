"""The unspecified baseline: a jump at each event time.

Rows read the jumps from a table of their cumulative sums, which follows the other parameters in
the parameter vector. Where the rest of the hazard varies within a piece of time, it is
interpolated by a cubic on four nodes, and each node gets its share of the piece's jumps. That
takes sums of the jumps times powers of time, so the table has an entry for each jump and power.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import comb, roots_legendre

from skjm._data.cohort import Cohort
from skjm._data.ragged import search_within
from skjm._kernels.tables import Reads, running_sums, running_sums_transposed
from skjm._model.strata import Baseline
from skjm._model.time_rule import Breaks, Pieces
from skjm._model.transitions import Spells
from skjm._typing import Floats, Ints

_PIECES = (3, 5, 8, 12, 18, 27, 40, 60)  # in the longest follow-up, by level of refinement
_SLIVER = 1e-3  # a piece this short is too ill-conditioned for a cubic, and needs none


class JumpNodes(NamedTuple):
    subject: Ints
    time: Floats
    as_of: Floats
    weights: Reads


class CoxBaseline(Baseline):
    """The event times of each stratum, on the baseline's own clock."""

    n_nodes = 1  # on each piece

    def __init__(self, name: str, strata: str | None, cohort: Cohort, spells: Spells) -> None:
        super().__init__(name, "cox", strata, cohort, spells)
        self.place_jumps(cohort, spells)
        self.span = max(self.times.max(), self.earliest)

    def place_jumps(self, cohort: Cohort, spells: Spells) -> None:
        """Put a jump at each event time of some subjects."""
        events = spells.where(spells.event)
        keys = np.unique(self.stratum(cohort, events.subject) + 1j * (events.stop - events.zero))
        self.jump_stratum, self.times = keys.real.astype(np.int64), keys.imag.copy()

    def __str__(self) -> str:
        by = "" if self.strata is None else f" by {self.strata}"
        return f"unspecified (Cox){by}, {len(self.times):,} jumps"

    @property
    def table_size(self) -> int:
        return self.n_nodes * (len(self.times) + 1)

    def tabulate(self, jumps: Floats, out: Floats) -> None:
        """Write the table of each column of jumps."""
        running_sums(jumps, self.times / self.span, out)

    def untabulate(self, table: Floats) -> Floats:
        """Apply the transpose of `tabulate`, and leave the table zero."""
        return running_sums_transposed(table, self.times / self.span)

    def position(self, cohort: Cohort, subject: Ints, clock: Floats) -> Ints:
        """Count the jumps up to and including some times, those of earlier strata too."""
        stratum = self.stratum(cohort, subject)
        return search_within(self.jump_stratum, self.times, stratum, clock, inclusive=True)

    def risk_sets(
        self, cohort: Cohort, subject: Ints, start: Floats, stop: Floats
    ) -> tuple[Ints, Ints]:
        """Return the range of jumps in ``(start, stop]``, with any at zero if that is the start.

        An event with no time at risk before it is at risk of its own jump.
        """
        start = np.where((start <= 0) | (start >= stop), np.nextafter(start, -np.inf), start)
        return self.position(cohort, subject, start), self.position(cohort, subject, stop)

    def breaks(self, cohort: Cohort, spells: Spells, level: int) -> list[Breaks]:
        """Cut the time at risk into pieces short enough for a cubic.

        The cuts are the same for all subjects, so that most reads of the table find it cached.
        """
        if self.n_nodes == 1:
            return []
        cuts = np.linspace(0, self.span * (1 + 1e-9), _PIECES[level] + 1)[1:]
        return [Breaks(np.repeat(spells.subject, len(cuts)), (spells.zero[:, None] + cuts).ravel())]

    def nodes(self, cohort: Cohort, spells: Spells, pieces: Pieces, first: int) -> JumpNodes:
        """Return the nodes of the pieces that hold jumps; the table starts at ``first``."""
        instant = np.flatnonzero(spells.event & (spells.stop <= spells.start))
        spell = np.append(pieces.interval, instant)
        start, stop = (np.append(edge, spells.stop[instant]) for edge in pieces[1:])
        zero = spells.zero[spell]
        low, high = self.risk_sets(cohort, spells.subject[spell], start - zero, stop - zero)
        spell, start, stop, zero, low, high = (
            a[high > low] for a in (spell, start, stop, zero, low, high)
        )

        size, middle, half = self.n_nodes, (start + stop) / 2, (stop - start) / 2
        points, radius = roots_legendre(size)[0], np.maximum(half / self.span, _SLIVER)
        factors = _lagrange(points, (middle - zero) / self.span, radius)
        factors[half < _SLIVER * self.span] = (np.arange(size) == 0) / size
        weights = Reads(first + size * low, first + size * high, factors)
        time = (middle[:, None] + half[:, None] * points).ravel()
        return JumpNodes(
            np.repeat(spells.subject[spell], size), time, np.repeat(middle, size), weights
        )

    def cumulative(self, coefficients: Floats, cohort: Cohort, clock: Floats) -> Floats:
        subject = np.repeat(np.arange(len(cohort)), clock[0].size)
        times = np.where(clock > 0, clock, -1).ravel()  # a jump at zero comes after the start
        entries = self.n_nodes * self.position(cohort, subject, times)
        return coefficients[entries].reshape(clock.shape)

    def power(self, coefficients: Floats) -> float:
        return 1.0


def _lagrange(points: Floats, centre: Floats, radius: Floats) -> Floats:
    """Expand Lagrange's polynomials in ``(x − centre) / radius`` in powers of ``x``."""
    size, degree = len(points), np.arange(len(points))
    # The binomial theorem's terms, by the order, the power of −centre and the power of x.
    order, of_centre, of_x = np.ix_(degree, degree, degree)
    binomial = comb(order, of_x) * (order == of_centre + of_x)
    plain = np.linalg.inv(np.vander(points, increasing=True))
    terms = np.einsum("ok,ocp->ockp", plain, binomial).reshape(size**2, size**2)
    inverse, shift = (np.vander(x, size, increasing=True) for x in (1 / radius, -centre))
    powers = (inverse[:, :, None] * shift[:, None]).reshape(-1, size**2)
    return (powers @ terms).reshape(-1, size, size)
