"""Finding recordings, and keeping count of those that can't be read."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ncekit import team
from ncekit.errors import InputError, warn
from ncekit.files import PathLike

Floats = NDArray[np.float32]
Numbers = NDArray[np.float64]
Ints = NDArray[np.int64]


@dataclass(frozen=True)
class Recording:
    name: str
    source: Path | Floats
    rate: int
    seconds: float


@dataclass
class Skips:
    """The files left out so far. If `strict`, the first one is an error instead."""

    strict: bool
    causes: dict[str, str] = field(default_factory=dict)

    @property
    def paths(self) -> list[str]:
        return list(self.causes)

    @contextmanager
    def tolerating(self, name: str, alone: bool = False) -> Iterator[None]:
        """Skip `name` if the block finds it unreadable, unless it is `alone` in the input."""
        try:
            yield
        except InputError as error:
            if self.strict or alone:
                raise
            self._note(name, str(error))

    def pool(self) -> None:
        """Learn what the team's other processes have skipped."""
        for causes in team.current().every(dict(self.causes)):
            for name, cause in causes.items():
                self._note(name, cause)

    def _note(self, name: str, cause: str) -> None:
        if name not in self.causes:
            self.causes[name] = cause
            warn(f"Skipped {cause}")


def find_files(paths: Iterable[PathLike], suffixes: Collection[str]) -> list[Path]:
    """Files as given, and those with `suffixes` under each folder, sorted."""
    found = []
    for path in map(Path, paths):
        if not path.exists():
            raise InputError(f"{path}: no such file or folder. Check the path.")
        if not path.is_dir():
            found.append(path)
            continue
        files = sorted(_walk(path, set()))
        wanted = [file for file in files if file.suffix.lower() in suffixes]
        others = sorted({file.suffix.lower() or file.name for file in files} - set(suffixes))
        kinds = ", ".join(others[:6])
        if not wanted:
            raise InputError(
                f"{path}: no files to read{f', only {kinds}' if others else ''}. "
                f"Give a folder with any of {', '.join(sorted(suffixes))}."
            )
        if others:
            warn(f"{path}: left out {len(files) - len(wanted):,} of another kind ({kinds}).")
        found += wanted
    return found


def _walk(folder: Path, above: set[Path]) -> Iterator[Path]:
    """Follows links, but not in circles. Hidden names, such as macOS's `._a.wav`, aren't data."""
    if (real := folder.resolve()) in above:
        return
    try:
        entries = [entry for entry in os.scandir(folder) if not entry.name.startswith(".")]
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}. Check its permissions.") from error
    for entry in entries:
        if entry.is_dir():
            yield from _walk(folder / entry.name, above | {real})
        else:
            yield folder / entry.name
