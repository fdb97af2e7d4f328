"""What a fit makes and a model folder holds: a network, with what was measured about it."""

from pathlib import Path
from typing import Any, ClassVar, Self

from ncekit import catalogue
from ncekit.data.options import TableOptions
from ncekit.outputs import folder
from ncekit.outputs.metrics import Metrics


class StoredNetwork:
    """A trained network or other encoder, which can write itself to a folder and come back."""

    INSIDE: ClassVar[str]
    """Its name in the catalogue's networks."""
    METRICS: ClassVar[type[Metrics]]
    USER_PARTS: ClassVar[tuple[str, ...]] = ()
    """The parts that may be a user's modules."""

    metrics: Metrics

    def layout(self) -> Any:
        """Return what it takes to build it again, but for the weights, in a form for JSON."""
        raise NotImplementedError

    def weights(self) -> folder.Weights:
        """Return the arrays or tensors to store, by name."""
        return {}

    def words(self) -> list[str] | None:
        """Return the vocabulary to store, if it has one."""
        return None

    def reading(self, options: TableOptions) -> Self:
        """Return the same model, set to read tables and text with these options."""
        return self

    @classmethod
    def restore(cls, stored: folder.StoredModel, device: str, **modules: Any) -> Self:
        """Build it from a folder's contents, and fill the user's `modules` with their weights."""
        raise NotImplementedError

    def store(self, path: Path, config: dict[str, Any], head_weights: folder.Weights) -> None:
        """Write the network to a folder that `folder.claim` has locked.

        `config` has the caller's entries of config.json, and only a classifier has `head_weights`.
        """
        config = config | {"inside": self.INSIDE, "network": self.layout()}
        folder.write(path, config, {**self.weights(), **head_weights}, self.metrics, self.words())


def class_inside(stored: folder.StoredModel) -> type[StoredNetwork]:
    """Return the class of the network that a folder holds."""
    kind: type[StoredNetwork] = catalogue.find(catalogue.NETWORKS[stored.inside].location)
    return kind


def restore(stored: folder.StoredModel, device: str, **modules: Any) -> Any:
    """Build whichever network a folder holds. Refuse a module for a part that it lacks."""
    kind = class_inside(stored)
    stored.check_modules([name for name in modules if name in kind.USER_PARTS], list(modules))
    return kind.restore(stored, device, **modules)
