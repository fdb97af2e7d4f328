"""SIMD arithmetic on whole rows of matrices, for the compiled kernel.

Left to itself, the compiler does much of so short a loop one number at a time.
"""

from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba import float32, void
from numba.core import cgutils
from numba.extending import intrinsic

FLOAT, FAST, LANES = ir.FloatType(), ("fast",), 16


def _pieces(builder: Any, start: Any, row: Any, width: int) -> Iterator[Any]:
    """Yield vector pointers that cover a matrix's row, in the powers of two that LLVM prefers."""
    first, done = builder.gep(start, [builder.mul(row, row.type(width))]), 0
    while done < width:
        size = min(LANES, 1 << (width - done).bit_length() - 1)
        place = builder.gep(first, [row.type(done)])
        yield builder.bitcast(place, ir.VectorType(FLOAT, size).as_pointer())
        done += size


def _operation(result: Any, emit: Callable[..., Any]) -> Any:
    """Make a numba intrinsic of (width, a, i, b, j, x), whose code `emit` generates."""

    def typed(_: Any, width: Any, a: Any, i: Any, b: Any, j: Any, x: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            starts = (context.make_array(a)(context, builder, values[n]).data for n in (1, 3))
            first, second = (
                list(_pieces(builder, start, row, width.literal_value))
                for start, row in zip(starts, values[2::2], strict=True)
            )
            return emit(builder, first, [builder.load(p, align=4) for p in second], values[5])

        return result(width, a, i, b, j, float32), generate

    return intrinsic(prefer_literal=True)(typed)


def _scaled(builder: Any, vector: Any, scale: Any) -> Any:
    """Emit the product of a vector and a scalar."""
    one = builder.insert_element(vector.type(None), scale, ir.IntType(32)(0))
    everywhere = ir.VectorType(ir.IntType(32), vector.type.count)(None)
    return builder.fmul(vector, builder.shuffle_vector(one, one, everywhere), flags=FAST)


def _dot(builder: Any, first: list[Any], second: list[Any], total: Any) -> Any:
    sums: dict[int, Any] = {}
    for place, vector in zip(first, second, strict=True):
        product = builder.fmul(builder.load(place, align=4), vector, flags=FAST)
        before = sums.get(size := vector.type.count)
        sums[size] = product if before is None else builder.fadd(before, product, flags=FAST)
    for size, vector in sums.items():
        kind = ir.FunctionType(FLOAT, [FLOAT, vector.type])
        name = f"llvm.vector.reduce.fadd.v{size}f32"
        reduce = cgutils.get_or_insert_function(builder.module, kind, name)
        total = builder.call(reduce, [total, vector], fastmath=FAST)
    return total


def _add(builder: Any, first: list[Any], second: list[Any], scale: Any) -> None:
    for place, vector in zip(first, second, strict=True):
        total = builder.fadd(
            builder.load(place, align=4), _scaled(builder, vector, scale), flags=FAST
        )
        builder.store(total, place, align=4)


def _put(builder: Any, first: list[Any], second: list[Any], scale: Any) -> None:
    for place, vector in zip(first, second, strict=True):
        builder.store(_scaled(builder, vector, scale), place, align=4)


# Of (width, a, i, b, j, x): a[i] · b[j] + x; a[i] += x b[j]; a[i] = x b[j].
dot, add, put = _operation(float32, _dot), _operation(void, _add), _operation(void, _put)
