"""Writing rows to .npz, .parquet or .csv, in bounded memory."""

import io
import re
import tempfile
import zipfile
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ncekit import team
from ncekit.data.recordings import Skips
from ncekit.errors import InputError
from ncekit.files import check_writable, replacing

Columns = dict[str, NDArray[Any]]
CHUNK_NUMBERS = 1 << 22
FORMULA = re.compile(r"[=+\-@\t\r]")


@dataclass(frozen=True)
class Written:
    rows: int
    recordings: int
    skipped: list[str]


def check_output(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS or path.is_dir():
        raise InputError(f"{path}: name a file that ends in {', '.join(_WRITERS)}.")
    check_writable(path.parent)


def write_rows(
    path: Path, parts: Iterable[tuple[int, Columns]], names: Sequence[str], skips: Skips
) -> Written:
    """Write the columns of each recording, given by its number in `names`.

    The rows wait on disk first: a format may need their count, and a recording that fails part of
    the way through must leave none.
    """
    parts = team.current().collect(parts, path.parent)
    if not team.current().writes:
        deque(parts, 0)
        skips.pool()
        return Written(0, 0, [])
    with replacing(path) as temporary, ExitStack() as stack:
        spool = _Spool(lambda: stack.enter_context(tempfile.TemporaryFile(dir=path.parent)), names)
        for number, columns in parts:
            spool.add(number, columns)
        skips.pool()
        spool.drop(skips.causes)
        if not spool.rows:
            raise InputError("None of the files could be read. See the causes above.")
        _WRITERS[path.suffix.lower()](temporary, spool)
    return Written(spool.rows, int(spool.kept.sum()), skips.paths)


def write_columns(path: Path, columns: Columns) -> None:
    """A table that is in memory, and has no paths."""
    with replacing(path) as temporary:
        spool = _Spool(io.BytesIO, [""])
        spool.examples.clear()
        spool.add(0, columns)
        _WRITERS[path.suffix.lower()](temporary, spool)


class _Spool:
    def __init__(self, new_file: Callable[[], IO[bytes]], names: Sequence[str]) -> None:
        self.new_file, self.names = new_file, np.array(names)
        self.counts, self.kept = np.zeros(len(names), np.int64), np.ones(len(names), bool)
        self.files: dict[str, IO[bytes]] = {}
        self.examples: Columns = {"path": self.names[:0]}

    @property
    def rows(self) -> int:
        return int(self.counts[self.kept].sum())

    def add(self, number: int, columns: Columns) -> None:
        for name, values in columns.items():
            if name not in self.files:
                self.files[name], self.examples[name] = self.new_file(), values[:0].copy()
            self.files[name].write(values.tobytes())
        self.counts[number] += len(values)

    def drop(self, names: Collection[str]) -> None:
        self.kept = np.array([name not in names for name in self.names])

    def chunks(self, name: str) -> Iterator[NDArray[Any]]:
        """One column, cut at the same rows as every other."""
        row = sum(np.prod(x.shape[1:], dtype=int) * x.itemsize for x in self.examples.values())
        size, ends, example = (
            max(1, 4 * CHUNK_NUMBERS // row),
            self.counts.cumsum(),
            self.examples[name],
        )
        if name in self.files:
            self.files[name].seek(0)
        for first in range(0, ends[-1], size):
            owners = ends.searchsorted(np.arange(first, min(first + size, ends[-1])), side="right")
            if name in self.files:
                values = np.empty((len(owners), *example.shape[1:]), example.dtype)
                self.files[name].readinto(values.view(np.uint8).data)  # type: ignore[attr-defined]
            else:
                values = self.names[owners]
            yield values if self.kept.all() else values[self.kept[owners]]

    def tables(self) -> Iterator[Columns]:
        for chunks in zip(*map(self.chunks, self.examples), strict=True):
            yield dict(zip(self.examples, chunks, strict=True))


def _write_npz(path: Path, spool: _Spool) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, example in spool.examples.items():
            header = np.lib.format.header_data_from_array_1_0(example)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                shape = (spool.rows, *example.shape[1:])
                np.lib.format.write_array_header_1_0(member, header | {"shape": shape})
                for chunk in spool.chunks(name):
                    member.write(chunk.tobytes())


def _write_parquet(path: Path, spool: _Spool) -> None:
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    def table(columns: Columns) -> Any:
        return pa.table(
            {
                name: x if x.ndim == 1 else pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1])
                for name, x in columns.items()
            }
        )

    schema = table(spool.examples).schema
    with ParquetWriter(path, schema, use_dictionary=["path", "label"]) as writer:
        for columns in spool.tables():
            writer.write_table(table(columns))


def _write_csv(path: Path, spool: _Spool) -> None:
    import pyarrow as pa
    from pyarrow.csv import CSVWriter

    def table(columns: Columns) -> Any:
        flat: Columns = {}
        for name, x in columns.items():
            if x.ndim == 2:
                flat |= {f"{name}_{number}": column for number, column in enumerate(x.T.copy())}
            else:
                flat[name] = _as_text(x) if x.dtype.kind == "U" else x
        return pa.table(list(flat.values()), _as_text(np.array(list(flat))).tolist())

    with CSVWriter(str(path), table(spool.examples).schema) as writer:
        for columns in spool.tables():
            writer.write_table(table(columns))


def _as_text(cells: NDArray[np.str_]) -> NDArray[np.str_]:
    """A leading apostrophe stops a spreadsheet from running a cell as a formula."""
    distinct, which = np.unique(cells, return_inverse=True)
    return np.array([f"'{cell}" if FORMULA.match(cell) else cell for cell in distinct], str)[which]


_WRITERS = {".npz": _write_npz, ".parquet": _write_parquet, ".csv": _write_csv}
