"""Files, folders, tables and strings, each as lines that are read as they are needed."""

import gzip
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from ncekit.data import tables
from ncekit.data.options import TableOptions
from ncekit.data.recordings import column_names, find_files, list_files, shown
from ncekit.data.tables.reading import encoding_error
from ncekit.errors import InputError

SUFFIXES = {".txt", ".text", ".md", ".rst", ".gz"}
MAX_PIECE, SAMPLE_LINES = 1 << 18, 300
# A .gz file may unpack to this many characters, and so many more for each of its bytes.
FREE_CHARACTERS, MAX_RATIO = 1 << 24, 200
LAST_SPACE = re.compile(r".*\s", re.DOTALL)
Line = str | list[str]
"""A list is a whole line's tokens. A string with no line end goes on in the next."""


@dataclass(frozen=True)
class TextFile:
    """A text file, which may be compressed with gzip."""

    path: Path
    options: TableOptions

    @property
    def name(self) -> str:
        return shown(self.path)

    def lines(self) -> Iterator[Line]:
        """Yield the lines. A very long one comes in pieces, which are cut at spaces if possible."""
        encoding = self.options.encoding or "utf-8"
        opener: Any = gzip.open if self.path.suffix.lower() == ".gz" else open
        try:
            with opener(self.path, "rt", encoding=encoding) as file:
                piece = file.readline(MAX_PIECE).removeprefix("\ufeff")
                left = FREE_CHARACTERS + MAX_RATIO * self.path.stat().st_size
                while piece:
                    if (left := left - len(piece)) < 0 and opener is gzip.open:
                        raise InputError(
                            f"{self.name}: unpacks to over {MAX_RATIO} times its size. "
                            "If it is meant to, unpack it first."
                        )
                    if "\0" in piece:
                        raise encoding_error(self.name, encoding, "it has zero bytes")
                    rest = ""
                    if piece[-1] != "\n" and len(piece) < MAX_PIECE - 1:
                        piece += "\n"
                    elif piece[-1] != "\n" and (head := LAST_SPACE.match(piece)):
                        piece, rest = head[0], piece[head.end() :]
                    yield piece
                    piece = rest + file.readline(MAX_PIECE) or "\n" * (piece[-1] != "\n")
        except (UnicodeError, LookupError) as error:
            raise encoding_error(self.name, encoding, error) from error
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{self.name}: isn't a whole .gz file. Copy it again.") from error
        except OSError as error:
            raise InputError(f"{self.name}: {error.strerror}. Check the file.") from error


@dataclass(frozen=True)
class TextRows:
    """Texts in memory. Each counts as one line, whatever line breaks it holds."""

    name: str
    rows: Sequence[Line]

    def lines(self) -> Iterator[Line]:
        return (x + "\n" if isinstance(x, str) else x for x in self.rows)


@dataclass(frozen=True)
class TextColumn(TextFile):
    """The `text` column of a table in a file."""

    def lines(self) -> Iterator[Line]:
        table = tables.read_table(self.path, "text", self.options)
        return TextRows(self.name, text_column(table)).lines()


Source = TextFile | TextRows


def find(data: Any, options: TableOptions) -> list[Source]:
    """List the sources in paths, a data frame's `text` column, strings, or lists of tokens."""
    if hasattr(data, "columns"):
        return [TextRows("the data frame", text_column(tables.read_table(data)))]
    whole = isinstance(data, str | os.PathLike) or not isinstance(data, Iterable)
    if not (items := [data] if whole else list(data)):
        raise InputError("No text was given. Pass files, folders or strings.")
    if all(map(_is_path, items)) or (whole and re.fullmatch(r"[!-~]+", str(data))):
        # A folder's tables are usually its labels.
        files = [x for path in map(Path, items) for x in find_files([path], suffixes_in(path))]
        kinds = dict.fromkeys(tables.SUFFIXES, TextColumn)
        return [kinds.get(x.suffix.lower(), TextFile)(x, options) for x in files]
    return [TextRows("the text", [_check_line(number, item) for number, item in enumerate(items)])]


def is_text(data: Any) -> bool:
    """Whether data in memory holds strings, or has a column called `text`."""
    if hasattr(data, "columns"):
        return "text" in (str(name).lower() for name in column_names(data))
    is_sequence = isinstance(data, Iterable) and hasattr(data, "__len__")
    first = data if isinstance(data, str) or not is_sequence else next(iter(data), None)
    if isinstance(first, str):
        is_long = len(first.split()) > 2 or len(first) > 255 or "\u3002" in first
        return is_long and not (_is_path(first) or re.search(r"\.\w{2,4}$", first))
    return isinstance(first, list | tuple) and bool(first) and isinstance(first[0], str)


def text_column(table: tables.Table) -> list[str]:
    """Return the `text` column as it is written, since a text may well be "NA"."""
    return ["" if x is None else str(x) for x in table.array("text").to_pylist()]


def whole_lines(lines: Iterable[Line]) -> Iterator[str]:
    """Join the pieces of each line, and strip it."""
    pieces = []
    for line in lines:
        pieces.append(line if isinstance(line, str) else " ".join(line) + "\n")
        if pieces[-1].endswith("\n"):
            yield "".join(pieces).strip()
            pieces = []


def suffixes_in(path: Path) -> set[str]:
    """Return the suffixes to read under a path. Tables count only if it has no text files."""
    has_text = any(file.suffix.lower() in SUFFIXES for file in list_files([path]))
    return SUFFIXES if has_text else SUFFIXES | tables.SUFFIXES


def first_lines(source: Source) -> list[Line]:
    """Return a source's first lines, or none if it is unreadable, which a full read reports."""
    with suppress(InputError):
        lines, size = [], 0
        for line in islice(source.lines(), SAMPLE_LINES):
            lines.append(line)
            if (size := size + len(line)) > 1 << 18:
                break
        return lines
    return []


def _is_path(item: Any) -> bool:
    """Whether an item is a path: it exists, or is one word that ends as a file of text does."""
    if not isinstance(item, str):
        return isinstance(item, os.PathLike)
    named = len(item.split()) == 1 and Path(item).suffix.lower() in SUFFIXES | tables.SUFFIXES
    return named or (item.strip(".") != "" and os.path.exists(item))  # noqa: PTH110


def _check_line(number: int, item: Any) -> Line:
    if isinstance(item, str):
        return item
    tokens = list(item) if isinstance(item, Iterable) else [item]
    if not all(isinstance(token, str) for token in tokens):
        raise InputError(
            f"Item {number} is {item!r:.60}. Give paths, or strings, or lists of tokens."
        )
    return tokens
