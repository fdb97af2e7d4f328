"""Finding the recording that an annotation belongs to, by its name."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path, PureWindowsPath

from ncekit.data.recordings import find_files
from ncekit.errors import InputError

# What Raven and people put after a recording's name.
ENDING = re.compile(
    r"(^|[\W_]+)(table\.\d+|birdnet|selections?|table|labels?|track|annotations?|marks|raven|audacity)$"
)
MAX_ENTRIES = 200_000


class Finder:
    """Looks in `given`. Or else beside the annotation, under `folder`, and under the one above."""

    def __init__(self, folder: Path, given: Path | None, suffixes: Collection[str]) -> None:
        self.folder, self.given, self.suffixes = folder, given, suffixes
        self.indexes: dict[tuple[Path, bool], dict[str, list[Path]]] = {}

    def beside(self, annotation: Path) -> Path:
        """The recording whose name the annotation's begins with, as in a.Table.1.selections.txt."""
        names = [annotation.stem.casefold()]
        while (shorter := ENDING.sub("", names[-1])) != names[-1]:
            names.append(shorter)
        if self.given and self.given.is_file() and annotation.parent == self.folder:
            names.append("")
        return self._find(annotation, names, annotation.resolve().parent.parts, annotation.stem)

    def named(self, annotation: Path, cell: str) -> Path:
        """The recording that a table names, though it may have been on another machine."""
        path = PureWindowsPath(cell)
        if not self.given and os.path.isfile(own := annotation.parent / cell.replace("\\", "/")):  # noqa: PTH113
            return own
        return self._find(
            annotation, [path.name.casefold(), path.stem.casefold()], path.parts[:-1], path.name
        )

    def _find(
        self, annotation: Path, names: list[str], folders: tuple[str, ...], shown: str
    ) -> Path:
        def likeness(file: Path) -> int:
            pairs = zip(file.resolve().parent.parts[::-1], folders[::-1], strict=False)
            return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))

        for index in self._indexes(annotation):
            for files in filter(None, map(index.get, names)):
                best, *others = sorted(files, key=likeness, reverse=True)
                if others and likeness(others[0]) == likeness(best):
                    raise InputError(
                        f"{annotation}: could belong to {best} or to {others[0]}. Give it its "
                        "recording's whole name, or name their folder with --recordings."
                    )
                return best
        where = self.given or f"{self.folder}, or the folder above it"
        raise InputError(
            f"{annotation}: no recording named {shown!r} is in {where}. "
            "Name it after its recording, or give the recordings' folder with --recordings."
        )

    def _indexes(self, annotation: Path) -> Iterator[dict[str, list[Path]]]:
        above = Path(os.path.normpath(self.folder / ".."))
        nearby = [(annotation.parent, False), (self.folder, True), (above, True)]
        for place in [(self.given, True)] if self.given else nearby:
            if place not in self.indexes:
                index = self.indexes[place] = defaultdict(list)
                files = find_files([self.given], self.suffixes) if self.given else _under(*place)
                for file in (x for x in files if x.suffix.lower() in self.suffixes):
                    # A track still called Labels.txt has the empty name: it suits a lone recording.
                    lone = [""] * bool(self.given or not place[1])
                    for name in (file.name, file.stem, *lone):
                        index[name.casefold()].append(file)
            yield self.indexes[place]


def _under(folder: Path, deep: bool) -> Iterator[Path]:
    """The nearest first, and not without end: the folder above may be a whole disk."""
    folders, seen, count = [folder], set(), 0
    for own in folders:
        if count > MAX_ENTRIES or (real := own.resolve()) in seen:
            continue
        seen.add(real)
        with suppress(OSError):
            for entry in [x for x in os.scandir(own) if not x.name.startswith(".")]:
                count += 1
                if not entry.is_dir():
                    yield own / entry.name
                elif deep:
                    folders.append(own / entry.name)
