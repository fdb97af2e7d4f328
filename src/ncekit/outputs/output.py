"""The one rule for every file that a command writes, and the type that keeps it.

A file is replaced only if ncekit wrote it just as it stands, or if the user says `overwrite`.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ncekit.errors import InputError
from ncekit.outputs import records
from ncekit.outputs.files import (
    PathLike,
    check_not_inputs,
    check_output_file,
    is_read_only,
    replacing,
    write_error,
)


@dataclass(frozen=True)
class Output:
    """A file that may be written. `Output.claim` makes one, before the work that fills it."""

    path: Path
    replaces: str | None
    """The digest of what lay there when it was claimed, if anything did."""

    @classmethod
    def claim(cls, path: PathLike, overwrite: bool = False, inputs: Iterable[Path] = ()) -> Self:
        """Fail unless the file can be written with no loss to the user, or to these `inputs`."""
        if (path := Path(path)).is_dir():
            raise InputError(f"{path}: is a folder, and a file goes there. Choose another name.")
        check_not_inputs([path], inputs)
        check_output_file(path)
        if not overwrite and (cause := why_protected(path)):
            raise InputError(
                f"{path}: {cause}. Choose another name, or add --overwrite to replace it."
            )
        return cls(path, content_of(path))

    @contextmanager
    def writing(self, within: Path | None = None) -> Iterator[Path]:
        """Yield a temporary file, which takes the output's place if the block succeeds.

        It lies beside the output, or in the folder `within`. A link stays a link.
        """
        with replacing(Path(os.path.realpath(self.path)), within) as temporary:
            yield temporary
            if content_of(self.path) != self.replaces and why_protected(self.path):
                raise InputError(
                    f"{self.path}: was saved during this run, and may hold your work. Move it to "
                    "another folder, and repeat the command."
                )
            add_receipt(self.path, temporary)

    def write(self, content: bytes) -> None:
        with self.writing() as temporary:
            temporary.write_bytes(content)


def page_beside(table: Path) -> Path:
    """Name the page that goes with a table."""
    return table.with_name(f"{table.name}.html")


def why_protected(path: Path) -> str | None:
    """Say why a file may be replaced only with `overwrite`, or return None if nothing is lost."""
    if content_of(path := Path(os.path.realpath(path))) is None:
        return None
    # An empty label track says that a recording has no events. Other empty files say nothing.
    is_blank = not path.stat().st_size and path.suffix.lower() != ".txt"
    if is_read_only(path):
        return "is read-only"
    if is_blank or records.recall(*_receipt(path, path)):
        return None
    return "may hold your work, since it was edited or isn't a known output of ncekit's"


def content_of(path: Path) -> str | None:
    """Return the digest of the file at an output's path, or None if there is none."""
    real = Path(os.path.realpath(path))  # new/../a.csv names nothing until its folders are made.
    if real.exists() and not real.is_file():
        raise InputError(f"{path}: isn't an ordinary file. Choose another name.")
    try:
        return records.digest(real) if real.exists() else None
    except OSError as error:
        raise write_error(path, error) from error


def add_receipt(path: Path, content: Path) -> None:
    """Record that ncekit wrote what the file `content` holds, for `path`."""
    records.remember(*_receipt(path, content))


def _receipt(path: Path, content: Path) -> tuple[str, str | None]:
    """A receipt goes by content, so it follows a file that is moved. Empty files are all alike."""
    return "wrote", content_of(content) if content.stat().st_size else os.path.realpath(path)
