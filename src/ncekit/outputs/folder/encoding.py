"""Turning a model's parts into JSON, and making sure that loading will take them back."""

import math
import os
from dataclasses import fields, replace
from typing import Any, TypeVar

import msgspec
import torch

from ncekit.encoders.settings import short_name, source_name
from ncekit.errors import InputError
from ncekit.outputs.folder.migrations import FORMAT
from ncekit.outputs.folder.names import CONFIG, MAX_BYTES, VOCABULARY, WEIGHTS
from ncekit.outputs.metrics import Metrics

MAX_NAME = 10_000
T = TypeVar("T")


def encode(value: Any) -> bytes:
    """Encode a value as JSON, or fail with an `InputError`."""
    try:
        return msgspec.json.encode(value, enc_hook=_to_builtin)
    except (TypeError, ValueError, OverflowError) as error:
        raise _unstorable_error(error) from error


def round_trip(value: Any, kind: type[T]) -> T:
    """Encode a value and decode it as `kind`, so that this fails if loading would."""
    try:
        return msgspec.json.decode(encode(value), type=kind, strict=False)
    except msgspec.DecodeError as error:
        raise _unstorable_error(error) from error


def settings_of(model: Any, declaration: type[T]) -> T:
    """Collect a model's values into a dataclass of settings, as they would be loaded.

    A value that is itself a model, such as a teacher, is stored by its name alone.
    """
    names = [field.name for field in fields(declaration)]  # type: ignore[arg-type]
    values = {name: getattr(model, name) for name in names}
    named = {name: source_name(x) for name, x in values.items() if hasattr(x, "_source")}
    return round_trip(values | named, declaration)


def without_folders(settings: T) -> T:
    """Return settings in which a SOURCE has none of the folders of the user's machine."""
    named = {x: getattr(settings, x, None) for x in ("teacher", "name")}
    short = {x: short_name(source_name(source)) for x, source in named.items() if source}
    return replace(settings, **short)  # type: ignore[type-var]


def check_storable(layout: Any, names: list[str]) -> None:
    """Fail before training if the dataclass `layout`, or these columns' names, won't be saved."""
    if len(longest := max(names, key=len, default="")) > MAX_NAME:
        raise InputError(
            f"The column name {longest[:40]!r}... has {len(longest):,} characters, and a model can "
            f"hold {MAX_NAME:,}. Shorten it, or check that the header is the row of names."
        )
    round_trip(layout, type(layout))
    check_size(CONFIG, len(msgspec.json.format(encode([layout, names]))))


def check_vocabulary(words: list[str], width: int) -> None:
    """Fail before training if these words, or a vector for each of them, won't be saved."""
    check_size(VOCABULARY, len(encode(words)))
    check_size(WEIGHTS, 4 * len(words) * width)


def check_size(name: str, size: int) -> None:
    """Fail if a model's file of this size would be too large to load."""
    if size > MAX_BYTES.get(name, math.inf):
        raise InputError(
            f"The model can't be saved: its {name} would be {size / 1e6:,.0f} MB, and the "
            f"limit is {MAX_BYTES[name] // 10**6:,}. Use fewer or shorter column names, labels "
            "or words, or a lower --width."
        )


def encode_metrics(metrics: Metrics) -> bytes:
    """Encode metrics as JSON. NaN and infinity become text where null can't stand for them."""
    values = msgspec.to_builtins(metrics, enc_hook=_to_builtin)
    try:
        round_trip(values, type(metrics))
    except InputError:
        round_trip(values := _nan_as_text(values), type(metrics))
    return encode({"format": FORMAT} | values)


def _nan_as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _nan_as_text(x) for key, x in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_nan_as_text, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _to_builtin(value: Any) -> Any:
    """Convert NumPy's or PyTorch's numbers, a data frame's columns, a path or a device."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return str(value) if isinstance(value, os.PathLike | torch.device) else list(value)


def _unstorable_error(error: Exception) -> InputError:
    return InputError(
        f"The model can't be saved so that it would load again ({error!s:.200}). Give settings, "
        "names and labels as plain text and finite numbers."
    )
