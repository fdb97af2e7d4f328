"""Fingerprints of input, by which `--resume` tells whether it is still the same."""

import hashlib
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ncekit.data.arrays import to_numpy
from ncekit.data.recordings import file_stamp

HASHED_BYTES = 1 << 26


def of_content(file: Path) -> str:
    """Return the SHA-256 digest of a file."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def of_files(files: Iterable[Path]) -> Iterator[str]:
    """Yield each file's fingerprint: by content for the first 64 MB, then by size and time."""
    left = HASHED_BYTES
    for file in files:
        size, changed = file_stamp(file)
        fingerprint = f"{size} {changed}"
        if not os.path.isfile(file):  # noqa: PTH113
            # A pipe can be read only once, and gives something new each time.
            fingerprint = secrets.token_hex() if changed else fingerprint
        elif size <= left:
            left -= size
            with suppress(OSError):
                fingerprint = of_content(file)
        yield fingerprint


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
        yield from _serialise([getattr(data, "index", None), [(x, data[x]) for x in data.columns]])
    elif hasattr(data, "__array__") or hasattr(data, "__array_interface__"):
        array = to_numpy("the data", data)
        yield repr((array.dtype, array.shape)).encode()
        for part in np.array_split(np.atleast_1d(array), 1 + array.nbytes // HASHED_BYTES):
            yield repr(part.tolist()).encode() if array.dtype.hasobject else part.tobytes()
    elif is_dataclass(data):
        yield from _serialise(list(vars(data).values()))
    elif isinstance(data, list | tuple):
        yield b"[%d" % len(data)
        for item in data:
            yield from _serialise(item)
    else:
        raise TypeError(type(data))
