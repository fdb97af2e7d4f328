"""The job's output folder, which is whole or absent, and costs the user no other file."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ncekit.data.recordings import LABEL_OUTPUT
from ncekit.errors import InputError
from ncekit.outputs import folder
from ncekit.outputs.files import (
    PARTIAL,
    check_not_inputs,
    check_writable,
    copy_permissions,
    locked,
    rename,
    write_error,
)
from ncekit.outputs.folder.recognising import holds_model

CLASSIFIER, PREDICTIONS, REPORT = LABEL_OUTPUT
TITLE = b"<title>ncekit labels"


@contextmanager
def staged(path: Path, overwrite: bool, inputs: Sequence[Path]) -> Iterator[Path]:
    """Check the destination, and yield a hidden folder that takes its place if the block succeeds.

    Other files in an earlier output are linked into the new one first, so that they stay.
    """
    real = Path(os.path.realpath(path))
    if Path.cwd().is_relative_to(real) or os.path.ismount(real):
        raise InputError(
            f"{path}: is in use as the working folder or a drive, so it can't be replaced whole. "
            f"Name a new folder, such as {path / 'labelled'}."
        )
    new, old, lock = (real.with_name(f".{real.name}.{x}{PARTIAL}") for x in ("new", "old", "lock"))
    check_writable(real.parent)
    made = [x for x in real.parents if not x.exists()]
    real.parent.mkdir(parents=True, exist_ok=True)
    try:
        with locked(lock, path):
            _tidy(real, new, old)
            _check(path, overwrite, inputs)
            try:
                new.mkdir()
                yield new
                _check(path, overwrite, inputs)
                _swap(path, real, new, old)
            except InputError as error:  # The hidden folder's name would mean nothing to the user.
                error.args = (str(error).replace(str(new), str(path)),)
                raise
            finally:
                _tidy(real, new, old)
    finally:
        for parent in made:
            with suppress(OSError):  # It goes only if it is empty.
                parent.rmdir()


def _check(path: Path, overwrite: bool, inputs: Sequence[Path]) -> None:
    if not path.exists():
        return
    if not path.is_dir():
        raise InputError(f"{path}: is a file, and the output is a folder. Choose another name.")
    check_not_inputs([path / PREDICTIONS, path / REPORT, path / CLASSIFIER], inputs)
    names = sorted(x.name for x in path.iterdir() if not x.name.startswith("."))
    if names and not _is_earlier_output(path):
        raise InputError(
            f"{path}: holds other files, such as {names[0]}, and isn't an output of label. "
            "Choose a new folder."
        )
    if names and not overwrite:
        raise InputError(f"{path}: holds an earlier output. Add --overwrite to replace it.")


def _is_earlier_output(path: Path) -> bool:
    """Whether it has the report of `label`, and nothing else under the classifier's name."""
    with suppress(OSError), (path / REPORT).open("rb") as report:
        classifier = path / CLASSIFIER
        return TITLE in report.read(2000) and (holds_model(classifier) or not classifier.exists())
    return False


def _swap(path: Path, real: Path, new: Path, old: Path) -> None:
    def ours(within: str, names: list[str]) -> list[str]:
        replaced = {real: (PREDICTIONS, REPORT), real / CLASSIFIER: folder.FILES}
        return [name for name in names if name in replaced.get(Path(within), ())]

    written = [Path(), *(x.relative_to(new) for x in new.rglob("*"))]
    try:
        if real.exists():
            if (real / CLASSIFIER).is_symlink():
                (real / CLASSIFIER).unlink()
            shutil.copytree(real, new, True, ours, _link_or_copy, dirs_exist_ok=True)
            for file in written:
                copy_permissions(real / file, new / file)
            rename(real, old)
        rename(new, real)
    except OSError as error:
        raise write_error(path, error) from error


def _tidy(real: Path, new: Path, old: Path) -> None:
    """Put back an output whose replacement never came, and remove what is left over."""
    if old.exists() and not real.exists():
        rename(old, real)
    for leftover in (new, old):
        shutil.rmtree(leftover, ignore_errors=True)


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
