"""Opening a model folder of any kind."""

from pathlib import Path
from typing import Any

from torch import nn

from ncekit.errors import InputError
from ncekit.files import PathLike
from ncekit.models import folder
from ncekit.models.classifier import Classifier
from ncekit.models.cpc import CPC
from ncekit.models.plan import Modules

KINDS: dict[str, type[CPC | Classifier]] = {"cpc": CPC, "classifier": Classifier}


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
    stored = folder.read(Path(path))
    if (kind := stored.section("model", str)) not in KINDS:
        raise InputError(f"{path}: holds a {kind!r} model, which is unknown here. Upgrade ncekit.")
    return KINDS[kind]._restore(stored, Modules(encoder, context, predictor), device)


def load_cpc(path: PathLike, device: str) -> CPC:
    if not isinstance(model := load(path, device=device), CPC):
        raise InputError(f"{path}: is a classifier. Give the model that it was probed from.")
    return model


def load_classifier(path: PathLike, device: str) -> Classifier:
    if not isinstance(model := load(path, device=device), Classifier):
        raise InputError(
            f"{path}: is a model with no labels yet. Make a classifier first: "
            f"ncekit probe {path} LABELS --target COLUMN -o CLASSIFIER"
        )
    return model
