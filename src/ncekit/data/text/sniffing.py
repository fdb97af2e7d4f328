"""Telling files of words from files of numbers."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from ncekit.data.recordings import stamp, walk
from ncekit.data.tables import read_table
from ncekit.data.text.sources import SUFFIXES, File
from ncekit.data.text.tokens import sample
from ncekit.errors import InputError
from ncekit.files import PathLike
from ncekit.settings.tables import TableOptions

HEADER = re.compile(r"(^|[,;\t|])\W*text\W*($|[,;\t|])", re.IGNORECASE)


def looks_like_text(
    paths: Sequence[PathLike], suffixes: Collection[str], options: TableOptions
) -> bool:
    """By the largest file with one of these suffixes. A table must have a `text` column."""
    files = (file for x in map(Path, paths) for file in (walk(x) if x.is_dir() else [x]))
    path = max((x for x in files if x.suffix.lower() in suffixes), key=stamp)
    if path.suffix.lower() in (".parquet", ".xlsx"):
        with suppress(InputError):
            return read_table(path, options=options).has("text")
    lines = [str(x)[:500] for x in sample(File(path, options)) if str(x).strip()]
    if path.suffix.lower() not in SUFFIXES:
        return any(map(HEADER.search, lines[:5]))
    digits = sum(sum(map(str.isdigit, x)) > sum(map(str.isalpha, x)) for x in lines)
    return digits <= len(lines) / 2
