"""Features of annotated recordings, kept between probes in the user's cache folder."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from platformdirs import user_cache_path

from ncekit.data.frames import Block
from ncekit.data.recordings import Log, Recording, Skips, stamp
from ncekit.errors import InputError
from ncekit.files import PARTIAL
from ncekit.progress import progress, stage

MAX_BYTES, SUFFIX = 10**10, ".features"
# Raise it when the same model starts to give other features, or the files' form changes.
VERSION = "1"
Compute = Callable[[Sequence[Recording]], Iterator[Block]]


def place() -> Path:
    return Path(os.environ.get("NCEKIT_CACHE") or user_cache_path("ncekit", False))


def sizes() -> dict[Path, int]:
    """Of the cache's files, the oldest first."""
    files = [*place().glob(f"*{SUFFIX}"), *place().glob(f".*{SUFFIX}*{PARTIAL}")]
    return {file: stamp(file)[0] for file in sorted(files, key=lambda x: stamp(x)[1])}


class FeatureStore:
    """Features are rounded to float16, whether they are kept or not, so results don't depend on it.

    When it is full, the oldest files that this probe doesn't use make room. Then it keeps no more.
    """

    def __init__(self, recordings: Sequence[Recording], skips: Skips) -> None:
        self.folder = place()
        self.recordings, self.skips = recordings, skips
        self.keys = list(map(_key, recordings))
        self.spare: dict[Path, int] = {}
        self.room = 0
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            self.spare = sizes()
            used = sum(self.spare.values())
            self.room = min(MAX_BYTES, (shutil.disk_usage(self.folder).free + used) // 4) - used

    def hold(self, identity: str) -> None:
        """Keep these features from being dropped for others."""
        for number in range(len(self.recordings)):
            self.spare.pop(self._file(identity, number), None)

    def blocks(
        self, identity: str, compute: Compute, numbers: Sequence[int], title: str
    ) -> Iterator[Block]:
        """Of these recordings, in order. `identity` stands for what `compute` does."""
        total, done = sum(self.recordings[n].seconds for n in numbers), 0.0
        with progress(title) as update:
            for known, group in groupby(numbers, lambda n: self._file(identity, n).exists()):
                for own in ([n] for n in group) if known else [list(group)]:
                    seconds = sum(self.recordings[n].seconds for n in own)
                    with stage(None, update, done / total, (done := done + seconds) / total):
                        if known:
                            yield from self._read(identity, own[0])
                        else:
                            yield from self._computed(identity, compute, own)

    def _read(self, identity: str, number: int) -> Iterator[Block]:
        path = self._file(identity, number)
        try:
            with suppress(OSError):
                os.utime(path)
            with path.open("rb") as file:
                while len(head := np.load(file)):
                    first, fresh, last = head.tolist()
                    yield Block(number, first, np.load(file).astype("f4"), bool(fresh), bool(last))
        except (OSError, ValueError, EOFError) as error:
            path.unlink(missing_ok=True)
            raise InputError(f"{path}: was damaged, and is removed. Run this again.") from error

    def _computed(self, identity: str, compute: Compute, numbers: list[int]) -> Iterator[Block]:
        blocks = compute([self.recordings[number] for number in numbers])
        for order, own in groupby(blocks, lambda block: block.recording):
            final, keeping = self._file(identity, number := numbers[order]), True
            draft = final.with_name(f".{final.name}.{secrets.token_hex(4)}{PARTIAL}")
            try:
                with suppress(OSError):
                    draft.touch()
                for block in own:
                    values = block.values.clip(-6e4, 6e4).astype(np.float16)
                    head = [block.first, block.fresh, block.last]
                    keeping = (
                        keeping and self._make_room(values.nbytes) and _add(draft, head, values)
                    )
                    yield replace(block, recording=number, values=values.astype(np.float32))
                whole = self.recordings[number].name not in self.skips.causes
                if keeping and whole and _add(draft, []):
                    with suppress(OSError):
                        draft.replace(final)
            finally:
                with suppress(OSError):
                    draft.unlink()

    def _make_room(self, size: int) -> bool:
        while self.room <= size and self.spare:
            self.room += self.spare.pop(oldest := next(iter(self.spare)))
            with suppress(OSError):
                oldest.unlink()
        self.room -= size
        return self.room > 0

    def _file(self, identity: str, number: int) -> Path:
        name = hashlib.sha256((VERSION + identity + self.keys[number]).encode()).hexdigest()[:32]
        return self.folder / f"{name}{SUFFIX}"


def _add(draft: Path, *arrays: ArrayLike) -> bool:
    """False if the disk is full, or another run has removed the draft to make room."""
    try:
        with draft.open("rb+") as file:
            file.seek(0, os.SEEK_END)
            for array in arrays:
                np.save(file, array)
    except OSError:
        return False
    return True


def _key(recording: Recording) -> str:
    """A file goes by its path, size and time of change, and all else by its numbers."""
    if isinstance(source := recording.source, Path):
        return repr((str(source.resolve()), stamp(source)))
    digest = hashlib.sha256()
    for array in (source.times, source.values) if isinstance(source, Log) else (source,):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
