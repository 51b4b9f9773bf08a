"""Each marker's estimated value and slope at a landmark."""

from typing import Any

import numpy as np
import pandas as pd

from skjm._typing import Floats

# A parabola through three points just after the landmark, read at the landmark. Points before it
# could straddle the jump of a visit-level covariate.
_VALUE, _SLOPE = np.array([3, -3, 1]), np.array([-2.5, 4, -1.5])


def value_and_slope(model: Any, X: pd.DataFrame, landmark: float, span: float) -> pd.DataFrame:
    """Return them from the visits up to the landmark, named like link terms.

    ``span`` is a length of time over which the trajectories change.
    """
    step = 1e-4 * span
    table = model.predict_marker(X, landmark + step * np.arange(1, 4), landmark=landmark)
    markers = table.index.unique("marker")
    points = table["estimate"].to_numpy().reshape(len(X), 3, len(markers))
    columns = {}
    for name, own in zip(markers, np.moveaxis(points, 2, 0), strict=True):
        suffix, rise = f"({name})" if len(markers) > 1 else "", own - own[:, :1]
        columns[f"value{suffix}"] = own[:, 0] + rise @ _VALUE
        columns[f"slope{suffix}"] = rise @ _SLOPE / step
    return pd.DataFrame(columns, X.index)


def informative(table: pd.DataFrame, design: Floats, span: float) -> list[str]:
    """Name the columns of `value_and_slope` that a design and the earlier ones do not determine.

    A slope is a difference of values, so its rounding error follows their size and not its own.
    """
    size = np.abs(table.to_numpy()[:, ::2]).max(axis=0)
    rounding, kept = 1e-10 * np.outer(size, [1, 1 / span]).ravel(), []
    for (name, column), noise in zip(table.items(), rounding, strict=True):
        values, basis = column.to_numpy() - column.mean(), np.linalg.qr(design)[0]
        left = values - basis @ (basis.T @ values)
        if left.std() > noise + 1e-4 * values.std():
            design = np.column_stack([design, left])
            kept.append(str(name))
    return kept
