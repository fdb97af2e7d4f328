"""Writing files so that each is whole or absent, and has one writer."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ncekit.errors import InputError

PathLike = str | os.PathLike[str]
PARTIAL = ".partial"


@contextmanager
def replacing(path: Path, within: Path | None = None) -> Iterator[Path]:
    """Give a temporary name, beside `path` or `within`, and rename it if the block succeeds."""
    temporary = (within or path.parent) / (f".{path.name}.{secrets.token_hex(4)}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise unwritable(path, error) from error
    finally:
        if temporary.exists():
            temporary.unlink()


@contextmanager
def locked(file: Path, output: Path) -> Iterator[None]:
    """Hold `file` for the sake of `output`. The system lets go if the process is killed."""
    try:
        held = FileLock(file, timeout=0).acquire()
    except Timeout:
        raise InputError(
            f"{output}: another run is writing it. Wait for that, or choose another name."
        ) from None
    except OSError as error:
        raise unwritable(output, error) from error
    with held:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows refuses while it is open.
                file.unlink()


def check_within(folder: Path, file: Path) -> None:
    if not file.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{file}: is a link out of its folder. Put the file itself in its place.")


def check_writable(folder: Path) -> None:
    """Fail now, before the work, if `folder` can't be made or written to."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise unwritable(folder, error) from error


def unwritable(path: Path, error: OSError) -> InputError:
    return InputError(
        f"{path}: can't be written ({error.strerror or error}). "
        "Choose a place with write permission and free space."
    )
