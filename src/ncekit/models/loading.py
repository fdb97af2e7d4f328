"""Opening a model folder of any kind."""

from pathlib import Path
from typing import Any

from torch import nn

from ncekit.errors import InputError
from ncekit.files import PathLike
from ncekit.models import folder
from ncekit.models.classifier import Classifier
from ncekit.models.fitted import Fitted
from ncekit.models.plan import Modules


def load(
    path: PathLike,
    *,
    device: str = "auto",
    encoder: nn.Module | None = None,
    context: nn.Module | None = None,
    predictor: nn.Module | None = None,
) -> Any:
    """The `CPC` model or the classifier in a folder. No code in the folder is ever run.

    For a model with your own modules, pass them again, and they are filled with their weights.
    """
    # Imported here: scikit-learn takes seconds to load, and `embed` and `predict` don't need it.
    from ncekit.models.cpc import CPC

    kinds: dict[str, type[CPC | Classifier]] = {"cpc": CPC, "classifier": Classifier}
    stored = folder.read(Path(path))
    if (kind := stored.section("model", str)) not in kinds:
        raise InputError(f"{path}: holds a {kind!r} model, which is unknown here. Upgrade ncekit.")
    return kinds[kind]._restore(stored, Modules(encoder, context, predictor), device)


def load_network(path: PathLike, device: str) -> Fitted:
    """The network of a model, or the one inside a classifier."""
    return Fitted.restore(folder.read(Path(path)), Modules(), device)


def load_classifier(path: PathLike, device: str) -> Classifier:
    stored = folder.read(Path(path))
    if stored.section("model", str) != "classifier":
        raise InputError(
            f"{path}: is a model with no labels yet. Make a classifier first: "
            f"ncekit probe {path} LABELS --target COLUMN -o CLASSIFIER"
        )
    return Classifier._restore(stored, Modules(), device)
