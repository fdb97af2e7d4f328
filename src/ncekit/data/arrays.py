"""NumPy's `.npy` files."""

from pathlib import Path
from typing import Any

from numpy.lib.format import open_memmap
from numpy.typing import NDArray

from ncekit.errors import InputError


def read_npy(path: Path) -> NDArray[Any]:
    """Mapped, so that a header can't claim more than the file holds. Objects are refused."""
    try:
        values: NDArray[Any] = open_memmap(path, "r")
    except Exception as error:  # A damaged header fails in many ways.
        cause = getattr(error, "strerror", None) or "isn't a whole .npy file of numbers"
        raise InputError(f"{path}: {cause}. Save it again.") from error
    return values
