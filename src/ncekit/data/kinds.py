"""Which kind of data a command has been given: sound, series, images or text."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ncekit.data import tables
from ncekit.data.images import sources as images
from ncekit.data.recordings import holds_numbers, paths_in, stamp, walk
from ncekit.data.text import sources as text
from ncekit.data.text.tokens import sample
from ncekit.errors import InputError
from ncekit.settings.tables import TableOptions

WRITTEN = ("series", "text")
SNIFFED = 20
TEXT_HEADER = re.compile(r"(^|[,;\t|])\W*text\W*($|[,;\t|])", re.IGNORECASE)


def kind_of(data: Any, suffixes: Mapping[str, Collection[str]], options: TableOptions) -> str:
    """The kind whose `suffixes` most files have. Plain arrays are sound."""
    if text.is_text(data):
        return "text"
    if images.holds_images(data):
        return "image"
    if paths := paths_in(data):
        files = [file for x in map(Path, paths) for file in (walk(x) if x.is_dir() else [x])]
        return _of_files(files, suffixes, options)
    frames = isinstance(data, list | tuple) and all(hasattr(item, "columns") for item in data)
    is_series = frames or hasattr(data, "columns") or getattr(data, "ndim", 0) == 3
    return "series" if is_series else "audio"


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
    if path.suffix.lower() in (".parquet", *tables.WORKBOOKS):
        with suppress(InputError):
            return tables.read_quietly(path, options=options).has("text")
        return False
    lines = [str(x)[:500] for x in sample(text.File(path, options)) if str(x).strip()]
    if path.suffix.lower() not in text.SUFFIXES:
        return any(map(TEXT_HEADER.search, lines[: 5 + (options.header_row or 0)]))
    later = lines[len(lines) // 2 :]
    numbers = sum(2 * sum(map(str.isdigit, x)) > sum(map(str.isalpha, x)) for x in later)
    return numbers <= len(later) / 2
