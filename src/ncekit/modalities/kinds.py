"""Which kind of data a command has been given: sound, series, images or text."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ncekit.data import tables
from ncekit.data.images import sources as images
from ncekit.data.recordings import holds_numbers, list_files, paths_in, stamp
from ncekit.data.text import sources as text
from ncekit.data.text.tokens import sample
from ncekit.errors import InputError
from ncekit.settings.tables import TableOptions

WRITTEN = ("series", "text")
SNIFFED = 20


def kind_of(data: Any, suffixes: Mapping[str, Collection[str]], options: TableOptions) -> str:
    """The kind whose `suffixes` most files have. Plain arrays are sound."""
    if text.is_text(data):
        return "text"
    if images.holds_images(data):
        return "image"
    if paths := paths_in(data):
        return _of_files(list_files(paths), suffixes, options)
    frames = isinstance(data, list | tuple) and all(hasattr(item, "columns") for item in data)
    is_series = frames or hasattr(data, "columns") or getattr(data, "ndim", 0) == 3
    return "series" if is_series else "audio"


def kind_of_file(
    file: Path, suffixes: Mapping[str, Collection[str]], options: TableOptions
) -> str | None:
    """None if neither its suffix nor its content is of any kind."""
    if any(file.suffix.lower() in own for own in suffixes.values()) or holds_numbers(file):
        return _of_files([file], suffixes, options)
    return None


def has_column(path: Path, name: str, options: TableOptions) -> bool:
    """Whether a table's header has this name. Only the top of a text file is read."""
    if path.suffix.lower() in (".parquet", *tables.WORKBOOKS):
        with suppress(InputError):
            return tables.read_quietly(path, name, options).has(name)
        return False
    lines = sample(text.File(path, options))[: 5 + (options.header_row or 0)]
    cell = re.compile(rf"(^|[,;\t|])\W*{name}\W*($|[,;\t|])", re.IGNORECASE)
    return any(cell.search(str(line)[:2000]) for line in lines)


def _of_files(
    files: Sequence[Path], suffixes: Mapping[str, Collection[str]], options: TableOptions
) -> str:
    # Tables and text lose a tie, as other files often come each with its notes.
    kinds = sorted(suffixes, key=WRITTEN.__contains__)
    votes = {kind: [x for x in files if x.suffix.lower() in suffixes[kind]] for kind in kinds}
    kind = max(kinds, key=lambda kind: len(votes[kind]))
    if not votes[kind] or kind in WRITTEN:
        others = sorted({*files}.difference(*votes.values()))
        tried = others[:: 1 + len(others) // SNIFFED]
        if sum(map(holds_numbers, tried)) * len(others) > len(votes[kind]) * len(tried):
            return "series"
    if kind not in WRITTEN:
        return kind
    return "text" if _is_text(max(votes[kind], key=stamp), options) else "series"


def _is_text(path: Path, options: TableOptions) -> bool:
    """Whether a table has a `text` column, or another file has more words than numbers."""
    if path.suffix.lower() not in text.SUFFIXES:
        return has_column(path, "text", options)
    lines = [str(x)[:500] for x in sample(text.File(path, options)) if str(x).strip()]
    later = lines[len(lines) // 2 :]
    numbers = sum(2 * sum(map(str.isdigit, x)) > sum(map(str.isalpha, x)) for x in later)
    return numbers <= len(later) / 2
