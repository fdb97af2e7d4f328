"""Writing a model folder, so that at every moment it holds the old model or the new one."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch

from ncekit.errors import InputError
from ncekit.evaluation.metrics import Metrics
from ncekit.files import PARTIAL, check_within, check_writable, locked, unwritable
from ncekit.models.folder.names import (
    CHECKPOINT,
    CONFIG,
    FORMAT,
    LOCK,
    METRICS,
    NEXT,
    REPORT,
    VOCABULARY,
    WEIGHTS,
)
from ncekit.report import render
from ncekit.training.task import Tensors, snapshot


def check_destination(path: Path, overwrite: bool) -> None:
    """Fail unless a model can be written there without harming anything."""
    if path.exists():
        if not path.is_dir():
            raise InputError(f"{path}: is a file, and a model is a folder. Choose another name.")
        names = {entry.name for entry in path.iterdir() if entry.suffix != PARTIAL}
        is_ours = names & {CHECKPOINT, NEXT} or len(names & {CONFIG, WEIGHTS, METRICS, REPORT}) >= 3
        if not is_ours and any(not name.startswith(".") for name in names):
            raise InputError(f"{path}: holds other files, and no model. Choose a new folder.")
        if CHECKPOINT in names and not overwrite:
            raise InputError(
                f"{path}: holds an unfinished run. Add --resume to continue it, "
                "or --overwrite to start again."
            )
        if is_ours and not overwrite:
            raise InputError(f"{path}: already holds a model. Add --overwrite to replace it.")
    check_writable(path)


@contextmanager
def claimed(path: Path, overwrite: bool) -> Iterator[None]:
    """Keep every other run from writing there. All writing happens within this."""
    check_destination(path, overwrite=True)
    is_new = not path.exists()
    path.mkdir(parents=True, exist_ok=True)
    try:
        with locked(path / LOCK, path):
            check_destination(path, overwrite)
            _move_in(path)
            for leftover in path.glob(f".{CHECKPOINT}.*{PARTIAL}"):
                leftover.unlink()
            yield
    finally:
        if is_new:
            with suppress(OSError):  # It goes only if it is empty.
                path.rmdir()


def write(
    path: Path,
    config: dict[str, Any],
    weights: Tensors,
    metrics: Metrics,
    words: list[str] | None,
) -> None:
    content = safetensors.torch.save(snapshot(weights))
    config = {"format": FORMAT, **config, "sha256": hashlib.sha256(content).hexdigest()}
    more = {}
    if words is not None:
        more[VOCABULARY] = msgspec.json.encode(words)
        config["vocabulary_sha256"] = hashlib.sha256(more[VOCABULARY]).hexdigest()
    readable = msgspec.json.format(msgspec.json.encode(config, enc_hook=_plain)) + b"\n"
    _write_all(path, {CONFIG: readable, WEIGHTS: content} | more | _findings(metrics))
    if words is None:
        (path / VOCABULARY).unlink(missing_ok=True)


def write_findings(path: Path, metrics: Metrics) -> None:
    with claimed(path, overwrite=True):
        _write_all(path, _findings(metrics))


def _plain(value: Any) -> Any:
    """For settings given as NumPy's or PyTorch's numbers, or as a data frame's columns."""
    return value.tolist() if hasattr(value, "tolist") else list(value)


def _findings(metrics: Metrics) -> dict[str, bytes]:
    try:
        return {METRICS: msgspec.json.encode(metrics), REPORT: render(metrics).encode()}
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"The report can't be drawn ({error}). If the model was loaded, its {METRICS} is "
            "damaged: copy it again."
        ) from error


def _write_all(path: Path, files: dict[str, bytes]) -> None:
    staged = path / f"{NEXT}{PARTIAL}"
    try:
        shutil.rmtree(staged, ignore_errors=True)
        staged.mkdir()
        for name, content in files.items():
            (staged / name).write_bytes(content)
            with (staged / name).open("rb+") as file:
                os.fsync(file.fileno())
        staged.replace(path / NEXT)
        _move_in(path)
    except OSError as error:
        raise unwritable(path, error) from error
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def _move_in(path: Path) -> None:
    """The configuration goes last, since other programs take it as the sign of a model."""
    if (waiting := path / NEXT).exists():
        check_within(path, waiting)
        for file in sorted(waiting.iterdir(), key=lambda file: file.name == CONFIG):
            file.replace(path / file.name)
        waiting.rmdir()
