"""Names for the array types in annotations."""

from typing import Any, TypeAlias

import numpy as np

Floats: TypeAlias = np.ndarray[Any, Any]
Ints: TypeAlias = np.ndarray[Any, Any]
Bools: TypeAlias = np.ndarray[Any, Any]
Seed: TypeAlias = int | np.random.Generator | np.random.RandomState | None
