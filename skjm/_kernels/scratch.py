"""Work arrays for one subject, without allocation or reference counting.

Those two are over a third of the work on a subject. A kernel instead borrows its arguments, and
carves its work arrays out of one buffer that it reuses for each subject.
"""

from typing import Any

import numpy as np
from numba import carray, types
from numba.extending import intrinsic

from skjm._kernels.jit import helper
from skjm._typing import Floats


def buffer() -> Floats:
    """Return memory for one call of a kernel. Its first entry counts the entries in use."""
    return np.empty(1 << 16)


@intrinsic
def borrow(_: Any, arrays: Any) -> Any:
    """Return a tuple of a kernel's arguments as views that own nothing; its caller owns them."""

    def strip(context: Any, builder: Any, kind: Any, value: Any) -> Any:
        if isinstance(kind, types.BaseTuple):
            for j, member in enumerate(kind):
                stripped = strip(context, builder, member, builder.extract_value(value, j))
                value = builder.insert_value(value, stripped, j)
        elif isinstance(kind, types.Array):
            j = context.data_model_manager[kind].get_field_position("meminfo")
            value = builder.insert_value(value, value.type.elements[j](None), j)
        return value

    return arrays(arrays), lambda context, builder, _, args: strip(context, builder, arrays, *args)


@intrinsic
def _address(_: Any, memory: Any, start: Any) -> Any:
    def point(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.gep(context.make_array(memory)(context, builder, args[0]).data, [args[1]])

    return types.CPointer(memory.dtype)(memory, start), point


@helper
def release(memory: Floats) -> None:
    """Make the whole buffer available again."""
    memory[0] = 8


@helper
def empty(memory: Floats, shape: tuple[int, ...]) -> Floats:
    """Return an array that lasts until the next `release`; from the heap if the buffer is full."""
    start, size = int(memory[0]), 1
    for length in shape:
        size *= length
    if start + size > len(memory):
        return np.empty(shape)
    memory[0] = start + size
    return carray(_address(memory, start), shape)


@helper
def zeros(memory: Floats, shape: tuple[int, ...]) -> Floats:
    out = empty(memory, shape)
    out.fill(0.0)
    return out
