"""The causal context: latents (batch, time, channels) to contexts (batch, time, width)."""

import math
from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ncekit.nn.lanes import in_lanes

CHUNK, FEW_FRAMES = 64, 24


class Recurrent(nn.Module):
    """A recurrent layer for what changes, beside a running mean for what stays.

    The running mean fills the last `steady` channels, and fades over `memory` frames. Its state
    can't drift, however long the recording. All state is one tensor, (batch, state_width).
    """

    def __init__(
        self, cell: type[nn.LSTM | nn.GRU], channels: int, width: int, steady: int, memory: float
    ) -> None:
        super().__init__()
        self.cell = cell(channels, width - steady, batch_first=True)
        self.steady = nn.Linear(channels, steady) if steady else None
        self.decay = math.exp(-1 / memory)
        self.cell_state = (width - steady) * (2 if cell is nn.LSTM else 1)
        self.state_width = self.cell_state + steady + 1

    def forward(self, latents: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        if state is None:
            state = latents.new_zeros(len(latents), self.state_width, dtype=torch.float32)
        hidden, totals = state[:, : self.cell_state], state[:, self.cell_state :]
        if len(latents) > 1 or torch.is_grad_enabled():
            contexts, hidden = self._recur(latents, hidden)
        elif latents.shape[1] <= FEW_FRAMES and isinstance(self.cell, nn.LSTM):
            contexts, hidden = _few_steps(self.cell, latents[0], hidden[0])
        else:
            contexts, hidden = in_lanes(self._recur, latents, hidden)
        if self.steady is not None:
            steady = self.steady(latents)
            means, totals = running_mean(F.layer_norm(steady, steady.shape[2:]), totals, self.decay)
            contexts = torch.cat([contexts, means], 2)
        return contexts, torch.cat([hidden, totals], 1).float()

    def inherited(self, state: Tensor) -> Tensor:
        """A state for the next training batch to start from.

        Half of the rows start where an unrelated window ended. The cell so meets the states of a
        long run, and learns to let go of them.
        """
        keep = torch.rand(len(state), 1, device=state.device) < 0.5
        cell = state[:, : self.cell_state].detach() * keep
        return F.pad(cell, (0, self.state_width - self.cell_state))

    def _recur(self, latents: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        if isinstance(self.cell, nn.GRU):
            contexts, hidden = self.cell(latents, hidden[None].contiguous())
            return contexts, hidden[0]
        contexts, parts = self.cell(latents, [x.contiguous() for x in hidden[None].chunk(2, 2)])
        return contexts, torch.cat(parts, 2)[0]


def _few_steps(cell: nn.LSTM, latents: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    """The LSTM by its equations. The fused one is slower: it repacks its weights at each call."""
    inputs, recurrent, *biases = cell.all_weights[0]
    (hidden, memory), outputs = state.chunk(2), []
    for gates in F.linear(latents, inputs, biases[0] + biases[1]).unbind():
        gates = gates.addmv_(recurrent, hidden).view(4, -1)
        admit, keep, _, show = gates.sigmoid().unbind()
        memory = (keep * memory).addcmul_(admit, gates[2].tanh())
        outputs.append(hidden := memory.tanh().mul_(show))
    return torch.stack(outputs)[None], torch.cat([hidden, memory])[None]


def running_mean(x: Tensor, totals: Tensor, decay: float) -> tuple[Tensor, Tensor]:
    """Of (batch, time, width). `totals` holds the faded sums so far, and then their faded count."""
    means = []
    for chunk in F.pad(x, (0, 1), value=1.0).split(CHUNK, 1):
        weights, fading = _fading(chunk.shape[1], decay, x.device)
        sums = weights @ chunk + fading * totals[:, None]
        means.append(sums[..., :-1] / sums[..., -1:])
        totals = sums[:, -1]
    return torch.cat(means, 1), totals


@lru_cache(2 * CHUNK)
@torch.inference_mode(False)
def _fading(size: int, decay: float, device: torch.device) -> tuple[Tensor, Tensor]:
    """What each frame of a chunk keeps of the others, and of the totals before the chunk."""
    lags = torch.arange(size, device=device)
    return (decay ** (lags[:, None] - lags).abs()).tril(), decay ** (lags[:, None] + 1)
