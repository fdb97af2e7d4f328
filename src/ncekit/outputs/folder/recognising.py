"""Telling a folder that ncekit wrote from one that only has files of the same names."""

import os
from pathlib import Path
from typing import Any

import msgspec

from ncekit.outputs.files import PARTIAL
from ncekit.outputs.folder.names import CHECKPOINT, CONFIG, FILES, LOCK, MAX_BYTES, NEXT
from ncekit.training.checkpoint import is_checkpoint

BYTE_ORDER_MARK = b"\xef\xbb\xbf"


def current_file(path: Path, name: str) -> Path:
    """Return the path of a model's file, which a killed writer may have left staged."""
    return path / NEXT / name if (path / NEXT / name).exists() else path / name


def read_model_config(file: Path) -> dict[str, Any]:
    """Read a configuration, or return an empty one if the file isn't a model's."""
    try:
        if not file.is_file() or file.stat().st_size > MAX_BYTES[CONFIG]:
            return {}
        content = file.read_bytes().removeprefix(BYTE_ORDER_MARK)
        config = msgspec.json.decode(content, type=dict[str, Any])
    except (OSError, ValueError, RecursionError):
        return {}
    return config if is_model_config(config) else {}


def is_model_config(config: dict[str, Any]) -> bool:
    """Whether a configuration has the keys that ncekit writes."""
    version = config.get("format")
    return type(version) is int and version > 0 and {"model", "inside", "sha256"} <= set(config)


def holds_model(path: Path) -> bool:
    """Whether the folder holds a model or a classifier."""
    return bool(read_model_config(current_file(path, CONFIG)))


def holds_run(path: Path) -> bool:
    """Whether the folder holds the checkpoint of an unfinished run."""
    return is_checkpoint(path / CHECKPOINT)


def is_finished(path: Path) -> bool:
    """Whether the folder holds a model, and no unfinished run."""
    return holds_model(path) and not holds_run(path)


def foreign_entry(path: Path) -> str | None:
    """Name something in a folder that is someone else's, and so rules it out for a model.

    Beside a model or a run, that is only what a writer would replace. A user may keep notes there.
    """
    names = {x.name for x in path.iterdir() if not (x.name[0] == "." and x.suffix == PARTIAL)}
    model, run = holds_model(path), holds_run(path)
    waiting, lock = path / NEXT, path / LOCK
    ours = dict.fromkeys(FILES, model) | {
        CONFIG: bool(read_model_config(path / CONFIG)),
        CHECKPOINT: run,
        NEXT: model and waiting.is_dir() and set(os.listdir(waiting)) <= set(FILES),  # noqa: PTH208
        LOCK: LOCK in names and _is_empty_file(lock),
    }
    # On many disks, Config.json is config.json.
    others = (x for x in names if not ours.get(x.lower(), model or run or x[0] == "."))
    return min(others, default=None)


def _is_empty_file(path: Path) -> bool:
    return not path.is_symlink() and path.is_file() and not path.stat().st_size
