"""A causal recurrent layer that is quick on one long sequence, and on a few frames at a time."""

import math
from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Recurrence = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""From inputs (batch, time, channels) and a state (batch, width) to outputs and the next state."""
LANE, BLOCK, MIN_LANES, TOLERANCE = 1024, 64, 4, 1e-5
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
        """Return the contexts (batch, time, width), and the state to continue from."""
        if state is None:
            state = latents.new_zeros(len(latents), self.state_width, dtype=torch.float32)
        hidden, totals = state[:, : self.cell_state], state[:, self.cell_state :]
        if len(latents) > 1 or torch.is_grad_enabled():
            contexts, hidden = self._recur(latents, hidden)
        elif latents.shape[1] <= FEW_FRAMES and isinstance(self.cell, nn.LSTM):
            contexts, hidden = _unrolled_lstm(self.cell, latents[0], hidden[0])
        else:
            contexts, hidden = in_lanes(self._recur, latents, hidden)
        if self.steady is not None:
            steady = self.steady(latents)
            means, totals = running_mean(F.layer_norm(steady, steady.shape[2:]), totals, self.decay)
            contexts = torch.cat([contexts, means], 2)
        return contexts, torch.cat([hidden, totals], 1).float()

    def next_initial_state(self, state: Tensor) -> Tensor:
        """Return the state that the next training batch starts from.

        Half of the rows start where an unrelated window ended. The cell so sees the states of a
        long run, and learns to forget them.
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


def in_lanes(recur: Recurrence, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    """Compute `recur(inputs, state)` for a batch of one, by cutting it into parallel lanes.

    The result is the same to within rounding. Each lane starts from zeros and goes a block at a
    time, on into the next lane, until its state agrees with the one that it finds there. A trained
    cell soon forgets, so that takes a block or two.
    """
    lanes, count = inputs.shape[1] // LANE, inputs.shape[1] // BLOCK
    if lanes < MIN_LANES:
        return recur(inputs, state)
    blocks, rest = inputs[0, : count * BLOCK].view(count, BLOCK, -1), inputs[:, count * BLOCK :]
    places = torch.arange(lanes, device=state.device) * count // lanes
    states = state.new_full((count + 1, state.shape[1]), math.inf)  # Before each block.
    states[places], states[0] = 0, state[0]
    found: dict[int, Tensor] = {}
    while len(places):
        outputs, ends = recur(blocks[places], states[places])
        found.update(zip(places.tolist(), outputs, strict=True))
        places = places + 1
        agrees = torch.isclose(ends, states[places], TOLERANCE, TOLERANCE, equal_nan=True).all(1)
        states[places] = ends.to(states.dtype)
        places = places[~agrees & (places < count)]
    parts, state = [found[place][None] for place in range(count)], states[-1:]
    if rest.shape[1]:
        outputs, state = recur(rest, state)
        parts.append(outputs)
    return torch.cat(parts, 1), state


def _unrolled_lstm(cell: nn.LSTM, latents: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    """Run an LSTM by its equations, for a few frames of one sequence.

    The fused one is slower there, since it repacks its weights at each call.
    """
    inputs, recurrent, *biases = cell.all_weights[0]
    (hidden, memory), outputs = state.chunk(2), []
    for gates in F.linear(latents, inputs, biases[0] + biases[1]).unbind():
        gates = gates.addmv_(recurrent, hidden).view(4, -1)
        input_gate, forget_gate, _, output_gate = gates.sigmoid().unbind()
        memory = (forget_gate * memory).addcmul_(input_gate, gates[2].tanh())
        outputs.append(hidden := memory.tanh().mul_(output_gate))
    return torch.stack(outputs)[None], torch.cat([hidden, memory])[None]


def running_mean(x: Tensor, totals: Tensor, decay: float) -> tuple[Tensor, Tensor]:
    """Return the exponential moving average of x (batch, time, width), and the new `totals`.

    `totals` is (batch, width + 1): the decayed sums so far, and then their decayed count.
    """
    means = []
    for chunk in F.pad(x, (0, 1), value=1.0).split(CHUNK, 1):
        weights, carried = _decay_weights(chunk.shape[1], decay, x.device)
        sums = weights @ chunk + carried * totals[:, None]
        means.append(sums[..., :-1] / sums[..., -1:])
        totals = sums[:, -1]
    return torch.cat(means, 1), totals


@lru_cache(2 * CHUNK)
@torch.inference_mode(False)
def _decay_weights(size: int, decay: float, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return each frame's weights on a chunk's frames, and on the totals before the chunk."""
    lags = torch.arange(size, device=device)
    return (decay ** (lags[:, None] - lags).abs()).tril(), decay ** (lags[:, None] + 1)
