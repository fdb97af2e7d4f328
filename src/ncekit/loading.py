"""Opening a model folder of any kind."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from ncekit import catalogue
from ncekit.encoders.opening import (
    check_options,
    is_name,
)
from ncekit.encoders.settings import SourceOptions
from ncekit.labelling.classifier import restore_classifier
from ncekit.outputs import folder
from ncekit.outputs.files import PathLike

if TYPE_CHECKING:
    from torch import nn

CLASSIC = "encoders.transformer:Classic"


def load(
    path: PathLike,
    *,
    device: str = "auto",
    encoder: "nn.Module | None" = None,
    context: "nn.Module | None" = None,
    predictor: "nn.Module | None" = None,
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


def restore(stored: folder.StoredModel, device: str, **modules: Any) -> Any:
    """Restore the model or the classifier that a folder holds."""
    if stored.kind == folder.CLASSIFIER:
        return restore_classifier(stored, device, **modules)
    method = catalogue.METHODS.get(stored.kind)
    return catalogue.find(method.model if method else CLASSIC)._restore(stored, device, **modules)
