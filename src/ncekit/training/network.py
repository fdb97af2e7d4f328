"""What a fit makes and a model folder holds: a network, with what was measured about it."""

from pathlib import Path
from typing import Any, ClassVar, Self

from torch import nn

from ncekit import catalogue
from ncekit.data.options import TableOptions
from ncekit.outputs import folder
from ncekit.outputs.metrics import Metrics
from ncekit.training.task import Tensors


class StoredNetwork:
    INSIDE: ClassVar[str]
    """Its name in the catalogue's networks."""
    METRICS: ClassVar[type[Metrics]]
    OWN: ClassVar[tuple[str, ...]] = ()
    """The parts that may be a user's modules."""

    metrics: Metrics

    def layout(self) -> Any:
        """All but the weights that it takes to build it again, as JSON can hold it."""
        raise NotImplementedError

    def weights(self) -> Tensors:
        return {}

    def words(self) -> list[str] | None:
        return None

    def reading(self, options: TableOptions) -> Self:
        """Return the same model, set to read tables and text with these options."""
        return self

    @classmethod
    def restore(cls, stored: folder.StoredModel, device: str, **own: nn.Module) -> Self:
        raise NotImplementedError

    def store(self, path: Path, config: dict[str, Any], more: Tensors) -> None:
        """Write a claimed folder that has this network inside."""
        config = config | {"inside": self.INSIDE, "network": self.layout()}
        folder.write(path, config, self.weights() | more, self.metrics, self.words())


def class_inside(stored: folder.StoredModel) -> type[StoredNetwork]:
    kind: type[StoredNetwork] = catalogue.find(catalogue.NETWORKS[stored.inside].location)
    return kind


def restore(stored: folder.StoredModel, device: str, **own: nn.Module) -> Any:
    kind = class_inside(stored)
    stored.check_modules([name for name in own if name in kind.OWN], list(own))
    return kind.restore(stored, device, **own)
