"""Where a pass over an archive writes its rows, and whether an earlier pass did so already."""

import os
from collections.abc import Sequence
from pathlib import Path

from ncekit.encoders.passes.spool import SpooledTable
from ncekit.errors import InputError, warn
from ncekit.outputs import records
from ncekit.outputs.files import PARTIAL, check_not_inputs, same_files
from ncekit.outputs.output import Output, content_of, why_protected
from ncekit.outputs.tables import ChunkedTable, check_table_name, write_table

# In an unfinished run's folder: the digests of the files that the run was told to overwrite.
REPLACEABLE = "replaceable.txt"


class TableOutput:
    """An output that is one table. Other forms of output are subclasses."""

    def __init__(self, path: Path, overwrite: bool = False) -> None:
        self.path, self.overwrite = path, overwrite
        self.outputs: dict[Path, Output] = {}

    @property
    def waiting(self) -> Path:
        """The folder of an unfinished run."""
        path = Path(os.path.realpath(self.path))
        return path.with_name(f".{path.name}{PARTIAL}")

    @property
    def identity(self) -> str:
        """Everything that decides what is written, apart from the rows."""
        return self.path.suffix.lower()

    def targets(self, inputs: Sequence[Path]) -> list[Path]:
        """Return the files that the rows of these inputs go to, or fail if they can't."""
        check_table_name(self.path)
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
        if found and not records.recall("read", self._state(earlier), _real_paths(given)):
            check_not_inputs(earlier, found)
        if found:
            warn(f"{self.path}: is the output of an earlier run, so it isn't read as input.")
        return set(found)

    def claim(self, inputs: Sequence[Path], resume: bool) -> None:
        """Fail now, before the work, unless every file can be written with no loss.

        A file may be corrected between a run and its resumption, so with `resume`, `overwrite`
        covers only what lay there when the run began.
        """
        check_not_inputs(targets := self.targets(inputs), inputs)
        note = self.waiting / REPLACEABLE
        allowed = set(note.read_text("ascii", "ignore").split() if note.exists() else ())
        for path in dict.fromkeys(targets):
            if resume and (cause := why_protected(path)) and content_of(path) not in allowed:
                raise InputError(
                    f"{path}: {cause}. Choose another name, or give --overwrite in place of "
                    "--resume."
                )
            self.outputs[path] = Output.claim(path, self.overwrite or resume)

    @property
    def exists(self) -> bool:
        return any(output.replaces for output in self.outputs.values())

    def is_finished(self, keys: Sequence[str]) -> bool:
        """Whether a run with one of these keys left the claimed files just as they are."""
        state = self._state(list(self.outputs))
        return any(records.recall("finished", state, key, self.identity) for key in keys)

    def begin(self) -> None:
        """Note the files that this run may replace, so that a resumed run may too."""
        digests = [output.replaces or "" for output in self.outputs.values()]
        (self.waiting / REPLACEABLE).write_text("\n".join(digests), "ascii")

    def finish(self, key: str, given: Sequence[Path]) -> None:
        """Record which run made these files."""
        state = self._state(list(self.outputs))
        records.remember("finished", state, key, self.identity)
        records.remember("read", state, _real_paths(given))

    def _write_table(self, table: ChunkedTable) -> None:
        write_table(self.outputs[self.path], table, self.waiting)

    def _state(self, files: Sequence[Path]) -> list[tuple[str, str]]:
        """List the files that exist, each with its digest."""
        digests = {os.path.relpath(file, self.path): content_of(file) for file in files}
        return sorted((name, digest) for name, digest in digests.items() if digest)


def _real_paths(given: Sequence[Path]) -> list[str]:
    return sorted(map(os.path.realpath, given))
