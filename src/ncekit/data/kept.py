"""Features of annotated recordings, kept between probes in the user's cache folder."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from ncekit.data.frames import Block
from ncekit.data.recordings import Log, Recording, Skips, stamp
from ncekit.errors import InputError
from ncekit.files import PARTIAL, replacing
from ncekit.progress import progress, stage

MAX_BYTES, SUFFIX = 10**10, ".features"
# Raise it when the same model starts to give other features, or the files' form changes.
VERSION = "1"
Compute = Callable[[Sequence[Recording]], Iterator[Block]]


class Kept:
    """Features are rounded to float16, whether they are kept or not, so results don't depend on it.

    When it is full, the oldest files that this probe doesn't use make room. Then it keeps no more.
    """

    def __init__(self, recordings: Sequence[Recording], skips: Skips) -> None:
        self.folder = Path(os.environ.get("NCEKIT_CACHE") or user_cache_path("ncekit", False))
        self.recordings, self.skips = recordings, skips
        self.keys = list(map(_key, recordings))
        self.spare: dict[Path, int] = {}
        self.room = 0
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            files = [*self.folder.glob(f"*{SUFFIX}"), *self.folder.glob(f".*{SUFFIX}*{PARTIAL}")]
            for file in sorted(files, key=lambda x: stamp(x)[1]):
                self.spare[file] = stamp(file)[0]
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
        for place, own in groupby(blocks, lambda block: block.recording):
            number = numbers[place]
            with suppress(_NotKeptError), ExitStack() as stack:
                file = None
                if self._make_room(0):
                    with suppress(InputError, OSError):
                        temporary = stack.enter_context(replacing(self._file(identity, number)))
                        file = stack.enter_context(temporary.open("wb"))
                for block in own:
                    values = block.values.clip(-6e4, 6e4).astype(np.float16)
                    if file and not self._make_room(values.nbytes):
                        file = None
                    if file:
                        np.save(file, [block.first, block.fresh, block.last])
                        np.save(file, values)
                    yield replace(block, recording=number, values=values.astype(np.float32))
                if not file or self.recordings[number].name in self.skips.causes:
                    raise _NotKeptError
                np.save(file, [])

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


class _NotKeptError(Exception):
    """Leaves a recording's file unfinished, so that it vanishes."""


def _key(recording: Recording) -> str:
    """A file goes by its path, size and time of change, and all else by its numbers."""
    if isinstance(source := recording.source, Path):
        return repr((str(source.resolve()), stamp(source)))
    digest = hashlib.sha256()
    for array in (source.times, source.values) if isinstance(source, Log) else (source,):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
