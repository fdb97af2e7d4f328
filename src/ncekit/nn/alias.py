"""Drawing classes in constant time, by Walker's alias method."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

# Apple's GPUs draw integers of at most 32 bits, so a share is compared with two shorter digits.
BASE = 1 << 21


class AliasSampler(nn.Module):
    """Draws classes from a fixed distribution. Call it with the shape of the sample.

    Its tables are whole numbers, so that no change of precision costs a rare class its share.
    """

    keep: Tensor
    other: Tensor

    def __init__(self, probabilities: NDArray[np.float64]) -> None:
        super().__init__()
        keep, other = alias_table(probabilities)
        thresholds = (keep * BASE**2).astype(np.int64)
        self.register_buffer("keep", torch.tensor(thresholds), persistent=False)
        self.register_buffer("other", torch.tensor(other), persistent=False)

    def forward(self, *shape: int) -> Tensor:
        slots = torch.randint(len(self.keep), shape, device=self.keep.device)
        high, low = torch.randint(BASE, (*shape, 2), device=slots.device).unbind(-1)
        kept = high * BASE + low < self.keep[slots]
        return slots.where(kept, self.other[slots])


def alias_table(
    probabilities: NDArray[np.float64],
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Return the share that each class's slot keeps, and the class that gets the rest.

    The heavy classes fill the light ones' slots in turn. One that gives too much is then light
    itself, and the next fills it. Running sums find all those turns at once.
    """
    keep = probabilities * (len(probabilities) / probabilities.sum())
    is_heavy, other = keep >= min(1, keep.max()), np.arange(len(keep))
    light, heavy = np.flatnonzero(~is_heavy), np.flatnonzero(is_heavy)
    wanted, spare = np.append(0, (1 - keep[light]).cumsum()), (keep[heavy] - 1).cumsum()
    other[light] = heavy[spare.searchsorted(wanted[:-1], "right").clip(max=len(heavy) - 1)]
    keep[heavy] = 1 - (wanted[wanted.searchsorted(spare).clip(max=len(light))] - spare).clip(0, 1)
    other[heavy[:-1]] = heavy[1:]
    return keep, other
