"""Opening a model folder of any kind."""

from pathlib import Path
from typing import Any

from torch import nn

from ncekit import catalogue
from ncekit.encoders.opening import (
    UnfittedEncoder,
    check_options,
    is_name,
    open_encoder,
    restore_encoder,
)
from ncekit.encoders.settings import SourceOptions
from ncekit.errors import InputError
from ncekit.events.frames import FrameHead
from ncekit.labelling.classifier import Classifier
from ncekit.labelling.head import Head, HeadConfig
from ncekit.outputs import folder
from ncekit.outputs.files import PathLike

CLASSIC = "encoders.transformer:Classic"


def load(
    path: PathLike,
    *,
    device: str = "auto",
    encoder: nn.Module | None = None,
    context: nn.Module | None = None,
    predictor: nn.Module | None = None,
    layer: int | None = None,
    source_rate: float | None = None,
    source_window: float | None = None,
) -> Any:
    """Open a model or a classifier in a folder, or "classic", "hf:NAME" or "onnx:FILE".

    No code in a folder or on the hub is ever run. `layer` is for a pretrained source, and
    `source_rate` and `source_window` give what an ONNX file of sound doesn't say.

    For a model with your own modules, pass them again, and they are filled with their weights.
    """
    check_options(options := SourceOptions(layer, source_rate, source_window), [path])
    if is_name(path):
        (model := catalogue.find(CLASSIC)(name=str(path), **vars(options)))._open(device)
        return model
    given = {"encoder": encoder, "context": context, "predictor": predictor}
    modules = {name: module for name, module in given.items() if module is not None}
    return restore(folder.read(Path(path)), device, **modules)


def restore(stored: folder.StoredModel, device: str, **modules: nn.Module) -> Any:
    if stored.kind != folder.CLASSIFIER:
        method = catalogue.METHODS.get(stored.kind)
        return catalogue.find(method.model if method else CLASSIC)._restore(
            stored, device, **modules
        )
    if isinstance(encoder := restore_encoder(stored, device, **modules), UnfittedEncoder):
        raise folder.damaged(stored.path / folder.CONFIG, "it has no encoder")
    config = stored.section("head", HeadConfig)
    encoder, kind = encoder.select(config.features), FrameHead if config.context else Head
    return Classifier(encoder, kind.restore(config, stored, encoder))


def load_classifier(path: PathLike, device: str) -> Classifier:
    if is_name(path) or (stored := folder.read(Path(path))).kind != folder.CLASSIFIER:
        if not is_name(path):
            open_encoder(path, "cpu")  # A model without features gets other advice.
        raise InputError(
            f"{path}: is a model with no labels yet. Make a classifier first: "
            f"ncekit probe {path} LABELS --target COLUMN -o CLASSIFIER"
        )
    classifier: Classifier = restore(stored, device)
    return classifier
