"""MoCo, whose keys come from a momentum encoder and are kept in a queue."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ncekit.losses import Stats, info_nce
from ncekit.methods.images.model import ImageModel
from ncekit.methods.images.network import ImageNetwork
from ncekit.methods.images.objective import KEY, ImageObjective
from ncekit.methods.settings import MoCoSettings
from ncekit.nn.queue import KeyQueue

QUEUE = 1024


class MoCoObjective(ImageObjective):
    """InfoNCE against a queue of keys from `slow`, the momentum encoder.

    Its batch norm uses running averages (Cai et al., 2021), so no key reveals its batch.
    """

    TITLE = "MoCo"

    def __init__(
        self, network: ImageNetwork, maps: list[Tensor], settings: Any, images: int
    ) -> None:
        super().__init__(network, maps, settings, images)
        self.slow = copy.deepcopy(nn.ModuleList([network, self.head])).requires_grad_(False)
        # In a longer queue, most queries would meet their own image as a negative.
        keys = int(settings.num_noise or min(QUEUE, 1 + images // 4))
        self.queue, self.momentum = KeyQueue(keys, KEY), float(settings.momentum)

    def loss(self, views: Tensor, stats: Stats | None = None) -> Tensor:
        first, second = views.chunk(2)
        if self.training:
            self._momentum_update()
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
    def _momentum_update(self) -> None:
        """Move the momentum encoder's weights and statistics towards the trained one's."""
        fast = nn.ModuleList([self.network, self.head]).state_dict()
        for name, slow in self.slow.state_dict().items():
            if slow.is_floating_point():
                slow.lerp_(fast[name], 1 - self.momentum)


@dataclass(kw_only=True, eq=False, repr=False)
class MoCo(MoCoSettings, ImageModel):
    """Learns image features by momentum contrast (He et al., 2020).

    One view of an image must pick the other's key from a queue that a momentum encoder fills.

    The arguments are the flags of `ncekit fit moco`, and `encoder`, a module of your own from
    standardised images (n, 3, size, size) to (n, width) or (n, width, h, w). It is copied.
    Data is paths of files or folders, a data frame with a `path` column, a list of arrays or of
    Pillow's images, or one array of (images, height, width), with or without channels.

    Example:
        >>> model = MoCo(minutes=5).fit("photos/")  # doctest: +SKIP
        >>> embeddings = model.transform("new_photos/")  # doctest: +SKIP
    """

    _OBJECTIVE = MoCoObjective
