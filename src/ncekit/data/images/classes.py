"""Folders named for their classes, as a table of labels."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from ncekit.data.images.sources import SUFFIXES
from ncekit.data.labels.table import (
    SPLIT_IS_TEST,
    LabelRequest,
    Labels,
    labels_from_table,
    read_labels,
)
from ncekit.data.recordings import find_files
from ncekit.data.tables import Table
from ncekit.errors import InputError, warn

VALIDATION = {"val", "valid", "validation"}


def read_image_labels(source: Any, request: LabelRequest) -> Labels:
    """Read a labels table, or a folder that has a folder for each class."""
    if isinstance(source, str | os.PathLike) and (folder := Path(source)).is_dir():
        table = class_table(folder, request.target)
        return labels_from_table(table, folder, replace(request, literal=True))
    return read_labels(source, request)


def class_table(folder: Path, target: str) -> Table:
    """Make a labels table from CLASS/..., or from train/CLASS/... and test/CLASS/....

    Its paths are relative to `folder`.
    """
    paths = [file.relative_to(folder).parts for file in find_files([folder], SUFFIXES)]
    tops = {parts[0].casefold() for parts in paths if len(parts) > 2}
    depth = int(any(SPLIT_IS_TEST.get(top) is False for top in tops))
    # Validation images are the test part only if there is no other.
    has_test = any(SPLIT_IS_TEST.get(top) for top in tops)
    sides = SPLIT_IS_TEST | dict.fromkeys(VALIDATION, not has_test)
    named = [x for x in paths if len(x) > depth + 1 and (not depth or x[0].casefold() in sides)]
    if not named:
        raise InputError(
            f"{folder}: has no folder for each class. Sort the images into some, or give a table."
        )
    if len(named) < len(paths):
        warn(f"{folder}: left out {len(paths) - len(named):,} images in no class's folder.")
    columns = {"path": ["/".join(x) for x in named], target: [x[depth] for x in named]}
    if depth:
        columns["split"] = ["test" if sides[x[0].casefold()] else "train" for x in named]
    return Table.from_columns(str(folder), columns)
