"""Running a recurrence over one long sequence as a batch, which is several times faster."""

from collections.abc import Callable

import torch
from torch import Tensor

Recurrence = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""From inputs (batch, time, channels) and a state (batch, width) to outputs and the next state."""
LANE, WARM_UP, MIN_LANES, TOLERANCE = 1024, 256, 4, 1e-5


def in_lanes(recur: Recurrence, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    """Compute `recur(inputs, state)` for a batch of one, by cutting it into parallel lanes.

    The result is the same to within rounding. A trained cell soon forgets, so each lane's first
    state is guessed from the frames just before it. A lane whose guess isn't where the lane before
    it ended is run again, until all agree.
    """
    count = inputs.shape[1] // LANE
    if count < MIN_LANES:
        return recur(inputs, state)
    length = inputs.shape[1] // count
    lanes, rest = inputs[0, : count * length].view(count, length, -1), inputs[:, count * length :]
    guesses = recur(lanes[:-1, -WARM_UP:], state.new_zeros(count - 1, state.shape[1]))[1]
    starts = torch.cat([state, guesses])
    outputs, ends = recur(lanes, starts)
    while True:
        errors = (ends[:-1] - starts[1:]).abs() / ends[:-1].abs().clamp(min=1)
        wrong = 1 + (errors > TOLERANCE).any(1).nonzero()[:, 0]
        if not len(wrong):
            break
        starts[wrong] = ends[wrong - 1]
        outputs[wrong], ends[wrong] = recur(lanes[wrong], starts[wrong])
    outputs, state = outputs.flatten(0, 1)[None], ends[-1:]
    if rest.shape[1]:
        more, state = recur(rest, state)
        outputs = torch.cat([outputs, more], 1)
    return outputs, state
