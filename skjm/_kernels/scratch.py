"""Work arrays for one subject, without allocation or reference counting.

Those two are over a third of the work on a subject. A kernel instead borrows its arguments, and
carves its work arrays out of one buffer that it reuses for each subject. What does not fit comes
from the heap, in blocks that each point to the one before.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import carray, types
from numba.core import cgutils
from numba.extending import intrinsic

from skjm._kernels.jit import helper
from skjm._kernels.lanes import WIDTH
from skjm._typing import Floats, Ints

_NEXT, _LAST_BLOCK = 0, 1  # the buffer's first entries, both addresses
_LINE = 64  # bytes in a cache line, which lanes should not straddle

_allocate = types.ExternalFunction("NRT_Allocate", types.intp(types.intp))
_free = types.ExternalFunction("NRT_Free", types.void(types.intp))


def buffer(most_nodes: int = 0) -> Ints:
    """Return memory for one call of a kernel, which must `release` it before its first use.

    It has room for the usual arrays on the largest grid. What is never used costs nothing.
    """
    memory = np.empty(max(1 << 16, 500 * most_nodes), np.int64)
    memory[_LAST_BLOCK] = 0
    return memory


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
def _pointer(_: Any, address: Any, element: Any) -> Any:
    kind = types.CPointer(element.instance_type)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(kind))

    return kind(types.intp, element), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring an entry of a contiguous array into the cache."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        entry = builder.gep(context.make_array(array)(context, builder, values[0]).data, values[1:])
        arguments = [builder.bitcast(entry, cgutils.voidptr_t), *map(cgutils.int32_t, (0, 3, 1))]
        kind = ir.FunctionType(ir.VoidType(), [each.type for each in arguments])
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), arguments
        )

    return types.void(array, types.intp), emit


@helper
def release(memory: Ints) -> None:
    """End all work arrays, and make the whole buffer available again."""
    while memory[_LAST_BLOCK]:
        block = memory[_LAST_BLOCK]
        memory[_LAST_BLOCK] = _pointer(block, np.int64)[0]
        _free(block)
    memory[_NEXT] = (np.int64(memory.ctypes.data) + 2 * _LINE) & -_LINE


@helper
def _reserve(memory: Ints, count: int) -> int:
    """Return the address of room for some 8-byte numbers."""
    start, size = memory[_NEXT], (8 * count + _LINE - 1) & -_LINE
    if start + size <= np.int64(memory.ctypes.data) + 8 * len(memory):
        memory[_NEXT] = start + size
        return int(start)
    block = _allocate(size + 2 * _LINE)
    if not block:
        raise MemoryError
    _pointer(block, np.int64)[0], memory[_LAST_BLOCK] = memory[_LAST_BLOCK], block
    return int((block + 2 * _LINE) & -_LINE)


@helper
def empty(memory: Ints, shape: tuple[int, ...]) -> Floats:
    """Return an array that lasts until the next `release`."""
    count = 1
    for length in shape:
        count *= length
    return carray(_pointer(_reserve(memory, count), np.float64), shape)


@helper
def zeros(memory: Ints, shape: tuple[int, ...]) -> Floats:
    out = empty(memory, shape)
    out.fill(0.0)
    return out


@helper
def indices(memory: Ints, count: Any) -> Ints:
    return carray(_pointer(_reserve(memory, count), np.int64), count)


@helper
def padded(length: int) -> int:
    """Round the length of an axis up to whole lanes."""
    return (length + WIDTH - 1) & -WIDTH
