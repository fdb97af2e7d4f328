"""One pass over an archive of any size, a batch of files at a time, to an output."""

import hashlib
import shutil
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ncekit import team
from ncekit.data.outputs import Columns, check_output, write_table
from ncekit.data.recordings import NothingReadError, Skips, find_files, paths_in, shown, stamp
from ncekit.data.spool import Place, Spool, Spooled
from ncekit.errors import warn
from ncekit.files import PARTIAL, locked, unwritable
from ncekit.progress import progress, stage

# For each process: the input that is indexed at once.
BATCH_BYTES, BATCH_FILES = 1 << 27, 4000
COMMIT_SECONDS = 3.0
Parts = Iterable[tuple[int, Columns]]
Work = Callable[[Any], tuple[list[Place], Parts]]
"""From a batch to its recordings, and to the columns of each by its number among them."""


@dataclass(frozen=True)
class Written:
    """With no recordings if the output was finished already, or is another process's to write."""

    rows: int
    recordings: int
    skipped: list[str]


class TableOutput:
    """Where the rows end up. Other forms of output are subclasses."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def waiting(self) -> Path:
        """The folder of an unfinished run."""
        path = self.path.resolve()
        return path.with_name(f".{path.name}{PARTIAL}")

    def prepare(self, files: Sequence[Path], resume: bool) -> bool:
        """Fail now if it can't be written for these files. Gives whether it exists."""
        check_output(self.path)
        return self.path.exists()

    def write(self, table: Spooled) -> None:
        write_table(self.path.resolve(), table, self.waiting)


@dataclass(frozen=True)
class Archive:
    data: Any
    """Input that is no files: one batch, which no later run can take over."""
    files: list[Path] = field(default_factory=list)
    keys: list[str] = field(default_factory=lambda: [""])
    """For each file: it, those before it, and all else that decides their rows."""
    sizes: list[int] = field(default_factory=lambda: [1])

    @classmethod
    def of(cls, data: Any, suffixes: Collection[str], identity: str) -> "Archive":
        """`identity` stands for all but the input that decides the rows."""
        if (paths := paths_in(data)) is None:
            return cls(data)
        files, digest = find_files(paths, suffixes), hashlib.sha256(identity.encode())
        keys, sizes = [], []
        for file in files:
            digest.update(repr((str(file), state := stamp(file))).encode())
            keys.append(digest.hexdigest()[:32])
            sizes.append(max(1, state[0]))
        return cls(None, files, keys, sizes)

    def write(self, work: Work, output: TableOutput, skips: Skips, resume: bool = False) -> Written:
        own, skips.batched = team.current(), len(self.files) > 1
        exists = own.writes and output.prepare(self.files, resume)
        if own.from_writer(resume and exists and not output.waiting.exists()):
            warn(f"{output.path}: is finished, and is left as it is.")
            return Written(0, 0, [])
        if not own.writes:
            self._run(work, output, skips, None)
            return Written(0, 0, [])
        with _spooling(output) as spool:
            if spool.recover(self.keys if resume and self.files else []) and resume:
                warn(f"{output.path}: the input or the settings changed, so some is done again.")
            for entry in spool.entries:
                skips.causes |= entry.skipped
            self._run(work, output, skips, spool)
            if not (table := spool.table(skips)).places:
                raise NothingReadError
            output.write(table)
        return Written(table.rows, len(table.places), skips.paths)

    def _run(self, work: Work, output: TableOutput, skips: Skips, spool: Spool | None) -> None:
        first = team.current().from_writer(spool.done if spool else 0)
        edges, size = np.cumsum([0, *self.sizes]), team.current().size
        with progress("Embedding", edges[first] / edges[-1]) as update:
            while first < len(self.sizes):
                full = int(edges.searchsorted(edges[first] + size * BATCH_BYTES))
                stop = min(full, first + size * BATCH_FILES, len(self.sizes))
                with stage("Embedding", update, *edges[[first, stop]] / edges[-1]):
                    try:
                        places, parts = work(self.files[first:stop] or self.data)
                    except NothingReadError:
                        places, parts = [], []
                    parts = _then(team.current().collect(parts, output.path.parent), skips.pool)
                    if spool is None:
                        deque(parts, 0)
                    else:
                        self._keep(spool, stop, places, parts, skips)
                first = stop

    def _keep(
        self, spool: Spool, stop: int, places: list[Place], parts: Parts, skips: Skips
    ) -> None:
        """Commit at the batch's end, and between its files every few seconds.

        A team can't do the latter, since it learns only at the end which files failed.
        """

        def commit(done: int, own: list[Place]) -> None:
            names = map(shown, self.files[spool.done : done])
            skipped = {name: skips.causes[name] for name in names if name in skips.causes}
            spool.commit(done, self.keys[done - 1], own, skipped)

        homes, home = [], spool.done
        for place in places if team.current().size == 1 and self.files else []:
            home = next(n for n in range(home, stop) if shown(self.files[n]) == place.name)
            homes.append(home)
        first, last, due = 0, 0, time.monotonic() + COMMIT_SECONDS
        for number, columns in parts:
            if homes and homes[number] > homes[last] and time.monotonic() >= due:
                commit(homes[number], places[first : (first := bisect_left(homes, homes[number]))])
                due = time.monotonic() + COMMIT_SECONDS
            spool.add((last := number) - first, columns)
        commit(stop, places[first:])


def write_rows(path: Path, places: list[Place], parts: Parts, skips: Skips) -> Written:
    """For input that is one batch."""
    return Archive(None).write(lambda _: (places, parts), TableOutput(path), skips)


def _then(parts: Parts, finish: Callable[[], None]) -> Parts:
    yield from parts
    finish()


@contextmanager
def _spooling(output: TableOutput) -> Iterator[Spool]:
    """The spool outlives a failure if it holds work that another run can use."""
    spool = Spool(output.waiting)
    try:
        spool.folder.mkdir(parents=True, exist_ok=True)
        with locked(spool.folder / "lock", output.path):
            useful = False
            try:
                with closing(spool):
                    yield spool
            except BaseException:
                if useful := any(entry.key and entry.places for entry in spool.entries):
                    warn(f"{output.path}: is unfinished. Repeat the command with --resume.")
                raise
            finally:
                if not useful:
                    shutil.rmtree(spool.folder, ignore_errors=True)
    except OSError as error:
        raise unwritable(output.path, error) from error
    finally:
        with suppress(OSError):  # On Windows, the lock's file outlasts the rest.
            spool.folder.rmdir()
