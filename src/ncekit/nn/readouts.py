"""From a run's features, as they come, to one row for each frame. They learn nothing."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Readout(nn.Module):
    """Each frame as it is. All state is one float64 tensor, which starts as zeros.

    The row that is about frame t comes out with frame t + `lag`.
    """

    lag = 0

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.state_shape = (0, width)

    def forward(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        return features, state

    def rest(self, state: Tensor) -> Tensor:
        """The last `lag` rows."""
        return self.forward(torch.zeros(0, self.width), state)[0]


class SoFar(Readout):
    """The mean and deviation of all frames so far. The last row is the item's."""

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.state_shape = (1, 2 * width + 1)

    def forward(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        sums = torch.cat([state, _powers(features)]).cumsum(0)
        return _moments(sums[1:]), sums[-1:]


class Sliding(Readout):
    """The mean and deviation of the `frames` frames around each one, or of fewer at the ends."""

    def __init__(self, width: int, frames: int) -> None:
        super().__init__(width)
        self.frames, self.lag, self.state_shape = frames, (frames - 1) // 2, (frames, 2 * width + 1)

    def forward(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        return self._slide(_powers(features), state)

    def rest(self, state: Tensor) -> Tensor:
        return self._slide(state.new_zeros(self.lag, state.shape[1]), state)[0]

    def _slide(self, powers: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        sums = (seen := torch.cat([state, powers])).cumsum(0)
        return _moments(sums[self.frames :] - sums[: -self.frames]), seen[-self.frames :]


class Reading:
    """One run through a readout, with the lag taken out: row t is about frame t."""

    def __init__(self, readout: Readout) -> None:
        self.readout, self.early = readout, readout.lag
        self.state = torch.zeros(readout.state_shape, dtype=torch.float64)

    def push(self, features: Tensor, last: bool) -> Tensor:
        rows, self.state = self.readout.forward(features, self.state)
        if last:
            rows = torch.cat([rows, self.readout.rest(self.state)])
        rows, self.early = rows[self.early :], max(0, self.early - len(rows))
        return rows


def _powers(features: Tensor) -> Tensor:
    """The values, their squares and a 1. In float32, a small deviation would be all rounding."""
    values = features.double()
    return F.pad(torch.cat([values, values * values], 1), (0, 1), value=1.0)


def _moments(sums: Tensor) -> Tensor:
    mean, square = (sums[:, :-1] / sums[:, -1:]).chunk(2, 1)
    return torch.cat([mean.float(), (square - mean * mean).float().relu().sqrt()], 1)
