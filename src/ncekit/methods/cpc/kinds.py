"""Which kind of data CPC has been given, and which fit and settings go with it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any

from ncekit import modalities
from ncekit.data.images import sources as images
from ncekit.data.text import sources as text
from ncekit.errors import InputError
from ncekit.methods.cpc.encoder import CPCEncoder
from ncekit.methods.cpc.recipe import SequenceRecipe
from ncekit.methods.images.grid import GridRecipe
from ncekit.methods.recipe import Recipe
from ncekit.methods.sentences.recipe import SentenceRecipe
from ncekit.modalities import kinds
from ncekit.settings.cpc import CPCSettings
from ncekit.settings.images import ImageSettings
from ncekit.settings.rules import names_of
from ncekit.settings.tables import TableOptions, TableSettings
from ncekit.settings.text import TextSettings

# Each takes (settings, data, modules). That of sequences also takes `modality`.
RECIPES: dict[str, Callable[..., Recipe[Any, Any]]] = {
    "sequences": SequenceRecipe,
    "images": GridRecipe,
    "text": SentenceRecipe,
}
SEQUENCES = {"window", "negatives_from", "num_noise"}
IN_TIME = SEQUENCES | {"rate", *CPCEncoder.OWN}


@dataclass(frozen=True)
class Kind:
    noun: str
    suffixes: Collection[str]
    """Of the files that vote for it."""
    settings: set[str]
    """Its own, among those that only some kinds take."""
    recipe: Callable[..., Recipe[Any, Any]]


KINDS = {
    name: Kind(x.NOUN, x.SUFFIXES, IN_TIME | x.SETTINGS, partial(RECIPES["sequences"], modality=x))
    for name, x in modalities.DOMAINS.items()
} | {
    "image": Kind(
        "images", images.SUFFIXES, {"encoder"} | names_of(ImageSettings), RECIPES["images"]
    ),
    "text": Kind("text", text.SUFFIXES, SEQUENCES | names_of(TextSettings), RECIPES["text"]),
}


def chosen(settings: CPCSettings, data: Any) -> Kind:
    """A setting that would do nothing for the kind is refused."""
    kind = KINDS[kind_of(settings, data)]
    for field in fields(settings):
        users = [other.noun for other in KINDS.values() if field.name in other.settings]
        value, usual = getattr(settings, field.name), field.default
        is_set = value is not None if usual is None else value != usual
        if is_set and users and field.name not in names_of(TableSettings) | kind.settings:
            raise InputError(
                f"{field.name} is a setting for {' and '.join(users)}, and not for {kind.noun}. "
                "Drop it."
            )
    return kind


def suffixes_read(kind: str, folder: Path) -> Collection[str]:
    """Of the files that a fit of that kind takes from a folder."""
    if kind in modalities.DOMAINS:
        return modalities.DOMAINS[kind].READS
    return text.suffixes_in(folder) if kind == "text" else KINDS[kind].suffixes


def kind_of(settings: CPCSettings, data: Any) -> str:
    suffixes = {name: kind.suffixes for name, kind in KINDS.items()}
    return settings.kind or kinds.kind_of(data, suffixes, TableOptions.of(settings))
