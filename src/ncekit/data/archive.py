"""One pass over an archive of any size, a batch of files at a time, to an output."""

import hashlib
import shutil
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from ncekit import team
from ncekit.data.outputs import Columns, check_output, write_table
from ncekit.data.recordings import NothingReadError, Skips, find_files, paths_in, stamp
from ncekit.data.spool import Place, Spool, Spooled
from ncekit.errors import InputError, warn
from ncekit.files import PARTIAL, unwritable
from ncekit.progress import progress, stage

# For each process: some seconds of work, which is what a kill can lose.
BATCH_BYTES, BATCH_FILES = 1 << 27, 4000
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
    batches: list[Any]
    keys: list[str]
    sizes: list[int]
    files: list[Path]

    @classmethod
    def of(cls, data: Any, suffixes: Collection[str], identity: str) -> "Archive":
        """`identity` stands for all but the input that decides the rows."""
        if (paths := paths_in(data)) is None:
            return cls.whole(data)
        files, size = find_files(paths, suffixes), team.current().size
        batches, keys, sizes = [[]], [hashlib.sha256(identity.encode())], [0]  # type: ignore[var-annotated]
        for file in files:
            if sizes[-1] >= size * BATCH_BYTES or len(batches[-1]) >= size * BATCH_FILES:
                batches.append([])
                keys.append(keys[-1].copy())
                sizes.append(0)
            batches[-1].append(file)
            keys[-1].update(repr((str(file), state := stamp(file))).encode())
            sizes[-1] += max(1, state[0])
        return cls(batches, [key.hexdigest() for key in keys], sizes, files)

    @classmethod
    def whole(cls, data: Any) -> "Archive":
        """One batch, which no later run can take over."""
        return cls([data], [""], [1], [])

    def write(self, work: Work, output: TableOutput, skips: Skips, resume: bool = False) -> Written:
        own, skips.batched = team.current(), len(self.batches) > 1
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
        done = team.current().from_writer(len(spool.entries) if spool else 0)
        edges = np.cumsum([0, *self.sizes]) / sum(self.sizes)
        with progress("Embedding", edges[done]) as update:
            for number in range(done, len(self.batches)):
                with stage("Embedding", update, *edges[number : number + 2]):
                    try:
                        places, parts = work(self.batches[number])
                    except NothingReadError:
                        places, parts = [], []
                    parts = _then(team.current().collect(parts, output.path.parent), skips.pool)
                    if spool is None:
                        deque(parts, 0)
                    else:
                        spool.add(self.keys[number], places, parts, skips)


def write_rows(path: Path, places: list[Place], parts: Parts, skips: Skips) -> Written:
    """For input that is one batch."""
    return Archive.whole(None).write(lambda _: (places, parts), TableOutput(path), skips)


def _then(parts: Parts, finish: Callable[[], None]) -> Parts:
    yield from parts
    finish()


@contextmanager
def _spooling(output: TableOutput) -> Iterator[Spool]:
    """The spool outlives a failure if it holds work that another run can use."""
    spool, useful = Spool(output.waiting), False
    try:
        spool.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(spool.folder / "lock", timeout=0):
            try:
                yield spool
            except BaseException:
                if useful := any(entry.key and entry.places for entry in spool.entries):
                    warn(f"{output.path}: is unfinished. Repeat the command with --resume.")
                raise
    except Timeout:
        useful = True
        raise InputError(f"{output.path}: another run is writing it. Choose another.") from None
    except OSError as error:
        raise unwritable(output.path, error) from error
    finally:
        if not useful:
            shutil.rmtree(spool.folder, ignore_errors=True)
