"""Opening a model folder of any kind."""

from pathlib import Path
from typing import Any

from torch import nn

from ncekit import catalogue, folder
from ncekit.encoders.base import ItemModel
from ncekit.errors import InputError
from ncekit.files import PathLike
from ncekit.folder import network as trained
from ncekit.labelling.classifier import Classifier
from ncekit.labelling.items import ItemClassifier
from ncekit.methods.cpc.encoder import CPCEncoder
from ncekit.methods.cpc.plan import Modules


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
        model = catalogue.find("methods", catalogue.METHODS[stored.kind].model)
        return model._restore(stored, device, **own)
    if isinstance(network := _network(stored, device, **own), ItemModel):
        return ItemClassifier._restore(stored, network)
    return Classifier._restore(stored, network)


def load_network(path: PathLike, device: str) -> CPCEncoder | ItemModel:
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


def _network(stored: folder.Stored, device: str, **own: nn.Module) -> CPCEncoder | ItemModel:
    _check_features(stored)
    network: CPCEncoder | ItemModel = trained.restore(stored, device, **own)
    return network


def _check_features(stored: folder.Stored) -> None:
    if not issubclass(trained.class_inside(stored), CPCEncoder | ItemModel):
        use = "Play it from Python, with act." if stored.inside == "agent" else "Use score."
        noun = catalogue.NETWORKS[stored.inside].noun
        raise InputError(f"{stored.path}: holds {noun}, which has no features. {use}")
