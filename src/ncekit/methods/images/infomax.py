"""Deep InfoMax: the queries are places, and the keys whole images."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ncekit.errors import InputError
from ncekit.losses import Stats, info_nce
from ncekit.methods.images.model import ImageModel
from ncekit.nn.images.network import ImageNetwork
from ncekit.nn.images.objective import KEY, ImageObjective


class InfoMaxObjective(ImageObjective):
    """The places come from the other view (Bachman et al., 2019), so no pixel can be copied."""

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
    """Each place in an image picks that image's global vector (Hjelm et al., 2019)."""

    _OBJECTIVE = InfoMaxObjective
