"""A vector of floats that stays in registers inside a Numba kernel.

Numba vectorises loops but keeps no accumulators in registers across one, which a matrix product
needs. Arrays are flat and contiguous, and offsets are not checked. An int32 array holds pairs of
bfloat16, which one instruction multiplies and sums.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from llvmlite import binding, ir
from numba.core import cgutils, config, types
from numba.core.codegen import get_host_cpu_features
from numba.extending import models, register_model

if TYPE_CHECKING:

    def intrinsic(definition: Any) -> Any:
        """Numba's decorator, with a type for mypy."""
else:
    from numba.extending import intrinsic

_FEATURES = config.CPU_FEATURES if config.CPU_FEATURES is not None else get_host_cpu_features()
LANES = 32 if "+avx512f" in _FEATURES else 8  # eight such vectors must fit in the registers
MULTIPLIES_BFLOAT16 = "+avx512bf16" in _FEATURES
_LLVM_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_ZEROS, _LANE = ir.Constant(_LLVM_VECTOR, None), ir.IntType(32)
# On import, because a new kernel may inline the assembly of one that comes from the cache.
binding.initialize_native_asmparser()


class _VectorType(types.Type):  # type: ignore[misc]
    pass


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR)


register_model(_VectorType)(_VectorModel)
_VECTOR = _VectorType("float32_lanes")


def _pointer(context: Any, builder: Any, signature: Any, args: Any, target: Any) -> Any:
    """To the element that the first two arguments, an array and an offset, name."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), target.as_pointer())


@intrinsic
def zero(typing_context: Any) -> Any:
    """A vector of LANES zeros."""
    return _VECTOR(), lambda *_: _ZEROS


@intrinsic
def load(typing_context: Any, array: Any, offset: Any) -> Any:
    """The vector array[offset : offset + LANES]."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, args, _LLVM_VECTOR), align=4)

    return _VECTOR(array, types.intp), emit


@intrinsic
def store(typing_context: Any, array: Any, offset: Any, vector: Any) -> Any:
    """array[offset : offset + LANES] = vector"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _pointer(context, builder, signature, args, _LLVM_VECTOR), align=4)

    return types.void(array, types.intp, _VECTOR), emit


@intrinsic
def add_into(typing_context: Any, array: Any, offset: Any, vector: Any) -> Any:
    """array[offset : offset + LANES] += vector"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _pointer(context, builder, signature, args, _LLVM_VECTOR)
        builder.store(builder.fadd(builder.load(pointer, align=4), args[2]), pointer, align=4)

    return types.void(array, types.intp, _VECTOR), emit


@intrinsic
def multiply_add(typing_context: Any, array: Any, offset: Any, vector: Any, total: Any) -> Any:
    """array[offset] · vector + total"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        scalar = builder.load(_pointer(context, builder, signature, args, ir.FloatType()))
        spread = _lanes(builder, builder.insert_element(_ZEROS, scalar, _LANE(0)), [0] * LANES)
        if array.dtype == types.int32:
            return _sum_of_pairs(builder, spread, args[2], args[3])
        function_type = ir.FunctionType(_LLVM_VECTOR, [_LLVM_VECTOR] * 3)
        name = f"llvm.fmuladd.v{LANES}f32"
        function = cgutils.get_or_insert_function(builder.module, function_type, name)
        return builder.call(function, [spread, args[2], args[3]])

    return _VECTOR(array, types.intp, _VECTOR, _VECTOR), emit


def _sum_of_pairs(builder: Any, *operands: Any) -> Any:
    """As assembly, because LLVM's own name for it changes type between versions."""
    register = ir.VectorType(ir.FloatType(), 16)
    instruction = (ir.FunctionType(register, [register] * 3), "vdpbf16ps $2, $1, $0", "=v,v,v,0")
    low, high = (
        builder.asm(*instruction, [_lanes(builder, v, half) for v in operands], side_effect=False)
        for half in (range(16), range(16, 32))
    )
    return _lanes(builder, low, range(32), high)


def _lanes(builder: Any, vector: Any, lanes: Sequence[int], second: Any = None) -> Any:
    mask = ir.Constant(ir.VectorType(_LANE, len(lanes)), list(lanes))
    return builder.shuffle_vector(vector, second or vector, mask)
