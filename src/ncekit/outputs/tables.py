"""Writing rows to .npz, .parquet or .csv, in bounded memory."""

import re
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ncekit.errors import InputError
from ncekit.outputs.files import PathLike
from ncekit.outputs.output import Output

Columns = dict[str, NDArray[Any]]
# Text that already begins with apostrophes gets one more, so that `unescape_formula` can undo it.
FORMULA = re.compile(r"'*[=+\-@\t\r]")


class ChunkedTable(Protocol):
    """A table that is read a chunk of rows at a time."""

    @property
    def examples(self) -> Columns:
        """Each column with no rows, which gives its name, type and width."""

    @property
    def rows(self) -> int: ...

    def chunks(self, name: str) -> Iterator[NDArray[Any]]:
        """Yield one column in chunks, which end at the same rows as every other column's."""


def check_table_name(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS or path.is_dir():
        raise InputError(f"{path}: name a file that ends in {', '.join(_WRITERS)}.")


def claim_table(path: PathLike, overwrite: bool = False, inputs: Iterable[Path] = ()) -> Output:
    """Claim an output whose name must be that of a table."""
    check_table_name(Path(path))
    return Output.claim(path, overwrite, inputs)


def write_table(output: Output, table: Columns | ChunkedTable, within: Path | None = None) -> None:
    """Write a table in the format of its suffix, by way of a temporary file in `within`."""
    chunked = _InMemoryTable(table) if isinstance(table, dict) else table
    with output.writing(within) as temporary:
        _WRITERS[output.path.suffix.lower()](temporary, chunked)


@dataclass(frozen=True)
class _InMemoryTable:
    """A table of arrays that are all in memory, and so form a single chunk."""

    columns: Columns

    @property
    def examples(self) -> Columns:
        return {name: x[:0] for name, x in self.columns.items()}

    @property
    def rows(self) -> int:
        return len(next(iter(self.columns.values())))

    def chunks(self, name: str) -> Iterator[NDArray[Any]]:
        yield np.ascontiguousarray(self.columns[name])


def _row_chunks(table: ChunkedTable) -> Iterator[Columns]:
    names = list(table.examples)
    for chunks in zip(*map(table.chunks, names), strict=True):
        yield dict(zip(names, chunks, strict=True))


def _write_npz(path: Path, source: ChunkedTable) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, example in source.examples.items():
            header = np.lib.format.header_data_from_array_1_0(example)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                shape = (source.rows, *example.shape[1:])
                np.lib.format.write_array_header_1_0(member, header | {"shape": shape})
                for chunk in source.chunks(name):
                    member.write(chunk.tobytes())


def _write_parquet(path: Path, source: ChunkedTable) -> None:
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    def table(columns: Columns) -> Any:
        return pa.table(
            {
                name: x if x.ndim == 1 else pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1])
                for name, x in columns.items()
            }
        )

    schema = table(source.examples).schema
    with ParquetWriter(path, schema, use_dictionary=["path", "label"]) as writer:
        for columns in _row_chunks(source):
            writer.write_table(table(columns))


def _write_csv(path: Path, source: ChunkedTable) -> None:
    from pyarrow.csv import CSVWriter

    def table(columns: Columns) -> Any:
        flat: Columns = {}
        for name, x in columns.items():
            if x.ndim == 2:
                flat |= {f"{name}_{number}": column for number, column in enumerate(x.T.copy())}
            else:
                flat[name] = escape_formulas(x) if x.dtype.kind in "UO" else x
        return arrow_table(flat).rename_columns(escape_formulas(np.array(list(flat))).tolist())

    with CSVWriter(str(path), table(source.examples).schema) as writer:
        for columns in _row_chunks(source):
            writer.write_table(table(columns))


def arrow_table(columns: Columns) -> Any:
    """Make a `pyarrow.Table` of flat columns. Text may be held as objects, to save memory."""
    import pyarrow as pa

    kinds = {name: pa.string() if x.dtype == object else None for name, x in columns.items()}
    return pa.table({name: pa.array(x, kinds[name]) for name, x in columns.items()})


def escape_formulas(cells: NDArray[np.str_]) -> NDArray[np.str_]:
    """Put an apostrophe before each cell that a spreadsheet would run as a formula."""
    texts = cells.tolist()
    if not (formulas := set(filter(FORMULA.match, set(texts)))):
        return cells
    escaped = [f"'{text}" if text in formulas else text for text in texts]
    return np.array(escaped, object if cells.dtype == object else str)


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that `escape_formulas` put before a cell."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


_WRITERS = {".npz": _write_npz, ".parquet": _write_parquet, ".csv": _write_csv}
