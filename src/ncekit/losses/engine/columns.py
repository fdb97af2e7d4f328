"""Cutting rows into blocks, and reading and writing one score of each row in them."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor


class ColumnIndex:
    """One column for each row of a panel, such as its target, to read or write in any block."""

    def __init__(self, columns: Tensor | None) -> None:
        self.columns = None if columns is None else columns[..., None]
        # Knowing their range saves looking in most blocks. A GPU has few, and shouldn't wait.
        self.low, self.high = -math.inf, math.inf
        if columns is not None and columns.is_cpu:
            self.low, self.high = map(int, columns.aminmax())

    def take(self, block: Tensor, first: int, into: Tensor) -> None:
        """Move the values that are in this block to `into`, and leave −∞."""
        if (old := self.put(block, first, -math.inf)) is not None:
            into += old

    def put(self, block: Tensor, first: int, values: Tensor | float) -> Tensor | None:
        """Write `values` at the columns that lie in this block, which starts at column `first`.

        Returns what they replace, with 0 for rows whose column isn't in this block, or None if the
        block is known to hold none.
        """
        last = first + block.shape[2] - 1
        if self.columns is None or self.high < first or self.low > last:
            return None
        local = self.columns.clamp(first, last)
        inside, local = local == self.columns, local - first
        old = block.gather(2, local)
        new = torch.where(inside, values, old).to(block.dtype)
        # As integers, since scatter makes a float32 copy of a whole block in half precision.
        kind = torch.int16 if block.dtype.itemsize == 2 else block.dtype
        block.view(kind).scatter_(2, local, new.view(kind))
        return old.where(inside, 0)


def piece_size(count: int, most: int) -> int:
    """Return the size of the fewest equal pieces of at most `most`."""
    return math.ceil(count / math.ceil(count / most))


def slices(count: int, size: int) -> Iterator[slice]:
    return (slice(first, first + size) for first in range(0, count, size))
