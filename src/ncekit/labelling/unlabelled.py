"""An encoder's features of unlabelled data, for labels to be propagated through."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ncekit.data.frames import RowSample
from ncekit.data.recordings import Recording
from ncekit.evaluation.intervals import Array
from ncekit.labelling.propagation import Graph

MAX_ROWS, MAX_NUMBERS, MAX_SCORES = 100_000, 80_000_000, 1 << 23
"""The most rows, features of all rows, and rows times classes. More are sampled at random."""
VALIDATION_ROWS, MIN_ROWS_A_CLASS = 4000, 10


@dataclass(frozen=True)
class Pool:
    """A random sample of the unlabelled rows, which is all of them if they fit."""

    rows: Any
    total: int
    files: set[tuple[Path, str | None]] = field(repr=False)

    @classmethod
    def draw(cls, parts: Iterable[Any], recordings: Sequence[Recording], classes: int) -> "Pool":
        sample = RowSample()
        for rows in parts:
            width = rows.shape[1] if isinstance(rows, np.ndarray) else 1
            sample.add([rows], min(MAX_ROWS, MAX_NUMBERS // width, MAX_SCORES // classes))
        return cls(next(iter(sample.arrays()), np.zeros((0, 0))), sample.total, _files(recordings))

    @property
    def size(self) -> int:
        return int(self.rows.shape[0])

    def shares_a_file(self, recordings: Sequence[Recording]) -> bool:
        return not self.files.isdisjoint(_files(recordings))


@dataclass(frozen=True)
class Graphs:
    """The graphs over some columns of a pool. Each is built when it is first used."""

    pool: Pool
    columns: Array | slice
    classes: int

    @cached_property
    def whole(self) -> Graph:
        return Graph(self.pool.rows[:, self.columns], self.classes)

    @cached_property
    def quick(self) -> Graph:
        """That of a sample, for the many fits of validation and of learning curves."""
        if self.pool.size <= (most := max(VALIDATION_ROWS, 4 * MIN_ROWS_A_CLASS * self.classes)):
            return self.whole
        sample = np.random.default_rng(0).permutation(self.pool.size)[:most]
        return Graph(self.pool.rows[sample][:, self.columns], self.classes)


def _files(recordings: Sequence[Recording]) -> set[tuple[Path, str | None]]:
    paths = ((Path(x.name), x.part) for x in recordings)
    return {(path.resolve(), part) for path, part in paths if path.is_file()}
