"""A vector of 16 floats that stays in registers inside a Numba kernel.

Numba vectorises loops but keeps no accumulators in registers across one, which a matrix product
needs. LLVM maps this vector onto whatever the CPU has: AVX-512, AVX2 or NEON.
Arrays are flat, contiguous float32, and offsets are not checked.
"""

from typing import TYPE_CHECKING, Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import models, register_model

if TYPE_CHECKING:

    def intrinsic(definition: Any) -> Any: ...
else:
    from numba.extending import intrinsic

LANES = 16
_LLVM_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _VectorType(types.Type):  # type: ignore[misc]
    pass


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR)


register_model(_VectorType)(_VectorModel)
_VECTOR = _VectorType("float32x16")


def _pointer(context: Any, builder: Any, signature: Any, args: Any, target: Any) -> Any:
    """To the element that the first two arguments, an array and an offset, name."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), target.as_pointer())


@intrinsic
def zero(typing_context: Any) -> Any:
    return _VECTOR(), lambda *_: ir.Constant(_LLVM_VECTOR, None)


@intrinsic
def load(typing_context: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, args, _LLVM_VECTOR), align=4)

    return _VECTOR(array, types.intp), emit


@intrinsic
def add_into(typing_context: Any, array: Any, offset: Any, vector: Any) -> Any:
    """array[offset : offset + 16] += vector"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _pointer(context, builder, signature, args, _LLVM_VECTOR)
        builder.store(builder.fadd(builder.load(pointer, align=4), args[2]), pointer, align=4)

    return types.void(array, types.intp, _VECTOR), emit


@intrinsic
def multiply_add(typing_context: Any, array: Any, offset: Any, vector: Any, total: Any) -> Any:
    """array[offset] · vector + total"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        scalar = builder.load(_pointer(context, builder, signature, args, ir.FloatType()))
        empty, lane = ir.Constant(_LLVM_VECTOR, None), ir.IntType(32)
        first = builder.insert_element(empty, scalar, lane(0))
        spread = builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(lane, LANES), None))
        function_type = ir.FunctionType(_LLVM_VECTOR, [_LLVM_VECTOR] * 3)
        name = f"llvm.fmuladd.v{LANES}f32"
        function = cgutils.get_or_insert_function(builder.module, function_type, name)
        return builder.call(function, [spread, args[2], args[3]])

    return _VECTOR(array, types.intp, _VECTOR, _VECTOR), emit
