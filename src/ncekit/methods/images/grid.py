"""CPC on images: the context of a patch predicts the patches further down a grid."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ncekit.errors import InputError
from ncekit.losses import Stats, info_nce
from ncekit.methods.images.model import ImageRecipe
from ncekit.methods.images.network import GRID, GridNetwork, ImageNetwork, as_grid
from ncekit.methods.images.objective import KEY, ImageObjective

CONTEXT = 96
# The least share of a patch's area in its view.
PATCH = 0.3
# The row below a patch shares half of its pixels.
NEAREST_ROW, HORIZON = 2, 5


class GridObjective(ImageObjective):
    """InfoNCE on patches, whose negatives are those at the same place in the other images."""

    TITLE, PICKS = "CPC on a grid", "the true patch below"
    ON_GRID, BATCH_SIZE, TEMPERATURE = True, 32, 0.1
    network: GridNetwork

    def __init__(
        self, network: ImageNetwork, maps: list[Tensor], settings: Any, images: int
    ) -> None:
        super().__init__(network, maps, settings, images)
        self.context = nn.Sequential(_MaskedConv(KEY, CONTEXT), _MaskedConv(CONTEXT, CONTEXT))
        steps = range(NEAREST_ROW, int(settings.horizon or HORIZON) + 1)
        self.predictors = nn.Linear(CONTEXT, len(steps) * KEY)
        self.pairs = [(row, row + k) for k in steps for row in range(GRID - k)]

    def views(self, images: Tensor) -> Tensor:
        patches = self.network.patches(self.augment.flipped(images))
        return self.augment.views(patches, 1, self.network.side, PATCH, flip=False)

    def loss(self, views: Tensor, stats: Stats | None = None) -> Tensor:
        queries, keys = self.queries_and_keys(views)
        return info_nce(queries, keys, None, self.temperature, cosine=True, stats=stats)

    def queries_and_keys(self, views: Tensor) -> tuple[Tensor, Tensor]:
        """Return predictions and their targets, each (pairs of rows, columns, images, width)."""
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


@dataclass(eq=False, repr=False)
class GridRecipe(ImageRecipe):
    """CPC on images, whose horizon counts rows of patches."""

    objective_type: type[ImageObjective] = GridObjective

    def read(self) -> None:
        if getattr(self.settings, "horizon", None) not in (None, *range(NEAREST_ROW, HORIZON + 1)):
            raise InputError(f"For images, --horizon counts rows of patches, from 2 to {HORIZON}.")
        super().read()


class _MaskedConv(nn.Conv2d):
    """A convolution and ReLU that see only a patch's row and the one above."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, (2, 3), padding=1)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input)[:, :, :-1].relu()
