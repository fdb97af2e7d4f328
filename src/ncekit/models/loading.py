"""Opening a model folder of any kind."""

from pathlib import Path
from typing import Any

from torch import nn

from ncekit import catalogue
from ncekit.errors import InputError
from ncekit.files import PathLike
from ncekit.models import folder, trained
from ncekit.models.cpc.fitted import Fitted
from ncekit.models.cpc.plan import Modules
from ncekit.models.items import ItemModel
from ncekit.models.probing.classifier import Classifier
from ncekit.models.probing.items import ItemClassifier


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
    return restore(folder.read(Path(path)), device, **Modules(encoder, context, predictor).given())


def restore(stored: folder.Stored, device: str, **own: nn.Module) -> Any:
    if stored.kind != folder.CLASSIFIER:
        model = catalogue.find("models", catalogue.METHODS[stored.kind].model)
        return model._restore(stored, device, **own)
    if isinstance(network := _network(stored, device, **own), ItemModel):
        return ItemClassifier._restore(stored, network)
    return Classifier._restore(stored, network)


def load_network(path: PathLike, device: str) -> Fitted | ItemModel:
    """The network of a model, or the one inside a classifier."""
    return _network(folder.read(Path(path)), device)


def load_classifier(path: PathLike, device: str) -> Classifier | ItemClassifier:
    if (stored := folder.read(Path(path))).kind != folder.CLASSIFIER:
        _check_features(stored)
        raise InputError(
            f"{path}: is a model with no labels yet. Make a classifier first: "
            f"ncekit probe {path} LABELS --target COLUMN -o CLASSIFIER"
        )
    classifier: Classifier | ItemClassifier = restore(stored, device)
    return classifier


def _network(stored: folder.Stored, device: str, **own: nn.Module) -> Fitted | ItemModel:
    _check_features(stored)
    network: Fitted | ItemModel = trained.restore(stored, device, **own)
    return network


def _check_features(stored: folder.Stored) -> None:
    if not issubclass(trained.class_inside(stored), Fitted | ItemModel):
        use = "Play it from Python, with act." if stored.inside == "agent" else "Use score."
        noun = catalogue.NETWORKS[stored.inside].noun
        raise InputError(f"{stored.path}: holds {noun}, which has no features. {use}")
