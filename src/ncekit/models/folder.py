"""The model folder: JSON, safetensors and a report. Nothing in it is code."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from ncekit.errors import InputError
from ncekit.evaluation.cpc import CPCMetrics
from ncekit.evaluation.density import DensityMetrics
from ncekit.evaluation.images import ImageMetrics
from ncekit.evaluation.language import LanguageMetrics
from ncekit.evaluation.metrics import Metrics
from ncekit.evaluation.returns import AgentMetrics
from ncekit.evaluation.words import WordMetrics
from ncekit.files import PARTIAL, check_writable, replacing
from ncekit.report import render
from ncekit.training.task import Tensors, snapshot

FORMAT = 1
CONFIG, WEIGHTS, METRICS = "config.json", "model.safetensors", "metrics.json"
REPORT, CHECKPOINT, VOCABULARY = "report.html", "checkpoint.safetensors", "vocabulary.json"
REMEDY = "Copy the model again, or fit a new one."
FINDINGS: dict[str, type[Metrics]] = {
    "cpc": CPCMetrics,
    "classifier": CPCMetrics,
    "density": DensityMetrics,
    "lm": LanguageMetrics,
    "word2vec": WordMetrics,
    "text-cpc": WordMetrics,
    "text-classifier": WordMetrics,
    "image-cpc": ImageMetrics,
    "simclr": ImageMetrics,
    "moco": ImageMetrics,
    "deep-infomax": ImageMetrics,
    "image-classifier": ImageMetrics,
    "agent": AgentMetrics,
}
T = TypeVar("T")


@dataclass(frozen=True)
class Stored:
    path: Path
    config: dict[str, Any]
    weights: Tensors
    metrics: Metrics
    words: list[str] | None

    @property
    def kind(self) -> str:
        return self.section("model", str)

    @property
    def inside(self) -> str:
        """The kind of its network, which a classifier names."""
        return str(self.config.get("inside", self.kind))

    def matrix(self, name: str, rows: int) -> Tensor:
        values = self.weights.get(name)
        if (
            values is None
            or values.ndim != 2
            or len(values) != rows
            or not 0 < values.shape[1] <= 2048
        ):
            raise damaged(self.path / WEIGHTS, f"{name} doesn't fit the vocabulary")
        return values.float()

    def of_kind(self, *kinds: str) -> "Stored":
        if self.kind not in kinds:
            raise InputError(
                f"{self.path}: holds {named(self.kind)}, and this needs "
                f"{named(' or '.join(kinds))}. Give another folder."
            )
        return self

    def check_modules(self, needed: Sequence[str], given: Sequence[str]) -> None:
        """Both name the user's own modules: those that it was fitted with, and those passed now."""
        if set(needed) != set(given):
            arguments = "".join(f", {name}=..." for name in needed)
            raise InputError(
                f"{self.path}: was fitted with {'your own' if needed else 'no'} modules, and a "
                f"model never holds code. Load it in Python with ncekit.load(path{arguments})."
            )

    @contextmanager
    def filling(self, own: bool) -> Iterator[None]:
        """For loading its weights into modules, of which some may be the user's `own`."""
        try:
            yield
        except RuntimeError as error:
            cause = str(error).splitlines()[-1].strip()
            if own:
                raise InputError(
                    f"{self.path}: its weights don't fit ({cause}) Pass the modules that it "
                    "was fitted with."
                ) from error
            raise damaged(self.path / CONFIG, cause) from error

    def findings(self, kind: type[T]) -> T:
        if not isinstance(self.metrics, kind):
            raise damaged(self.path / CONFIG, "it names two kinds of model")
        return self.metrics

    def section(self, name: str, kind: type[T]) -> T:
        try:
            return msgspec.convert(self.config.get(name), kind)
        except msgspec.ValidationError as error:
            raise damaged(self.path / CONFIG, f"in {name}: {error}") from error


def named(kind: str) -> str:
    return f"{'an' if kind.startswith(('a', 'i', 'lm')) else 'a'} {kind} model"


def damaged(path: Path, cause: object) -> InputError:
    return InputError(f"{path}: is damaged ({cause}). {REMEDY}")


def check_destination(path: Path, overwrite: bool) -> None:
    """Fail unless a model can be written there without harming anything."""
    if path.exists():
        if not path.is_dir():
            raise InputError(f"{path}: is a file, and a model is a folder. Choose another name.")
        names = {entry.name for entry in path.iterdir() if entry.suffix != PARTIAL}
        is_ours = CHECKPOINT in names or len(names & {CONFIG, WEIGHTS, METRICS, REPORT}) >= 3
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


def write(
    path: Path,
    config: dict[str, Any],
    weights: Tensors,
    metrics: Metrics,
    words: list[str] | None = None,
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
    _write_all(path, _findings(metrics))


def read(path: Path) -> Stored:
    if not (path / CONFIG).is_file():
        if (path / CHECKPOINT).is_file():
            raise InputError(f"{path}: its run is unfinished. Repeat the fit with --resume.")
        raise InputError(f"{path}: isn't a model: it has no {CONFIG}. Give a folder made by fit.")
    config = _decode(path / CONFIG, dict)
    if type(version := config.get("format")) is not int or version < 1:
        raise damaged(path / CONFIG, "it has no format number")
    if version > FORMAT:
        raise InputError(
            f"{path}: has format {version}, from a newer ncekit, and this one reads up to "
            f"{FORMAT}. Upgrade ncekit."
        )
    if (kind := str(config.get("model"))) not in FINDINGS:
        raise InputError(f"{path}: holds a {kind!r} model, which is unknown here. Upgrade ncekit.")
    content, words = _checked(path / WEIGHTS, config.get("sha256")), None
    if "vocabulary_sha256" in config:
        _checked(path / VOCABULARY, config["vocabulary_sha256"])
        words = _decode(path / VOCABULARY, list[str])
    try:
        weights = safetensors.torch.load(content)
    except SafetensorError as error:
        raise damaged(path / WEIGHTS, error) from error
    return Stored(path, config, weights, _decode(path / METRICS, FINDINGS[kind]), words)


def _checked(path: Path, checksum: Any) -> bytes:
    if hashlib.sha256(content := _bytes(path)).hexdigest() != checksum:
        raise damaged(path, f"its checksum isn't the one in {CONFIG}")
    return content


def _plain(value: Any) -> Any:
    """For settings given as NumPy's or PyTorch's numbers, or as a data frame's columns."""
    return value.tolist() if hasattr(value, "tolist") else list(value)


def _findings(metrics: Metrics) -> dict[str, bytes]:
    return {METRICS: msgspec.json.encode(metrics), REPORT: render(metrics).encode()}


def _write_all(path: Path, files: dict[str, bytes]) -> None:
    """Nothing is replaced until all are written. The first one named is renamed last."""
    with ExitStack() as stack:
        for name, content in files.items():
            stack.enter_context(replacing(path / name)).write_bytes(content)


def _bytes(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"{path}: is missing. {REMEDY}")
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check its permissions.") from error


def _decode(path: Path, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(_bytes(path), type=kind)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise damaged(path, error) from error
