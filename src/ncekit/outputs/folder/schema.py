"""What a model folder holds, and how to tell it from a folder with files of the same names."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import msgspec

from ncekit.outputs.files import PARTIAL

CONFIG, WEIGHTS, METRICS = "config.json", "model.safetensors", "metrics.json"
REPORT, CHECKPOINT, VOCABULARY = "report.html", "checkpoint.safetensors", "vocabulary.json"
FILES = (CONFIG, WEIGHTS, METRICS, REPORT, VOCABULARY, CHECKPOINT)
# New files gather in one folder, whose renaming to this is the moment that they take effect.
NEXT, LOCK = ".next", ".lock"
MAX_BYTES = {CONFIG: 16 * 10**6, METRICS: 10**8, VOCABULARY: 250 * 10**6, WEIGHTS: 8 * 10**9}
MAX_HEADER = 10**8
# The parts of the configuration that decide results. The weights' metadata has a copy of them.
DECISIVE = ("model", "inside", "network", "head", "vocabulary_sha256")
CLASSIFIER = "classifier"
BYTE_ORDER_MARK = b"\xef\xbb\xbf"


@dataclass(frozen=True, kw_only=True)
class Config:
    """The contents of `config.json`. An entry that is None isn't written.

    `settings`, `network` and `head` have the fields of a dataclass that depends on the kind of
    model, as which `StoredModel.section` decodes them.
    """

    format: int
    model: str
    """The name of its method in the catalogue, or "classifier" or "classic"."""
    settings: Any = None
    """Those that it was fitted with. A classifier has none."""
    data: str | None = None
    """A fingerprint of the data, after a fit into the folder."""
    head: Any = None
    """What a classifier predicts, and from which features."""
    inside: str
    """The name of its kind of network in the catalogue."""
    network: Any = None
    """All but the weights that it takes to build the network again."""
    vocabulary_sha256: str | None = None
    sha256: str
    """The checksum of the weights."""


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
    if not (path / CHECKPOINT).is_file():
        return False
    with (path / CHECKPOINT).open("rb") as file:
        return {"format", "identity", "standing"} <= set(metadata(file))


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


def metadata(file: IO[bytes]) -> dict[str, str]:
    """Read a safetensors header's metadata, even if the rest is cut off. Empty if it has none."""
    size = min(int.from_bytes(file.read(8), "little"), MAX_HEADER)
    try:
        header = msgspec.json.decode(file.read(size), type=dict[str, Any])
        return msgspec.convert(header.get("__metadata__"), dict[str, str])
    except (ValueError, RecursionError):
        return {}


def differences(before: Any, now: Any, name: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yield each place where two JSON values differ, with both values. An absent key is None."""
    if isinstance(before, dict) and isinstance(now, dict):
        for key in now | before:
            yield from differences(before.get(key), now.get(key), f"{name}.{key}".lstrip("."))
    elif isinstance(before, list) and isinstance(now, list) and len(before) == len(now):
        for number, pair in enumerate(zip(before, now, strict=True)):
            yield from differences(*pair, f"{name}[{number}]")
    elif before != now:
        yield name, before, now


def _is_empty_file(path: Path) -> bool:
    return not path.is_symlink() and path.is_file() and not path.stat().st_size
