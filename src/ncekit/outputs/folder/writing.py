"""Writing a model folder, so that at every moment it holds the old model or the new one."""

import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch

from ncekit.errors import InputError, warn
from ncekit.outputs.files import (
    PARTIAL,
    TRIAL,
    check_inside_folder,
    check_not_inputs,
    check_writable,
    copy_permissions,
    is_read_only,
    locked,
    rename,
    same_files,
    write_error,
)
from ncekit.outputs.folder.encoding import check_size, encode, encode_metrics, round_trip
from ncekit.outputs.folder.migrations import FORMAT
from ncekit.outputs.folder.names import (
    CHECKPOINT,
    CONFIG,
    DECISIVE,
    FILES,
    LOCK,
    METRICS,
    NEXT,
    REPORT,
    VOCABULARY,
    WEIGHTS,
)
from ncekit.outputs.folder.recognising import (
    current_file,
    foreign_entry,
    holds_model,
    holds_run,
    read_model_config,
)
from ncekit.outputs.metrics import Metrics
from ncekit.outputs.output import Output, why_protected
from ncekit.outputs.report import render
from ncekit.training.task import Tensors, snapshot


def check_destination(path: Path, overwrite: bool, sources: Sequence[Path] = ()) -> None:
    """Fail unless a model can be written there without harming anything.

    `sources` are the files that it is made from, and the folder of a model that it is made from.
    """
    if any(map(holds_model, same_files([path], sources))):
        raise InputError(f"{path}: is the model itself. Give the classifier its own folder.")
    check_not_inputs([path / name for name in FILES], sources)
    if (real := Path(os.path.realpath(path))).exists():
        if not real.is_dir():
            raise InputError(f"{path}: is a file, and a model is a folder. Choose another name.")
        if name := foreign_entry(real):
            raise InputError(
                f"{path}: holds other files, such as {name}, which is no part of a model or a run "
                "of ncekit's. Choose a new folder."
            )
        if holds_run(real) and not overwrite:
            raise InputError(
                f"{path}: holds an unfinished run. Add --resume to continue it, "
                "or --overwrite to start again."
            )
        if holds_model(real) and not overwrite:
            raise InputError(f"{path}: already holds a model. Add --overwrite to replace it.")
    check_writable(path)


@contextmanager
def claim(path: Path, overwrite: bool) -> Iterator[None]:
    """Lock a model folder against every other run. All writing happens within this block."""
    check_destination(path, overwrite=True)
    is_new = not path.exists()
    path.mkdir(parents=True, exist_ok=True)
    try:
        with locked(path / LOCK, path):
            check_destination(path, overwrite)
            _finish_staged_write(path)
            for name in (CHECKPOINT, TRIAL):
                for leftover in path.glob(f".{name}.*{PARTIAL}"):
                    leftover.unlink(missing_ok=True)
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
    """Write a model's files, unless they wouldn't load again.

    Dataclasses in `config` are checked too.
    """
    for section in filter(is_dataclass, config.values()):
        round_trip(section, type(section))
    config, files = {"format": FORMAT, **config}, _report_files(metrics)
    if words is not None:
        files[VOCABULARY] = encode(words)
        config["vocabulary_sha256"] = hashlib.sha256(files[VOCABULARY]).hexdigest()
    copy = encode({name: config.get(name) for name in DECISIVE}).decode()
    files[WEIGHTS] = safetensors.torch.save(snapshot(weights), {CONFIG: copy})
    config["sha256"] = hashlib.sha256(files[WEIGHTS]).hexdigest()
    files[CONFIG] = msgspec.json.format(encode(config)) + b"\n"
    had_words = "vocabulary_sha256" in read_model_config(current_file(path, CONFIG))
    _write_atomically(path, files)
    if had_words and words is None:
        (path / VOCABULARY).unlink(missing_ok=True)
    with suppress(OSError, InputError):
        if not why_protected(earlier := private_report(path)):
            earlier.unlink()  # It shows the data of the model that was replaced.
    _write_private_report(path, metrics)


def write_report(path: Path, metrics: Metrics) -> None:
    """Replace the metrics and the report of a stored model."""
    if any(file.exists() and is_read_only(file) for file in (path / METRICS, path / REPORT)):
        raise InputError(f"{path}: is read-only.")
    with claim(path, overwrite=True):
        _write_atomically(path, _report_files(metrics))
    _write_private_report(path, metrics)


def private_report(path: Path) -> Path:
    """Name the page beside a model folder, which also shows samples of the data."""
    path = Path(os.path.abspath(path)) if path.name in ("", "..") else path  # noqa: PTH100
    return path.with_name(f"{path.name}.{REPORT}")


def report_of(path: Path, metrics: Metrics) -> Path:
    """Return the fuller of the reports that were written for these metrics."""
    beside = private_report(path)
    return beside if metrics != metrics.shareable() and beside.exists() else path / REPORT


def _write_private_report(path: Path, metrics: Metrics) -> None:
    """Write the page beside the folder, if it has more to show. The model is whole without it."""
    if metrics != metrics.shareable():
        try:
            Output.claim(private_report(path)).write(_page(metrics))
        except InputError as error:
            cause = str(error).partition(". Choose")[0]
            warn(f"The report with samples of the data isn't written. {cause}.")


def _report_files(metrics: Metrics) -> dict[str, bytes]:
    return {METRICS: encode_metrics(shared := metrics.shareable()), REPORT: _page(shared)}


def _page(metrics: Metrics) -> bytes:
    """Draw the report. A model is worth keeping even if that fails."""
    try:
        page = render(metrics)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        warn(
            f"The report can't be drawn ({error!s:.200}). If the model was loaded, its {METRICS} "
            "is damaged: copy it again."
        )
        page = "<!doctype html><title>ncekit</title><p>This report can't be drawn. Use ncekit info."
    return page.encode(errors="replace")


def _write_atomically(path: Path, files: dict[str, bytes]) -> None:
    """Write files into a staging folder, and then make them take effect all at once."""
    for name, content in files.items():
        check_size(name, len(content))
    staged = path / f"{NEXT}{PARTIAL}"
    try:
        shutil.rmtree(staged, ignore_errors=True)
        staged.mkdir()
        for name, content in files.items():
            (staged / name).write_bytes(content)
            with (staged / name).open("rb+") as file:
                os.fsync(file.fileno())
            copy_permissions(path / name, staged / name)
        rename(staged, path / NEXT)
        _finish_staged_write(path)
    except OSError as error:
        raise write_error(path, error) from error
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def _finish_staged_write(path: Path) -> None:
    """Move any staged files into place.

    The configuration goes last, since other programs take it as the sign of a model.
    """
    if (waiting := path / NEXT).exists():
        check_inside_folder(path, waiting)
        for file in sorted(waiting.iterdir(), key=lambda file: file.name == CONFIG):
            rename(file, path / file.name)
        waiting.rmdir()
