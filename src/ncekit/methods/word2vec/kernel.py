"""Word2vec's inner loop, compiled. Threads run it on the same arrays, with no locks.

Its arithmetic on whole rows is written as SIMD instructions. With plain loops, the kernel takes up
to a tenth longer at a width of 100, and a fifth longer at 300.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import float32, void
from numba.core import cgutils
from numba.extending import intrinsic

from ncekit.data.text.tokens import END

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


# The rows of `scratch`: the input vector of a turn, and the update to it.
SOURCE, CHANGE = 0, 1
# A table of the sigmoid is faster than exp. A NaN's slot is undefined, so slots wrap around.
MAX_SCORE, PER_UNIT = np.float32(15.9), np.float32(128)
SIGMOID = (1 / (1 + np.exp(MAX_SCORE - (np.arange(4096) + 0.5) / PER_UNIT))).astype(np.float32)


@cache
def compiled(width: int) -> Any:
    """Return the training kernel, compiled for vectors of this width."""

    def learn(ids, reaches, noise, inputs, outputs, bias, cbow, nce, rate):  # type: ignore[no-untyped-def]
        """Train each word's neighbours within its reach to tell it from its row of `noise`.

        They share the noise (Ji et al., 2016), so a window's rows stay in the cache. Returns the
        summed loss of a sample of the pairs, and their number.
        """
        scratch, count = np.zeros((2, width), np.float32), 1 + noise.shape[1]
        rows, grads, one = np.empty(count, np.int64), np.empty(count, np.float32), np.float32(1)
        total, pairs, line = 0.0, 0, 0
        for place in range(len(ids)):
            if ids[place] == END:
                line = place + 1
                continue
            first, stop = max(line, place - reaches[place]), place + 1
            while stop < len(ids) and stop <= place + reaches[place] and ids[stop] != END:
                stop += 1
            if stop - first < 2:
                continue
            for k in range(count):
                rows[k] = noise[place, k - 1] if k else ids[place]

            # Skip-gram takes each neighbour in turn, and CBOW the mean of all in one turn.
            size = stop - first if cbow else 1
            for turn in range(first, stop, size):
                if size == 1 and turn == place:
                    continue
                empty, share = True, one / np.float32(max(1, size - 1))
                for near in range(turn, turn + size):
                    if near != place and empty:
                        put(width, scratch, SOURCE, inputs, ids[near], share)
                        empty = False
                    elif near != place:
                        add(width, scratch, SOURCE, inputs, ids[near], share)
                for k in range(count):
                    score = dot(width, scratch, SOURCE, outputs, rows[k], bias[rows[k]])
                    grads[k] = min(max(score, -MAX_SCORE), MAX_SCORE)
                if place % 32 == 0 or rate == 0:
                    pairs += 1
                    for k in range(count):
                        total += math.log1p(math.exp(grads[k] if k else -grads[k]))
                for k in range(count):
                    slot = np.uint32((grads[k] + MAX_SCORE) * PER_UNIT) % np.uint32(len(SIGMOID))
                    grads[k] = rate * (np.float32(k == 0) - SIGMOID[slot])
                put(width, scratch, CHANGE, outputs, rows[0], grads[0])
                for k in range(count):
                    if nce:
                        bias[rows[k]] += grads[k]
                    elif k and rows[k] == rows[0]:
                        continue
                    if k:
                        add(width, scratch, CHANGE, outputs, rows[k], grads[k])
                    add(width, outputs, rows[k], scratch, SOURCE, grads[k])
                for near in range(turn, turn + size):
                    if near != place:
                        add(width, inputs, ids[near], scratch, CHANGE, one)
        return total, pairs

    kernel = numba.njit(learn, nogil=True, fastmath=True, error_model="numpy")
    # numba caches beside this file, or else in the user's cache folder. If it can write to
    # neither, each run compiles afresh.
    with suppress(RuntimeError):
        kernel.enable_caching()
    return kernel
