"""How large a table may be, which is checked before memory is spent on it."""

from ncekit.errors import InputError

MAX_BYTES, MAX_COLUMNS, MAX_CELLS = 1 << 30, 16_384, 1 << 28
MAX_LINE = 1 << 20


def check_bytes(name: str, size: int, when: str = "") -> None:
    """Refuse a table of over `MAX_BYTES`."""
    if size > MAX_BYTES:
        raise InputError(f"{name}: is over {MAX_BYTES >> 30} GB{when}. Give it in parts.")


def check_shape(name: str, rows: int, columns: int) -> None:
    """Refuse a table with too many columns or cells."""
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{name}: has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. Give the ones "
            "that matter, with a row for each sample."
        )
    if rows * columns > MAX_CELLS:
        raise InputError(f"{name}: has over {MAX_CELLS:,} cells. Give it in parts.")
