"""Opening a model folder of any kind."""

from importlib import import_module
from pathlib import Path
from typing import Any

from torch import nn

from ncekit.errors import InputError
from ncekit.files import PathLike
from ncekit.models import folder
from ncekit.models.cpc.fitted import Fitted
from ncekit.models.cpc.plan import Modules
from ncekit.models.probing.classifier import Classifier
from ncekit.models.probing.texts import TextClassifier
from ncekit.models.text.kinds import LINE_MODELS, restore_lines
from ncekit.models.text.lines import LineModel

# Imported on demand: scikit-learn takes seconds to load, and `embed` and `predict` don't need it.
CLASSES = {
    "cpc": ("cpc.model", "CPC"),
    "classifier": ("probing.classifier", "Classifier"),
    "density": ("density.model", "Density"),
    "lm": ("text.lm.model", "LanguageModel"),
    "word2vec": ("text.word2vec.model", "Word2Vec"),
    "text-cpc": ("cpc.model", "CPC"),
    "text-classifier": ("probing.texts", "TextClassifier"),
}


def load(
    path: PathLike,
    *,
    device: str = "auto",
    encoder: nn.Module | None = None,
    context: nn.Module | None = None,
    predictor: nn.Module | None = None,
) -> Any:
    """The model or classifier in a folder. No code in the folder is ever run.

    For a model with your own modules, pass them again, and they are filled with their weights.
    """
    own = Modules(encoder, context, predictor)
    stored = folder.read(Path(path))
    if own.names():
        stored.of_kind("cpc", "classifier")
    return restore(stored, device, **{name: getattr(own, name) for name in own.names()})


def restore(stored: folder.Stored, device: str, **own: nn.Module) -> Any:
    module, name = CLASSES[stored.kind]
    return getattr(import_module(f"ncekit.models.{module}"), name)._restore(stored, device, **own)


def load_network(path: PathLike, device: str) -> Fitted | LineModel:
    """The network of a model, or the one inside a classifier."""
    if (stored := folder.read(Path(path))).inside in LINE_MODELS:
        return restore_lines(stored)
    return Fitted.restore(stored.of_kind("cpc", "classifier"), Modules(), device)


def load_classifier(path: PathLike, device: str) -> Classifier | TextClassifier:
    stored = folder.read(Path(path))
    if stored.kind == "text-classifier":
        return TextClassifier._restore(stored, device)
    if stored.kind in ("cpc", *LINE_MODELS):
        raise InputError(
            f"{path}: is a model with no labels yet. Make a classifier first: "
            f"ncekit probe {path} LABELS --target COLUMN -o CLASSIFIER"
        )
    return Classifier._restore(stored.of_kind("classifier"), device)
