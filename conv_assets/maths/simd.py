"""A numba type for eight float32 lanes, so that one pass over sparse rows can serve eight penalties.

numba does not vectorise such short loops by itself. LLVM lowers the type to whatever the processor has.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic as _intrinsic
from numba.extending import models, overload, register_model

intrinsic: Any = _intrinsic  # its type hints count the typing context, which callers do not pass
LANES = 8
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(32)


class _LanesType(types.Type):
    """The numba type of a vector of `LANES` float32 values."""

    def __init__(self) -> None:
        super().__init__(name="Lanes")


_lanes = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    """Tells numba to hold the type in an LLVM vector."""

    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _spread(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    """Emit code that copies a number into every lane. A vector is passed through."""
    if numba_type == _lanes:
        return value
    blank = ir.Constant(_VECTOR, None)
    first = builder.insert_element(blank, context.cast(builder, value, numba_type, types.float32), _INDEX(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(_INDEX, LANES), None))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Emit the address of a row, from an intrinsic's first two arguments: the array and the row."""
    array = context.make_array(signature.args[0])(context, builder, args[0])
    row = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(array.data, _VECTOR.as_pointer()), [row])


@intrinsic
def spread(_: Any, number: Any) -> Any:
    """Return a vector with the same number in every lane."""
    return _lanes(number), lambda context, builder, _, args: _spread(context, builder, args[0], number)


@intrinsic
def load(_: Any, array: Any, row: Any) -> Any:
    """Read a row of a C-ordered float32 array of shape (n, LANES). Neither the layout nor the bounds are checked."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=4, typ=_VECTOR)

    return _lanes(array, row), emit


@intrinsic
def store(_: Any, array: Any, row: Any, value: Any) -> Any:
    """Write a vector to a row of an array like that of `load`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, signature, args), align=4)
        return context.get_dummy_value()

    return types.none(array, row, value), emit


def _lanewise(instruction: Callable[[Any, Any, Any], Any]) -> Any:
    """Make an intrinsic of an LLVM instruction on two operands, of which either may be a plain number."""

    @intrinsic
    def operation(_: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
            return instruction(
                builder, _spread(context, builder, args[0], a), _spread(context, builder, args[1], b)
            )

        return _lanes(a, b), emit

    return operation


larger = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
smaller = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))


def _overload_operator(symbol: Callable[..., Any], name: str) -> None:
    """Let kernels apply a Python operator to vectors, as the LLVM instruction `name`."""
    operation = _lanewise(lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"]))

    @overload(symbol, strict=False)
    def implementation(a: Any, b: Any) -> Any:
        if _lanes not in (a, b):
            return None
        return lambda a, b: operation(a, b)


_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
_overload_operator(operator.truediv, "fdiv")
