"""Reading a model folder, which may come from a stranger."""

import hashlib
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError

from ncekit.catalogue import CLASSIC, METHODS, NETWORKS, sources
from ncekit.errors import InputError
from ncekit.outputs.files import check_inside_folder, model_files
from ncekit.outputs.folder.migrations import FORMAT, migrate
from ncekit.outputs.folder.schema import (
    BYTE_ORDER_MARK,
    CLASSIFIER,
    CONFIG,
    DECISIVE,
    FILES,
    MAX_BYTES,
    METRICS,
    VOCABULARY,
    WEIGHTS,
    Config,
    current_file,
    differences,
    holds_run,
    is_model_config,
    metadata,
)
from ncekit.outputs.folder.weights import Arrays, decode_weights
from ncekit.outputs.metrics import Metrics

if TYPE_CHECKING:
    from torch import Tensor

REMEDY = "Copy the model again, or fit a new one."
T = TypeVar("T")
M = TypeVar("M", bound=Metrics)


@dataclass(frozen=True)
class StoredModel:
    """The checked contents of a model folder."""

    path: Path
    config: Config
    arrays: Arrays
    """The weights."""
    metrics: dict[str, Any]
    words: list[str] | None

    @property
    def kind(self) -> str:
        """The name of its method, or "classifier" or "classic"."""
        return self.config.model

    @property
    def inside(self) -> str:
        """The name of its kind of network."""
        return self.config.inside

    @property
    def weights(self) -> dict[str, "Tensor"]:
        """The `arrays` as tensors, in the same memory, for a PyTorch module to load."""
        import torch

        return {name: torch.from_numpy(x) for name, x in self.arrays.items()}

    def matrix(self, name: str, rows: int) -> NDArray[np.float32]:
        """Return a matrix of weights, which must have a row for each of `rows` words."""
        values = self.arrays.get(name)
        if (
            values is None
            or values.ndim != 2
            or len(values) != rows
            or not 0 < values.shape[1] <= 2048
        ):
            raise damaged(self.path / WEIGHTS, f"{name} doesn't fit the vocabulary")
        return values.astype(np.float32, copy=False)

    def holding(self, *networks: str) -> "StoredModel":
        """Return this model, or fail unless it has one of these kinds of network."""
        if (is_classifier := self.kind == CLASSIFIER) or self.inside not in networks:
            held = "a classifier" if is_classifier else NETWORKS[self.inside].noun
            needed = ", or ".join(NETWORKS[name].noun for name in networks)
            raise InputError(
                f"{self.path}: holds {held}, and this needs {needed}. Give another folder."
            )
        return self

    def check_modules(self, needed: Sequence[str], given: Sequence[str]) -> None:
        """Fail unless the user's modules that are `given` are those that it was fitted with."""
        if set(needed) != set(given):
            arguments = "".join(f", {name}=..." for name in needed)
            raise InputError(
                f"{self.path}: was fitted with {'your own' if needed else 'no'} modules, and a "
                f"model never holds code. Load it in Python with ncekit.load(path{arguments})."
            )

    @contextmanager
    def loading_weights(self, has_user_modules: bool) -> Iterator[None]:
        """Explain a failure to load the weights within the block.

        If some of the modules are the user's, they are the likely cause.
        """
        try:
            yield
        except RuntimeError as error:
            cause = str(error).splitlines()[-1].strip()
            if has_user_modules:
                raise InputError(
                    f"{self.path}: its weights don't fit ({cause}) Pass the modules that it "
                    "was fitted with."
                ) from error
            raise damaged(self.path / CONFIG, cause) from error

    def decode_metrics(self, kind: type[M]) -> M:
        """Decode the metrics, and check that they can be shown."""
        metrics = _decode_json(self.path / METRICS, msgspec.json.encode(self.metrics), kind)
        try:
            metrics.facts()
            metrics.findings()
            metrics.details()
        except LookupError as error:
            raise damaged(self.path / METRICS, f"it lacks {error}") from error
        except (ArithmeticError, TypeError, ValueError) as error:
            raise damaged(self.path / METRICS, error) from error
        return metrics

    def section(self, name: str, kind: type[T]) -> T:
        """Decode one entry of the configuration as this type."""
        try:
            return msgspec.convert(getattr(self.config, name), kind)
        except msgspec.ValidationError as error:
            raise damaged(self.path / CONFIG, f"in {name}: {error}") from error


