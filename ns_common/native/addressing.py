"""Moving vectors between memory and registers, inside kernels.

Offsets count elements from the start of a C-contiguous array, whatever its shape. Nothing checks bounds.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import populate_array

from ns_common.native.simd import FLOATS, I32, INTS, LANES, VEC, broadcast, call, intrinsic, shuffle

_I64 = ir.IntType(64)


def _address(
    context: Any, builder: ir.IRBuilder, signature: Any, args: Any, offset: ir.Value, kind: ir.Type
) -> ir.Value:
    """Returns a pointer to `kind`, at `offset` in the array that is the first argument."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [offset]), kind.as_pointer())


def _first_lanes(builder: ir.IRBuilder, count: ir.Value) -> ir.Value:
    """Returns the mask of the first `count` lanes."""
    return builder.icmp_signed(
        "<", ir.Constant(INTS, list(range(LANES))), broadcast(builder, builder.trunc(count, I32))
    )


def _transpose(builder: ir.IRBuilder, rows: list[ir.Value]) -> list[ir.Value]:
    """Transposes LANES vectors by log₂ LANES rounds of perfect shuffles. LLVM drops those that go unused."""
    half = LANES // 2
    zips = [[start + lane // 2 + lane % 2 * LANES for lane in range(LANES)] for start in (0, half)]
    for _ in range(LANES.bit_length() - 1):
        rows = [shuffle(builder, rows[i], rows[i + half], order) for i in range(half) for order in zips]
    return rows


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """Reads a vector."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, args[1], FLOATS), align=4)

    return VEC(array, types.intp), codegen


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Writes a vector."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, args[1], FLOATS), align=4)

    return types.void(array, types.intp, VEC), codegen


@intrinsic
def load_first(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """Reads at most `count` lanes. The others are 0."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args, args[1], FLOATS)
        name = f"llvm.masked.load.v{LANES}f32.p0"
        return call(builder, name, FLOATS, address, I32(4), _first_lanes(builder, args[2]), FLOATS(0.0))

    return VEC(array, types.intp, types.intp), codegen


@intrinsic
def store_first(_: Any, array: Any, offset: Any, count: Any, value: Any) -> Any:
    """Writes at most `count` lanes."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, args[1], FLOATS)
        name = f"llvm.masked.store.v{LANES}f32.p0"
        call(builder, name, ir.VoidType(), args[3], address, I32(4), _first_lanes(builder, args[2]))

    return types.void(array, types.intp, types.intp, VEC), codegen


@intrinsic(prefer_literal=True)
def gather_rows(_: Any, matrix: Any, rows: Any, column: Any, count: Any) -> Any:
    """Returns `count` vectors, where lane i of the jth is `matrix[rows[i], column + j]`. `count` is a constant."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        width = builder.extract_value(context.make_array(matrix)(context, builder, args[0]).shape, 1)
        indices = context.make_array(rows)(context, builder, args[1]).data
        starts = [
            builder.add(builder.mul(builder.load(builder.gep(indices, [I32(lane)])), width), args[2])
            for lane in range(LANES)
        ]
        columns = []
        for first in range(0, count.literal_value, LANES):
            size = min(LANES, count.literal_value - first)
            kind, vectors = ir.VectorType(ir.FloatType(), size), []
            for start in starts:
                part = builder.load(
                    _address(context, builder, signature, args, builder.add(start, _I64(first)), kind), align=4
                )
                vectors.append(shuffle(builder, part, kind(ir.Undefined), [min(lane, size) for lane in range(LANES)]))
            columns += _transpose(builder, vectors)[:size]
        return context.make_tuple(builder, signature.return_type, columns)

    return types.UniTuple(VEC, count.literal_value)(matrix, rows, types.intp, count), codegen


@intrinsic
def store_rows(_: Any, matrix: Any, row: Any, column: Any, values: Any) -> Any:
    """Sets `matrix[row + i, column + j]` to lane i of `values[j]`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        width = builder.extract_value(context.make_array(matrix)(context, builder, args[0]).shape, 1)
        vectors = cgutils.unpack_tuple(builder, args[3])
        for first in range(0, len(vectors), LANES):
            some = vectors[first : first + LANES]
            for lane, vector in enumerate(_transpose(builder, some + [FLOATS(ir.Undefined)] * (LANES - len(some)))):
                part = shuffle(builder, vector, vector, list(range(len(some))))
                offset = builder.add(
                    builder.mul(builder.add(args[1], _I64(lane)), width), builder.add(args[2], _I64(first))
                )
                builder.store(part, _address(context, builder, signature, args, offset, part.type), align=4)

    return types.void(matrix, types.intp, types.intp, values), codegen


@intrinsic
def store_sums(_: Any, array: Any, offset: Any, values: Any) -> Any:
    """Writes the sum over the lanes of each of `values`, then zeros up to a whole number of vectors."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vectors = cgutils.unpack_tuple(builder, args[2])
        evens, odds = list(range(0, 2 * LANES, 2)), list(range(1, 2 * LANES, 2))
        for _ in range(LANES.bit_length() - 1):
            pairs = zip(vectors[::2], [*vectors[1::2], FLOATS(0.0)], strict=False)
            vectors = [builder.fadd(shuffle(builder, a, b, evens), shuffle(builder, a, b, odds)) for a, b in pairs]
        for index, vector in enumerate(vectors):
            at = builder.add(args[1], _I64(index * LANES))
            builder.store(vector, _address(context, builder, signature, args, at, FLOATS), align=4)

    return types.void(array, types.intp, values), codegen


@intrinsic
def push_bytes(_: Any, words: Any, value: Any) -> Any:
    """Shifts each of LANES int64 words up a byte, and puts its lane of `value`, 0 to 255, in the lowest."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.VectorType(_I64, LANES)
        address = _address(context, builder, signature, args, _I64(0), kind)
        low = builder.zext(builder.fptosi(args[1], INTS), kind)
        builder.store(builder.or_(builder.shl(builder.load(address, align=8), kind(8)), low), address, align=8)

    return types.void(words, VEC), codegen


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Asks the processor to bring an element into its cache, ahead of a read."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, args[1], ir.IntType(8))
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))

    return types.void(array, types.intp), codegen


@intrinsic(prefer_literal=True)
def stack(_: Any, dtype: Any, rows: Any, columns: Any) -> Any:
    """Allocates an uninitialised matrix of constant size on the stack. It lives until its caller returns."""
    if not (isinstance(rows, types.IntegerLiteral) and isinstance(columns, types.IntegerLiteral)):
        return None
    kind = types.Array(dtype.dtype, 2, "C")

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element, size = context.get_data_type(kind.dtype), kind.dtype.bitwidth // 8
        with builder.goto_entry_block():
            data = builder.alloca(element, rows.literal_value * columns.literal_value)
        data.align = 64
        array = context.make_array(kind)(context, builder)
        shape, strides = (rows.literal_value, columns.literal_value), (columns.literal_value * size, size)
        populate_array(array, data, [_I64(n) for n in shape], [_I64(n) for n in strides], size, meminfo=None)
        return array._getvalue()

    return kind(dtype, rows, columns), codegen
