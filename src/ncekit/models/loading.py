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
from ncekit.models.images.methods import METHODS
from ncekit.models.items import ItemModel
from ncekit.models.kinds import ITEM_KINDS, restore_items
from ncekit.models.probing.classifier import Classifier
from ncekit.models.probing.items import ItemClassifier

# Imported on demand: scikit-learn takes seconds to load, and `embed` and `predict` don't need it.
CLASSES = {
    "cpc": ("cpc.model", "CPC"),
    "classifier": ("probing.classifier", "Classifier"),
    "density": ("density.model", "Density"),
    "lm": ("text.lm.model", "LanguageModel"),
    "word2vec": ("text.word2vec.model", "Word2Vec"),
    "text-cpc": ("cpc.model", "CPC"),
    "text-classifier": ("probing.items", "ItemClassifier"),
    "image-cpc": ("cpc.model", "CPC"),
    "simclr": ("images.model", "SimCLR"),
    "moco": ("images.model", "MoCo"),
    "deep-infomax": ("images.model", "DeepInfoMax"),
    "image-classifier": ("probing.items", "ItemClassifier"),
    "agent": ("agent.model", "Agent"),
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
    if stored.kind not in ("cpc", "classifier"):
        takes = ["encoder"] * (stored.inside in METHODS)
        stored.check_modules([name for name in own.names() if name in takes], own.names())
    return restore(stored, device, **own.given())


def restore(stored: folder.Stored, device: str, **own: nn.Module) -> Any:
    module, name = CLASSES[stored.kind]
    return getattr(import_module(f"ncekit.models.{module}"), name)._restore(stored, device, **own)


def load_network(path: PathLike, device: str) -> Fitted | ItemModel:
    """The network of a model, or the one inside a classifier."""
    if (stored := folder.read(Path(path))).inside in ITEM_KINDS:
        return restore_items(stored, device)
    if stored.kind not in ("cpc", "classifier"):
        use = "Play it from Python, with act." if stored.kind == "agent" else "Use score."
        raise InputError(f"{path}: holds {folder.named(stored.kind)}, which has no features. {use}")
    return Fitted.restore(stored, Modules(), device)


def load_classifier(path: PathLike, device: str) -> Classifier | ItemClassifier:
    if (stored := folder.read(Path(path))).kind in ("cpc", *ITEM_KINDS):
        raise InputError(
            f"{path}: is a model with no labels yet. Make a classifier first: "
            f"ncekit probe {path} LABELS --target COLUMN -o CLASSIFIER"
        )
    if stored.inside in ITEM_KINDS:
        return ItemClassifier._restore(stored, device)
    return Classifier._restore(stored.of_kind("classifier"), device)
