"""Receipts in the user's cache folder, which say what made each finished output.

A receipt is filed under its output's content. So it follows an output that is moved, and an output
that was edited has none.
"""

import hashlib
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ncekit.data import fingerprints
from ncekit.data.recordings import file_stamp
from ncekit.features import store

MAX_RECEIPTS = 10_000


def read(output: Path, files: Collection[Path]) -> set[str]:
    """Read the notes on an output of these files. There are none if ncekit didn't write them."""
    try:
        return set(_receipt_path(output, files).read_text("ascii").split())
    except (OSError, ValueError):
        return set()


def write(output: Path, files: Collection[Path], notes: Collection[str]) -> None:
    """Add notes, each one word. The output is good without them, so a failure is no error."""
    with suppress(OSError):
        receipt = _receipt_path(output, files)
        receipt.parent.mkdir(parents=True, exist_ok=True)
        known = receipt.read_text("ascii", "ignore").split() if receipt.exists() else []
        receipt.write_text("\n".join({*known, *notes}), "ascii")
        if len(receipts := list(receipt.parent.glob("*.receipt"))) > MAX_RECEIPTS:
            receipts.sort(key=lambda x: file_stamp(x)[1])
            for oldest in receipts[: -MAX_RECEIPTS * 9 // 10]:
                oldest.unlink()


def _receipt_path(output: Path, files: Collection[Path]) -> Path:
    contents = sorted((os.path.relpath(x, output), fingerprints.of_content(x)) for x in files)
    name = hashlib.sha256(repr(contents).encode()).hexdigest()[:32]
    return store.place() / "receipts" / f"{name}.receipt"
