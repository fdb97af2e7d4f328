"""A trained network of images as an encoder, and its form in a model folder."""

import copy
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Self

from msgspec import Meta
from torch import nn

from ncekit.data.images.modality import Images
from ncekit.data.options import MAX_SIZE, MIN_SIZE
from ncekit.encoders.images import ImageEncoder
from ncekit.evaluation.scores import Probed
from ncekit.methods.images.network import GridNetwork, ImageNetwork
from ncekit.methods.images.verdict import ImageMetrics
from ncekit.outputs import folder
from ncekit.training.hardware import choose_device, seeded
from ncekit.training.task import Tensors, prefixed, under


@dataclass(frozen=True)
class ImageNetworkSpec:
    """The kind and sizes of a network of images, as a model folder stores them."""

    grid: bool
    """Whether each patch is encoded alone."""
    size: Annotated[int, Meta(ge=MIN_SIZE, le=MAX_SIZE, multiple_of=8)]
    width: Annotated[int, Meta(ge=8, le=2048)] | None
    """None for a user's own encoder."""

    def build(self, encoder: nn.Module | None) -> ImageNetwork:
        return (GridNetwork if self.grid else ImageNetwork)(self.size, self.width, encoder)


@dataclass(frozen=True)
class TrainedImageEncoder(ImageEncoder):
    """A trained network of images, with a copy from before training as its baseline."""

    INSIDE, OWN = "images", ("encoder",)
    METRICS: ClassVar[type[Probed]] = ImageMetrics
    SPEC: ClassVar[type[ImageNetworkSpec]] = ImageNetworkSpec

    spec: ImageNetworkSpec
    network: ImageNetwork
    untrained: ImageNetwork

    @property
    def modality(self) -> Images:
        return Images(self.spec.size)

    @property
    def module(self) -> ImageNetwork:
        return self.network

    @property
    def has_user_code(self) -> bool:
        return self.spec.width is None

    @property
    def parameters(self) -> int:
        return sum(x.numel() for x in self.module.parameters())

    def before_training(self) -> Self:
        return replace(self, network=self.untrained)

    def layout(self) -> ImageNetworkSpec:
        return self.spec

    def weights(self) -> Tensors:
        trained, untrained = self.network.state_dict(), self.untrained.state_dict()
        return prefixed("network", trained) | prefixed("untrained", untrained)

    @classmethod
    def restore(cls, stored: folder.StoredModel, device: str, **modules: nn.Module) -> Self:
        place, spec = choose_device(device), stored.section("network", cls.SPEC)
        stored.check_modules(["encoder"] * (not spec.width), list(modules))
        with seeded(0):
            network = spec.build(modules.get("encoder")).eval()
        untrained = copy.deepcopy(network)
        with stored.filling(own=bool(modules)):
            network.load_state_dict(under("network", stored.weights))
            untrained.load_state_dict(under("untrained", stored.weights))
        return cls(stored.findings(cls.METRICS), spec, network.to(place), untrained.to(place))
