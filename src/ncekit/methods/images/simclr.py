"""SimCLR: the keys are the batch's other views."""

from dataclasses import dataclass

from torch import Tensor

from ncekit.losses import Stats, nt_xent
from ncekit.methods.images.model import ImageModel
from ncekit.nn.images.objective import ImageObjective


class SimCLRObjective(ImageObjective):
    TITLE = "SimCLR"

    def loss(self, views: Tensor, stats: Stats | None = None) -> Tensor:
        first, second = self.head(self.network.vectors(views)).chunk(2)
        return nt_xent(first, second, self.temperature, stats=stats)


@dataclass(kw_only=True, eq=False, repr=False)
class SimCLR(ImageModel):
    """Each of two views of an image picks the other from the batch (Chen et al., 2020)."""

    _OBJECTIVE = SimCLRObjective
