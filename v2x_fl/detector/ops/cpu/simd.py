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
# A tile of ROWS vectors fills most of the registers. A vector is two of them wide.
ROWS, LANES = (8, 32) if "+avx512f" in _FEATURES else (6, 16)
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


def _data(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    return context.make_array(array_type)(context, builder, array).data


def _cast(builder: Any, data: Any, offset: Any, target: Any) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), target.as_pointer())


def _pointer(context: Any, builder: Any, signature: Any, args: Any, target: Any) -> Any:
    """To the element that the first two arguments, an array and an offset, name."""
    return _cast(builder, _data(context, builder, signature.args[0], args[0]), args[1], target)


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
def tile_product(typing_context: Any, a: Any, rows: Any, steps: Any, b: Any, b_at: Any) -> Any:
    """A vector for each of the tuple `rows`: Σ_d a[row + d·a_step] · b[b_at + d·b_step :][:LANES].

    `steps` is (a_step, b_step, how many d).
    """
    multiply_add = _sum_of_pairs if a.dtype == types.int32 else _multiply_add

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = (_data(context, builder, signature.args[i], args[i]) for i in (0, 3))
        starts = [builder.gep(left, [row]) for row in cgutils.unpack_tuple(builder, args[1])]
        a_step, b_step, depth = cgutils.unpack_tuple(builder, args[2])
        sums = [cgutils.alloca_once_value(builder, _ZEROS) for _ in starts]
        with cgutils.for_range(builder, depth) as loop:
            at_a, at_b = (builder.mul(loop.index, step) for step in (a_step, b_step))
            pointer = _cast(builder, right, builder.add(args[4], at_b), _LLVM_VECTOR)
            vector = builder.load(pointer, align=4)
            for start, total in zip(starts, sums, strict=True):
                word = builder.load(_cast(builder, start, at_a, ir.FloatType()))
                first = builder.insert_element(_ZEROS, word, _LANE(0))
                factors = _lanes(builder, first, [0] * LANES), vector
                builder.store(multiply_add(builder, *factors, builder.load(total)), total)
        return context.make_tuple(builder, signature.return_type, list(map(builder.load, sums)))

    tuples = (types.UniTuple(types.intp, count) for count in (len(rows), 3))
    return types.UniTuple(_VECTOR, len(rows))(a, *tuples, b, types.intp), emit


@intrinsic
def tile_rows(typing_context: Any, array: Any, offset: Any) -> Any:
    """array[offset : offset + ROWS] as a tuple, which stays in registers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target = context.get_value_type(signature.return_type)
        return builder.load(_pointer(context, builder, signature, args, target))

    return types.UniTuple(array.dtype, ROWS)(array, types.intp), emit


def _multiply_add(builder: Any, *operands: Any) -> Any:
    function_type = ir.FunctionType(_LLVM_VECTOR, [_LLVM_VECTOR] * 3)
    name = f"llvm.fmuladd.v{LANES}f32"
    return builder.call(
        cgutils.get_or_insert_function(builder.module, function_type, name), operands
    )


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