def damaged(path: Path, cause: object) -> InputError:
    """Make the error for a model's file that is damaged."""
    return InputError(f"{path}: is damaged ({cause}). {REMEDY}")


def read(path: Path) -> StoredModel:
    """Read a model folder, and check its format, sizes and checksums. No code is run."""
    if not current_file(path, CONFIG).is_file():
        if holds_run(path):
            raise InputError(f"{path}: its run is unfinished. Repeat the fit with --resume.")
        raise InputError(
            f"{path}: isn't a model: it has no {CONFIG}. Give a folder made by fit. "
            f"Only probe and embed also take {', '.join(sources())}, hf:NAME or onnx:FILE."
        )
    config = _decode_json(path / CONFIG, _read_bytes(path, CONFIG), dict)
    version = config.get("format")
    if type(version) is int and version > FORMAT:
        raise InputError(
            f"{path}: has format {version}, from a newer ncekit, and this one reads up to "
            f"{FORMAT}. Upgrade ncekit."
        )
    if not is_model_config(config):
        raise InputError(
            f"{path}: isn't a model: its {CONFIG} is another program's, or is damaged. "
            "Give a folder made by fit."
        )
    content, words = _read_verified(path, WEIGHTS, config.get("sha256")), None
    _check_unedited(path, config, content)
    if "vocabulary_sha256" in config:
        text = _read_verified(path, VOCABULARY, config["vocabulary_sha256"])
        words = _decode_json(path / VOCABULARY, text, list[str])
    try:
        weights = decode_weights(content)
    except (SafetensorError, KeyError) as error:
        raise damaged(path / WEIGHTS, error) from error
    metrics = _decode_json(path / METRICS, _read_bytes(path, METRICS), dict)
    try:
        migrate(config, weights, metrics)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise damaged(path, f"it isn't as format {version} has it: {error!r:.200}") from error
    try:
        current = msgspec.convert(config, Config)
    except msgspec.ValidationError as error:
        raise damaged(path / CONFIG, error) from error
    _check_known(path, current)
    model_files.update(path.absolute() / name for name in FILES)
    return StoredModel(path, current, weights, metrics, words)


def _check_unedited(path: Path, config: dict[str, Any], weights: bytes) -> None:
    """Compare the configuration with its copy in the weights, which early models lack."""
    if copy := metadata(io.BytesIO(weights)).get(CONFIG):
        saved = _decode_json(path / WEIGHTS, copy.encode(), dict)
        for name, before, now in differences(saved, {x: config.get(x) for x in DECISIVE}):
            raise InputError(
                f"{path / CONFIG}: is damaged or was edited: {name} is {now!r:.60}, and was saved "
                f"as {before!r:.60}. Undo that, or copy the model again."
            )


def _check_known(path: Path, config: Config) -> None:
    for name, known in ((config.model, [*METHODS, CLASSIFIER, CLASSIC]), (config.inside, NETWORKS)):
        if name not in known:
            raise InputError(
                f"{path}: holds {name!r:.40}, which is unknown here. Upgrade ncekit or, if "
                f"{CONFIG} was edited, undo that."
            )
    method = METHODS.get(config.model)
    if method and method.networks and config.inside not in method.networks:
        raise damaged(path / CONFIG, f"{config.model} doesn't make {NETWORKS[config.inside].noun}")


def _read_verified(path: Path, name: str, checksum: Any) -> bytes:
    if hashlib.sha256(content := _read_bytes(path, name)).hexdigest() != checksum:
        raise damaged(path / name, f"its checksum isn't the one in {CONFIG}")
    return content


def _read_bytes(path: Path, name: str) -> bytes:
    if not (file := current_file(path, name)).is_file():
        raise InputError(f"{file}: is missing. {REMEDY}")
    check_inside_folder(path, file)
    try:
        if file.stat().st_size > MAX_BYTES[name]:
            raise damaged(file, f"it is over the limit of {MAX_BYTES[name] // 10**6:,} MB")
        return file.read_bytes()
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}. Check its permissions.") from error


def _decode_json(file: Path, content: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(content.removeprefix(BYTE_ORDER_MARK), type=kind, strict=False)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise damaged(file, error) from error
