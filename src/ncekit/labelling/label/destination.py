"""The output folder of `label`, which is whole or absent, and costs the user no other file."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ncekit.data.recordings import LABEL_OUTPUT
from ncekit.errors import InputError
from ncekit.outputs import folder
from ncekit.outputs.files import check_not_inputs
from ncekit.outputs.folder.migrations import is_label_output_without_manifest
from ncekit.outputs.output import staged_folder

CLASSIFIER, PREDICTIONS, REPORT = LABEL_OUTPUT
MANIFEST = ".ncekit-label.json"
"""It lists what a later run replaces, and marks the folder as an output on any machine."""


@contextmanager
def staged(path: Path, overwrite: bool, inputs: Sequence[Path]) -> Iterator[Path]:
    """Check the destination, and yield a hidden folder that replaces it if the block succeeds."""
    names = [MANIFEST, PREDICTIONS, REPORT, *(f"{CLASSIFIER}/{x}" for x in folder.FILES)]
    with staged_folder(path, names, lambda: _check(path, overwrite, inputs)) as work:
        (work / MANIFEST).write_text(json.dumps(names), "ascii")
        yield work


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
    """Whether `label` wrote it, and it has nothing else under the classifier's name."""
    is_marked = (path / MANIFEST).is_file() or is_label_output_without_manifest(path)
    classifier = path / CLASSIFIER
    return is_marked and (folder.holds_model(classifier) or not classifier.exists())
