"""The random effects of all markers, and their covariance ``D``.

On the user's scale ``b = T L u``: ``T`` standardises the random design, the lower triangular
``L`` holds the parameters, and ``u`` is standard normal.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import block_diag

from skjm._data.messages import require_known
from skjm._model.layout import Layout, triangle, whitener
from skjm._model.markers import MarkerModel
from skjm._typing import Floats

MOST_EFFECTS = 40
SUBMODEL = "random effects"


class RandomEffects:
    """Names, scaling and covariance pattern of the random effects."""

    def __init__(self, markers: Sequence[MarkerModel], pattern: str, *, frailty: bool) -> None:
        require_known("random_covariance", pattern, ["full", "by_marker", "diagonal"])
        self.names: list[str] = []
        self.of: dict[str, slice] = {}
        scales = []
        for marker in markers:
            names = marker.random.names
            self.of[marker.name] = slice(len(self.names), len(self.names) + len(names))
            self.names += [f"{marker.name}: {n}" if len(markers) > 1 else n for n in names]
            scale = whitener(
                marker.random_triangle, names, f"the random effects of {marker.name!r}"
            )
            if pattern == "diagonal":  # a rotation would change the pattern
                scale = np.diag(1 / np.linalg.norm(marker.random_triangle, axis=0))
            scales.append(marker.spread * scale)
        size = len(self.names)
        if size > MOST_EFFECTS:
            raise ValueError(f"The model has {size} random effects; the limit is {MOST_EFFECTS}.")
        self.scale = block_diag(*scales).reshape(size, size)
        blocks = block_diag(*(np.ones_like(scale) for scale in scales)).reshape(size, size)
        free = {"full": np.ones_like(blocks), "by_marker": blocks, "diagonal": np.eye(size)}
        self.free = np.nonzero(np.tril(free[pattern]))
        self.n_of_markers = size
        if frailty:  # one more effect, independent and of variance one
            self.names.append("frailty")
            self.scale = block_diag(self.scale, 1.0)

    def __len__(self) -> int:
        return len(self.names)

    def place(self, layout: Layout) -> None:
        """Add the entries of ``L`` to the parameters; they come last."""
        pairs = [(self.names[a], self.names[b]) for a, b in zip(*self.free, strict=True)]
        terms = [f"var({a})" if a == b else f"cov({b}, {a})" for a, b in pairs]
        start = 0.6 * np.eye(len(self))[self.free]
        self.columns = layout.add(SUBMODEL, terms, start, np.eye(len(terms)), coefficient=False)

    def factor(self, theta: Floats) -> Floats:
        """Return ``L``, for one parameter vector or a stack of them."""
        factor = np.zeros((*theta.shape[:-1], len(self), len(self)), theta.dtype)
        factor[..., self.free[0], self.free[1]] = theta[..., self.columns]
        factor[..., self.n_of_markers :, self.n_of_markers :] = 1
        return factor

    def free_entries(self, matrices: Floats) -> Floats:
        """Return the entries of some matrices at which ``L`` has a parameter."""
        return matrices[..., self.free[0], self.free[1]]

    def covariance(self, theta: Floats) -> Floats:
        """Return ``D``."""
        root = self.scale @ self.factor(theta)
        return root @ root.swapaxes(-1, -2)

    def rank(self, theta: Floats) -> int:
        """Return the rank of ``D``, ignoring variation below 0.1% of a marker's spread."""
        return int((np.linalg.svd(self.factor(theta), compute_uv=False) > 1e-3).sum())

    def entries_of_factor(self, entries: Floats) -> Floats:
        """Return the parameters under which ``D`` has the given free entries."""
        if not len(entries):
            return entries
        covariance = np.diag(np.arange(len(self)) >= self.n_of_markers).astype(float)
        covariance[self.free] = covariance[self.free[::-1]] = entries
        inverse = np.linalg.inv(self.scale)
        variances, axes = np.linalg.eigh(inverse @ covariance @ inverse.T)
        if variances[0] < -1e-6 * abs(variances[-1]):
            raise ValueError("The random effects' covariance is not positive semi-definite.")
        root = axes * np.sqrt(np.maximum(variances, 1e-14))
        upper = triangle(root.T) * np.sqrt(len(self))
        return (upper.T * np.sign(np.diag(upper)))[self.free]
