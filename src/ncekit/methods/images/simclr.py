"""SimCLR, whose negatives are the other views in the batch."""

from dataclasses import dataclass

from torch import Tensor

from ncekit.losses import Stats, nt_xent
from ncekit.methods.images.model import ImageModel
from ncekit.methods.images.objective import ImageObjective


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
