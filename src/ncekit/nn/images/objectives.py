"""Four ways to turn a batch of images into a loss. They differ in where the keys come from."""

import copy
from typing import ClassVar

import torch
from torch import Tensor, nn

from ncekit.errors import InputError
from ncekit.losses import Stats, info_nce, nt_xent
from ncekit.nn.images.augmentation import Augmentation
from ncekit.nn.images.network import GRID, GridNetwork, ImageNetwork, as_grid
from ncekit.nn.queue import KeyQueue

HIDDEN, KEY, CONTEXT = 128, 64, 96
# The least share of an image's area in a view, and of a patch's.
VIEW, PATCH = 0.25, 0.3
# The row below a patch shares half of its pixels.
NEAREST_ROW = 2


class ImageObjective(nn.Module):
    """`maps` is an example of what the encoder gives."""

    NETWORK: ClassVar[type[ImageNetwork]] = ImageNetwork
    PICKS: ClassVar[str] = "an image's other view"

    def __init__(
        self, network: ImageNetwork, maps: list[Tensor], augment: Augmentation, temperature: float
    ) -> None:
        super().__init__()
        self.network, self.augment, self.temperature = network, augment, temperature
        self.head = self._head(maps[-1].shape[1])

    def forward(self, images: Tensor, stats: Stats | None = None) -> Tensor:
        return self.loss(self.views(images), stats)

    def views(self, images: Tensor) -> Tensor:
        """Each image's first view, and then each one's second."""
        return self.augment.views(images, 2, self.network.side, VIEW)

    def loss(self, views: Tensor, stats: Stats | None = None) -> Tensor:
        raise NotImplementedError

    def _head(self, width: int) -> nn.Module:
        hidden = nn.Linear(width, HIDDEN, bias=False), nn.BatchNorm1d(HIDDEN), nn.ReLU()
        return nn.Sequential(*hidden, nn.Linear(HIDDEN, KEY))


class SimCLRObjective(ImageObjective):
    def loss(self, views: Tensor, stats: Stats | None = None) -> Tensor:
        first, second = self.head(self.network.vectors(views)).chunk(2)
        return nt_xent(first, second, self.temperature, stats=stats)


class MoCoObjective(ImageObjective):
    """The keys' batch norm uses slow averages (Cai et al., 2021), so no key betrays its batch."""

    def __init__(
        self,
        network: ImageNetwork,
        maps: list[Tensor],
        augment: Augmentation,
        temperature: float,
        keys: int,
        momentum: float,
    ) -> None:
        super().__init__(network, maps, augment, temperature)
        self.slow = copy.deepcopy(nn.ModuleList([network, self.head])).requires_grad_(False)
        self.queue, self.momentum = KeyQueue(keys, KEY), momentum

    def loss(self, views: Tensor, stats: Stats | None = None) -> Tensor:
        first, second = views.chunk(2)
        if self.training:
            self._follow()
        queries, keys = self.head(self.network.vectors(first)), self.keys(second)
        # Held-out images meet each other alone, so that the loss doesn't grow as the queue fills.
        earlier = self.queue.keys if self.training and len(self.queue.keys) else None
        if self.training:
            self.queue.push(keys)
        return info_nce(
            queries, keys, None, self.temperature, cosine=True, negatives=earlier, stats=stats
        )

    @torch.no_grad()
    def keys(self, views: Tensor) -> Tensor:
        network, head = self.slow.eval()
        keys: Tensor = head(network.vectors(views))  # type: ignore[operator]
        return keys

    @torch.no_grad()
    def _follow(self) -> None:
        fast = nn.ModuleList([self.network, self.head]).state_dict()
        for name, slow in self.slow.state_dict().items():
            if slow.is_floating_point():
                slow.lerp_(fast[name], 1 - self.momentum)


class InfoMaxObjective(ImageObjective):
    """The places come from the other view (Bachman et al., 2019), so no pixel can be copied."""

    PICKS = "the image that a place is from"

    def __init__(
        self, network: ImageNetwork, maps: list[Tensor], augment: Augmentation, temperature: float
    ) -> None:
        super().__init__(network, maps, augment, temperature)
        self.stage = max(0, len(maps) - 3)
        if maps[self.stage][0, 0].numel() < 2:
            raise InputError(
                "Deep InfoMax needs a map of local features, and the encoder gives one vector. "
                'Leave out its pooling (in timm, global_pool=""), or raise size.'
            )
        self.local_head = self._head(maps[self.stage].shape[1])

    def loss(self, views: Tensor, stats: Stats | None = None) -> Tensor:
        maps = self.network.maps(views)
        first, second = maps[self.stage].chunk(2)[0], maps[-1].chunk(2)[1]
        places, keys = first.flatten(2).permute(2, 0, 1), self.head(second.mean((2, 3)))
        queries = self.local_head(places.flatten(0, 1)).view(*places.shape[:2], KEY)
        return info_nce(queries, keys, None, self.temperature, cosine=True, stats=stats)


class GridObjective(ImageObjective):
    """CPC. A patch's rivals are those at the same place in the other images."""

    NETWORK, PICKS = GridNetwork, "the true patch below"
    network: GridNetwork

    def __init__(
        self,
        network: ImageNetwork,
        maps: list[Tensor],
        augment: Augmentation,
        temperature: float,
        horizon: int,
    ) -> None:
        super().__init__(network, maps, augment, temperature)
        self.context = nn.Sequential(_Masked(KEY, CONTEXT), _Masked(CONTEXT, CONTEXT))
        steps = range(NEAREST_ROW, horizon + 1)
        self.predictors = nn.Linear(CONTEXT, len(steps) * KEY)
        self.pairs = [(row, row + k) for k in steps for row in range(GRID - k)]

    def views(self, images: Tensor) -> Tensor:
        patches = self.network.patches(self.augment.flipped(images))
        return self.augment.views(patches, 1, self.network.side, PATCH, flip=False)

    def loss(self, views: Tensor, stats: Stats | None = None) -> Tensor:
        queries, keys = self.questions(views)
        return info_nce(queries, keys, None, self.temperature, cosine=True, stats=stats)

    def questions(self, views: Tensor) -> tuple[Tensor, Tensor]:
        """Predictions and their targets, each (pairs of rows, columns, images, width)."""
        latents = as_grid(self.head(self.network.vectors(views)))
        contexts = self.context(latents[:, :, :-NEAREST_ROW]).permute(2, 3, 0, 1)
        rows, targets = torch.tensor(self.pairs, device=views.device).T
        predictions = self.predictors(contexts).unflatten(-1, (-1, KEY)).movedim(3, 1)
        # Not by indexing, whose gradient adds up in no fixed order.
        places = rows * predictions.shape[1] + targets - rows - NEAREST_ROW
        queries = predictions.flatten(0, 1).index_select(0, places)
        return queries, latents.permute(2, 3, 0, 1).index_select(0, targets)

    def _head(self, width: int) -> nn.Module:
        return nn.Linear(width, KEY)


class _Masked(nn.Conv2d):
    """Sees its own row and the one above."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, (2, 3), padding=1)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input)[:, :, :-1].relu()
