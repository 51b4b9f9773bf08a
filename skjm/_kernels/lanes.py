"""Eight floats that kernels treat as one number, so that each operation is a SIMD instruction.

A subject has about ten nodes and ten rows. A loop that short spends its time on the checks and
remainders with which a compiler vectorises it; on arrays padded to whole `Lanes` it needs none.
A float mixes with lanes as eight copies of itself, and a comparison gives lanes of 0 and 1.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model
from numba.np.arrayobj import populate_array

from skjm._typing import Floats

WIDTH = 8
Lanes: TypeAlias = Any

_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_BITS = ir.VectorType(ir.IntType(64), WIDTH)


class _LanesType(types.Type):
    """numba's type for `Lanes`."""


_LANES = _LanesType("lanes")


@register_model(_LanesType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


@lower_cast(types.Number, _LanesType)
def _cast(context: Any, builder: Any, kind: Any, _: Any, value: Any) -> Any:
    value = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(_VECTOR(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _define(function: Any, n_arguments: int, emit: Callable[..., Any]) -> None:
    """Extend a Python function to lanes; ``emit`` takes LLVM's builder and the arguments."""

    class Template(AbstractTemplate):
        def generic(self, kinds: Any, _: Any) -> Any:
            applies = _LANES in kinds and len(kinds) == n_arguments
            return _LANES(*[_LANES] * n_arguments) if applies else None

    infer_global(function, typing_key=function)(Template)
    lower = lower_builtin(function, *[_LanesType] * n_arguments)
    lower(lambda _, builder, __, values: emit(builder, *values))


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, value: Any) -> Any:
        kind = ir.FunctionType(value.type, [value.type])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [value])

    return emit


def _choose(symbol: str, *results: Any) -> Callable[..., Any]:
    """Emit ``results[0] if a <symbol> b else results[1]``; without results, ``b`` or ``a``."""
    return lambda builder, a, b: builder.select(
        builder.fcmp_ordered(symbol, a, b), *(results or (b, a))
    )


def _erfc(builder: Any, values: Any) -> Any:
    for lane in map(ir.IntType(32), range(WIDTH)):
        result = _llvm("erfc")(builder, builder.extract_element(values, lane))
        values = builder.insert_element(values, result, lane)
    return values


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _form in (_name, f"i{_name}"):
        _define(getattr(operator, _form), 2, getattr(ir.IRBuilder, _instruction))
for _function, _symbol in {operator.lt: "<", operator.gt: ">", operator.eq: "=="}.items():
    _define(_function, 2, _choose(_symbol, _VECTOR(1.0), _VECTOR(0.0)))
for _unary, _name in {abs: "fabs", math.sqrt: "sqrt", math.log: "log", round: "rint"}.items():
    _define(_unary, 1, _llvm(f"llvm.{_name}.v{WIDTH}f64"))
_define(operator.neg, 1, ir.IRBuilder.fneg)
_define(math.erfc, 1, _erfc)
# As in Python, these keep a NaN in their first argument.
_define(max, 2, _choose("<"))
_define(min, 2, _choose(">"))


@intrinsic
def repeated(_: Any, value: Any) -> Any:
    """Return a number in every lane."""
    return _LANES(_LANES), lambda context, builder, signature, values: values[0]


@intrinsic
def where(_: Any, condition: Any, then: Any, otherwise: Any) -> Any:
    """Choose lane by lane."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return _choose("!=", *values[1:])(builder, values[0], _VECTOR(0.0))

    return _LANES(_LANES, _LANES, _LANES), emit


@intrinsic
def power_of_two(_: Any, whole: Any) -> Any:
    """Return ``2**whole``, by writing it into a float's exponent."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        bits = builder.bitcast(builder.fadd(values[0], _VECTOR(2.0**52 + 1023)), _BITS)
        return builder.bitcast(builder.shl(bits, _BITS(52)), _VECTOR)

    return _LANES(_LANES), emit


@intrinsic
def polynomial(_: Any, x: Any, coefficients: Any) -> Any:
    """Return ``Σ coefficients[j] x**j`` by Estrin's scheme, whose steps can run side by side."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        power, floats = values[0], cgutils.unpack_tuple(builder, values[1])
        terms = [context.cast(builder, each, types.float64, _LANES) for each in floats]
        while len(terms) > 1:
            pairs, left = zip(terms[::2], terms[1::2], strict=False), terms[len(terms) & -2 :]
            terms = [builder.fadd(low, builder.fmul(high, power)) for low, high in pairs] + left
            power = builder.fmul(power, power)
        return terms[0]

    return _LANES(_LANES, coefficients), emit


def _reduction(combine: Callable[..., Any]) -> Any:
    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        value, size = values[0], WIDTH
        while size := size // 2:
            halves = (ir.VectorType(ir.IntType(32), size)([*range(j, j + size)]) for j in (0, size))
            value = combine(builder, *[builder.shuffle_vector(value, value, h) for h in halves])
        return builder.extract_element(value, ir.IntType(32)(0))

    return intrinsic(lambda _, value: (types.float64(_LANES), emit))


total = _reduction(ir.IRBuilder.fadd)
largest = _reduction(_choose("<"))


@intrinsic
def packed(_: Any, array: Any) -> Any:
    """Return a contiguous array, whose last axis is padded, as lanes. The view owns nothing."""
    if array.layout != "C":
        return None
    kind = types.Array(_LANES, array.ndim, "C", aligned=False)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        floats = context.make_array(array)(context, builder, values[0])
        view, width = context.make_array(kind)(context, builder), floats.nitems.type(WIDTH)
        shape, strides = (cgutils.unpack_tuple(builder, t) for t in (floats.shape, floats.strides))
        shape[-1], strides[-1] = builder.udiv(shape[-1], width), builder.mul(strides[-1], width)
        data = builder.bitcast(floats.data, view.data.type)
        populate_array(view, data, shape, strides, strides[-1], None)
        return view._getvalue()

    return kind(array), emit


def padded_zeros(*shape: int) -> Floats:
    """Return zeros whose last axis is long enough to be `packed`, on whole cache lines."""
    shape = (*shape[:-1], -(-shape[-1] // WIDTH) * WIDTH)
    room = np.zeros(math.prod(shape) + WIDTH)
    first = -(room.ctypes.data // room.itemsize) % WIDTH
    return room[first : first - WIDTH].reshape(shape)


def in_groups(matrix: Floats) -> Floats:
    """Return a matrix's columns as a stack of matrices that are one `Lanes` wide."""
    groups = padded_zeros(-(-matrix.shape[1] // WIDTH), len(matrix), WIDTH)
    for group, first in zip(groups, range(0, matrix.shape[1], WIDTH), strict=True):
        group[:, : matrix.shape[1] - first] = matrix[:, first : first + WIDTH]
    return groups
