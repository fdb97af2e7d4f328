"""The base class of the noise distributions."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn


class Noise(nn.Module):
    """A distribution over rows of numbers, used as those of `torch.distributions` are.

    A subclass gives `forward`, from (n, columns) to log-densities (n,), `draw` and `describe`.
    """

    def draw(self, count: int) -> Tensor:
        """Draw `count` rows, as (count, columns)."""
        raise NotImplementedError

    def describe(self) -> str:
        """Name the distribution in a few words, for summaries."""
        raise NotImplementedError

    def log_prob(self, rows: Tensor) -> Tensor:
        result: Tensor = self(rows)
        return result

    def quick(self) -> Callable[[Tensor], Tensor]:
        """Return `log_prob` for many rows, without gradients and perhaps to only six digits."""
        return self

    @torch.no_grad()
    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        return self.draw(torch.Size(shape).numel()).reshape(*shape, -1)
