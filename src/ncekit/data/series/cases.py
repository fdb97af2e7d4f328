"""Many short series in one place: the UCR archive's `.ts` format, and arrays."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ncekit.data.recordings import Numbers
from ncekit.data.tables.limits import check_shape
from ncekit.data.tables.reading import decode_text, read_bytes
from ncekit.errors import InputError


@dataclass(frozen=True)
class Cases:
    """Many short series, with a label for each if their file gives one."""

    name: str
    values: list[Numbers]
    """Each is (time, channels), with NaN where missing."""
    labels: list[str] | None = None


def read_ts(path: Path, encoding: str | None) -> Cases:
    """Read a `.ts` file of the UCR archive.

    After `@data`, each line is a case: colons separate its channels, and commas their values.
    """
    lines = enumerate(decode_text(str(path), read_bytes(path), encoding).splitlines(), 1)
    rows = ((n, line.strip()) for n, line in lines if line.strip() and line.strip()[0] not in "#%")
    tags = {}
    for _, line in rows:
        tag, *rest = line.casefold().split()
        if tag == "@data":
            break
        tags[tag] = rest[:1] == ["true"]
    else:
        raise InputError(f"{path}: has no @data line. Give a file in the UCR archive's .ts format.")
    if tags.get("@timestamps"):
        raise InputError(f"{path}: has time stamps, which aren't read. Save it as a table.")
    labelled = tags.get("@classlabel") or tags.get("@targetlabel")
    values: list[Numbers] = []
    labels = []
    cells = 0
    for number, line in rows:
        channels = line.replace("?", "nan").split(":")
        if labelled:
            labels.append(channels.pop().strip())
        try:
            parts = [np.array(x.strip(", ").split(","), np.float64) for x in channels]
            longest = max(map(len, parts))
        except ValueError as error:
            raise InputError(
                f"{path}, line {number}: isn't a case ({error}). Correct it."
            ) from error
        check_shape(str(path), cells := cells + longest * len(parts), 1)
        case = np.full((longest, len(parts)), np.nan)
        for column, part in zip(case.T, parts, strict=True):
            column[: len(part)] = part
        if values and len(parts) != values[0].shape[1]:
            raise InputError(
                f"{path}, line {number}: has {len(parts)} channels, and the first case has "
                f"{values[0].shape[1]}. The file may be cut off: copy it again."
            )
        values.append(case)
    if not values:
        raise InputError(f"{path}: has no cases after @data. Copy it again.")
    return Cases(str(path), values, labels if labelled else None)


def from_array(name: str, array: Any) -> Cases:
    """Make cases from (cases, time, channels), or one case from (time, channels) or (time,)."""
    if array.dtype.kind not in "fiub" or not 1 <= array.ndim <= 3 or not array.size:
        raise InputError(
            f"{name}: expected numbers of shape (time, channels) or (cases, time, channels), "
            f"got {array.dtype} of shape {array.shape}."
        )
    cases = array if array.ndim == 3 else array.reshape(1, len(array), -1)
    return Cases(name, list(cases.astype(np.float64, copy=False)))
