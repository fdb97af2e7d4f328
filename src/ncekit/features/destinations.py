"""Where a pass over an archive writes its rows, and what it may replace there."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ncekit.data.outputs import ChunkedTable, check_output, write_as
from ncekit.data.recordings import file_stamp
from ncekit.errors import InputError, warn
from ncekit.features import receipts
from ncekit.features.spool import SpooledTable
from ncekit.files import PARTIAL, check_not_inputs, replacing, same_files

# In an unfinished run's folder: the files, each as it then was, that the run has leave to replace.
REPLACEABLE = "replaceable.txt"


class TableOutput:
    """An output that is one table. Other forms of output are subclasses."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def waiting(self) -> Path:
        """The folder of an unfinished run."""
        path = Path(os.path.realpath(self.path))
        return path.with_name(f".{path.name}{PARTIAL}")

    @property
    def identity(self) -> str:
        """Everything that decides what is written, apart from the rows."""
        return self.path.suffix.lower()

    def prepare(self, inputs: Sequence[Path]) -> list[Path]:
        """Return the files that will be written for these inputs, or fail now if they can't be."""
        check_output(self.path)
        return [self.path]

    def write(self, table: SpooledTable) -> None:
        """Write the finished rows to the output."""
        self._write_table(table)

    def earlier(self, inputs: Sequence[Path]) -> list[Path]:
        """Return the files that an earlier run would have written, which may be in `inputs`."""
        return [self.path]

    def leave_out(self, inputs: Sequence[Path], given: Sequence[Path]) -> set[Path]:
        """Return the inputs, found in a given folder, that are this command's earlier output.

        Any other input that would be replaced is an error.
        """
        earlier = self.earlier(inputs)
        found = same_files(earlier, inputs)
        check_not_inputs(earlier, given)
        if found and _hash_of_inputs(given) not in receipts.read(self.path, _existing(earlier)):
            check_not_inputs(earlier, found)
        if found:
            warn(f"{self.path}: is the output of an earlier run, so it isn't read as input.")
        return set(found)

    def is_finished(self, files: Sequence[Path], keys: Sequence[str], resume: bool) -> bool:
        """Whether a run with one of these keys wrote `files` just as they are.

        If not, fail unless they may be replaced.
        """
        if not (files := _existing(files)):
            return False
        notes = receipts.read(self.path, files) if resume else set()
        if notes & {_hash(key, self.identity) for key in keys}:
            return True
        if others := self._protected_files(files) if resume else files:
            self.check_replaceable(others[0], resume, unchanged=bool(notes))
        return False

    def check_replaceable(self, file: Path, resume: bool, unchanged: bool) -> None:
        """Fail unless `file`, which isn't this run's, may be replaced.

        It is `unchanged` if it is just as another run wrote it.
        """
        if resume and not unchanged:
            raise InputError(
                f"{file}: was changed after it was written, or there is no record of the model and "
                "input that made it. Choose another name, or drop --resume to replace it."
            )
        if resume:
            warn(f"{file}: was made with another model, input or settings, so it is done again.")

    def begin(self, files: Sequence[Path]) -> None:
        """Note the files that this run may replace, so that a resumed run may too."""
        states = [f"{self._file_state(x, x)}\n" for x in _existing(files)]
        (self.waiting / REPLACEABLE).write_text("".join(states), "ascii")

    def finish(self, files: Sequence[Path], key: str, given: Sequence[Path]) -> None:
        """Write a receipt that says which run made these files."""
        notes = [_hash(key, self.identity), _hash_of_inputs(given)]
        receipts.write(self.path, _existing(files), notes)

    @contextmanager
    def _replacing(self, path: Path, within: Path | None = None) -> Iterator[Path]:
        """Like `replacing`, but a run that is resumed after a kill knows the file as its own."""
        with replacing(Path(os.path.realpath(path)), within) as temporary:
            yield temporary
            with (self.waiting / REPLACEABLE).open("a", encoding="ascii") as ledger:
                ledger.write(f"{self._file_state(path, temporary)}\n")

    def _write_table(self, table: ChunkedTable) -> None:
        with self._replacing(self.path, self.waiting) as temporary:
            write_as(self.path.suffix, temporary, table)

    def _protected_files(self, files: Sequence[Path]) -> list[Path]:
        """Return the files that exist, and that the unfinished run may not replace."""
        ledger = self.waiting / REPLACEABLE
        allowed = set(ledger.read_text("ascii", "ignore").split() if ledger.exists() else ())
        return [x for x in _existing(files) if self._file_state(x, x) not in allowed]

    def _file_state(self, path: Path, content: Path) -> str:
        return _hash(os.path.relpath(path, self.path), file_stamp(content))


def _existing(files: Sequence[Path]) -> list[Path]:
    return [x for x in dict.fromkeys(files) if os.path.isfile(x)]  # noqa: PTH113


def _hash_of_inputs(given: Sequence[Path]) -> str:
    return _hash(sorted(map(os.path.realpath, given)))


def _hash(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]
