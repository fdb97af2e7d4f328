"""Deep InfoMax, whose queries are local features and whose keys are whole images."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ncekit.errors import InputError
from ncekit.losses import Stats, info_nce
from ncekit.methods.images.model import ImageModel
from ncekit.methods.images.network import ImageNetwork
from ncekit.methods.images.objective import KEY, ImageObjective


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
