"""SimCLR, MoCo and Deep InfoMax: each tells two views of an image from other images."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ncekit.errors import InputError
from ncekit.losses import Stats, info_nce, nt_xent
from ncekit.methods.images.model import ImageModel
from ncekit.methods.images.network import ImageNetwork
from ncekit.methods.images.objective import KEY, ImageObjective
from ncekit.methods.settings import MoCoSettings
from ncekit.nn.batches import KeyQueue

QUEUE = 1024


class SimCLRObjective(ImageObjective):
    """The NT-Xent loss between two views of each image."""

    TITLE = "SimCLR"

    def loss(self, views: Tensor, stats: Stats | None = None) -> Tensor:
        first, second = self.head(self.network.vectors(views)).chunk(2)
        return nt_xent(first, second, self.temperature, stats=stats)


@dataclass(kw_only=True, eq=False, repr=False)
class SimCLR(ImageModel):
    """Learns image features by SimCLR (Chen et al., 2020).

    Each of two augmented views of an image must pick the other from the batch.

    The arguments are the flags of `ncekit fit simclr`, and `encoder`, a module of your own from
    standardised images (n, 3, size, size) to (n, width) or (n, width, h, w). It is copied.
    Data is paths of files or folders, a data frame with a `path` column, a list of arrays or of
    Pillow's images, or one array of (images, height, width), with or without channels.

    Example:
        >>> model = SimCLR(minutes=5).fit("photos/")  # doctest: +SKIP
        >>> embeddings = model.transform("new_photos/")  # doctest: +SKIP
    """

    _OBJECTIVE = SimCLRObjective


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


class InfoMaxObjective(ImageObjective):
    """InfoNCE between the local features of one view and the global vector of the other.

    With two views (Bachman et al., 2019), the task can't be solved by copying pixels.
    """

    TITLE, PICKS = "Deep InfoMax", "the image that a place is from"

    def __init__(
        self, network: ImageNetwork, maps: list[Tensor], settings: Any, images: int
    ) -> None:
        super().__init__(network, maps, settings, images)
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


@dataclass(kw_only=True, eq=False, repr=False)
class DeepInfoMax(ImageModel):
    """Learns image features by Deep InfoMax (Hjelm et al., 2019).

    Each local feature must pick its image's global vector from the batch.

    The arguments are the flags of `ncekit fit deep-infomax`, and `encoder`, a module of your own
    from standardised images (n, 3, size, size) to feature maps (n, width, h, w). It is copied.
    Data is paths of files or folders, a data frame with a `path` column, a list of arrays or of
    Pillow's images, or one array of (images, height, width), with or without channels.

    Example:
        >>> model = DeepInfoMax(minutes=5).fit("photos/")  # doctest: +SKIP
        >>> embeddings = model.transform("new_photos/")  # doctest: +SKIP
    """

    _OBJECTIVE = InfoMaxObjective
