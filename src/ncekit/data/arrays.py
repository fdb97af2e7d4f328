"""Arrays, from NumPy's `.npy` and `.npz` files and from whatever a caller passes."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.lib.format import open_memmap
from numpy.typing import NDArray

from ncekit.errors import InputError

MAX_NPZ_BYTES = 1 << 30


def as_items(data: Any) -> list[Any]:
    """Return the items of a collection. A path, a string or any other single thing is one item."""
    is_one = isinstance(data, str | os.PathLike) or not isinstance(data, Iterable)
    return [data] if is_one else list(data)


def to_numpy(name: str, data: Any) -> NDArray[Any]:
    """Convert an array, nested lists or a tensor on any device. Errors call it `name`."""
    try:
        return np.asarray(data.detach().cpu() if hasattr(data, "detach") else data)
    except ValueError as error:
        raise InputError(f"{name}: its rows must all have the same length.") from error


def read_npy(path: Path) -> NDArray[Any]:
    """Map a .npy file into memory, so that its header can't claim more than it holds.

    Arrays of objects are refused.
    """
    try:
        return cast(NDArray[Any], open_memmap(path, "r"))
    except Exception as error:  # A damaged header fails in many ways.
        cause = getattr(error, "strerror", None) or "isn't a whole .npy file of numbers"
        raise InputError(f"{path}: {cause}. Save it again.") from error


def read_npz_columns(path: Path) -> NDArray[Any]:
    """Read a .npz file's one-dimensional arrays as one record array. Objects are refused."""
    try:
        with np.load(path) as file:
            if sum(member.file_size for member in file.zip.infolist()) > MAX_NPZ_BYTES:
                raise InputError(f"{path}: holds over 1 GB. Give a table of the labels alone.")
            columns = {name: values for name, values in file.items() if values.ndim == 1}
        return np.rec.fromarrays(columns.values(), [(x, y.dtype) for x, y in columns.items()])
    except InputError:
        raise
    except Exception as error:  # A damaged archive fails in many ways.
        cause = getattr(error, "strerror", None) or "isn't a whole .npz file of equal columns"
        raise InputError(f"{path}: {cause}. Save it again.") from error
