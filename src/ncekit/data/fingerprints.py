"""Fingerprints of input, by which the cache and `--resume` tell whether it is still the same."""

import hashlib
import os
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ncekit.data.recordings import column_names, file_stamp, to_numpy
from ncekit.outputs import records

PIECE_BYTES = 1 << 26
WHOLE_BYTES, SAMPLES, SAMPLE_BYTES = 1 << 31, 4, 1 << 12


def of_file(file: Path) -> str:
    """Return text that changes with a file's content."""
    if not os.path.isfile(file):  # noqa: PTH113
        # A pipe can be read only once, and gives something new each time.
        return secrets.token_hex() if file_stamp(file)[1] else "absent"
    try:
        return records.digest(file)
    except OSError:
        return "unreadable"


def of_archive(files: Iterable[Path]) -> Iterator[str]:
    """Yield the fingerprints of files of which a fit reads a bounded sample.

    So that this is bounded too, files past the first 2 GB go by a sample, their size and time.
    """
    left = WHOLE_BYTES
    for file in files:
        size, changed = file_stamp(file)
        if size <= left:
            left -= size
            yield of_file(file)
        else:
            yield f"{size} {changed} {_of_samples(file, size)}"


def _of_samples(file: Path, size: int) -> str:
    digest = hashlib.sha256()
    try:
        with file.open("rb", buffering=0) as stream:
            for start in np.linspace(0, max(0, size - SAMPLE_BYTES), SAMPLES).astype(int):
                stream.seek(start)
                digest.update(stream.read(SAMPLE_BYTES))
    except OSError:
        return "unreadable"
    return digest.hexdigest()


def of_data(data: Any) -> str | None:
    """Hash arrays, data frames, images, text, or lists of those. Return None for other data."""
    digest = hashlib.sha256()
    try:
        for piece in _serialise(data):
            digest.update(piece)
    except (TypeError, ValueError, RuntimeError):
        return None
    return digest.hexdigest()


def _serialise(data: Any) -> Iterator[bytes]:
    if data is None or np.isscalar(data) or isinstance(data, os.PathLike):
        yield repr(data).encode()
    elif hasattr(data, "columns"):
        # Only pandas has an index, which may be the clock.
        columns = [(name, data[name]) for name in column_names(data)]
        yield from _serialise([getattr(data, "index", None), columns])
    elif hasattr(data, "__array__") or hasattr(data, "__array_interface__"):
        array = to_numpy("the data", data)
        yield repr((array.dtype, array.shape)).encode()
        for part in np.array_split(np.atleast_1d(array), 1 + array.nbytes // PIECE_BYTES):
            yield repr(part.tolist()).encode() if array.dtype.hasobject else part.tobytes()
    elif is_dataclass(data):
        yield from _serialise(list(vars(data).values()))
    elif isinstance(data, list | tuple):
        yield b"[%d" % len(data)
        for item in data:
            yield from _serialise(item)
    else:
        raise TypeError(type(data))
