"""Each marker's estimated value and slope at a landmark."""

from typing import Any

import numpy as np
import pandas as pd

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
