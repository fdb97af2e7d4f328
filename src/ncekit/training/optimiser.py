"""AdamW through PyTorch's function for it.

Its class of that name imports `torch._dynamo`, which takes as long as PyTorch itself does.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from ncekit.training.task import Tensors

PARTS = "exp_avg", "exp_avg_sq", "step"


@dataclass
class AdamW:
    """Takes the same steps as `torch.optim.AdamW` with `fused=True`."""

    parameters: Sequence[Tensor]
    weight_decay: float
    state: Tensors = field(default_factory=dict)
    """Named by the numbers of the parameters, as in "0.step"."""

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self, learning_rate: float, betas: tuple[float, float] = (0.9, 0.999)) -> None:
        """Update the parameters that have a gradient."""
        moved = {n: x for n, x in enumerate(self.parameters) if x.grad is not None}
        for n in (n for n in moved if f"{n}.step" not in self.state):
            zeros = [torch.zeros_like(moved[n]) for _ in range(2)]
            zeros.append(moved[n].new_zeros((), dtype=torch.float32))
            self.state |= {f"{n}.{part}": x for part, x in zip(PARTS, zeros, strict=True)}
        means, squares, steps = ([self.state[f"{n}.{part}"] for n in moved] for part in PARTS)
        adamw(
            list(moved.values()),
            [x.grad for x in moved.values() if x.grad is not None],
            means,
            squares,
            [],
            steps,
            fused=True,
            amsgrad=False,
            beta1=betas[0],
            beta2=betas[1],
            lr=learning_rate,
            weight_decay=self.weight_decay,
            eps=1e-8,
            maximize=False,
        )

    def load_state(self, state: Tensors) -> None:
        """Take a copy of an earlier `state`. The fused step needs it laid out as the parameters."""
        self.state = {}
        for name, values in state.items():
            number, _, part = name.partition(".")
            like = self.parameters[int(number)]
            self.state[name] = (
                values.to(like.device, copy=True)
                if part == "step"
                else torch.empty_like(like).copy_(values)
            )


def one_cycle(done: int, updates: int, rise: float) -> tuple[float, tuple[float, float]]:
    """Return the share of the peak learning rate and the betas, as `OneCycleLR` sets them."""
    peak = rise * updates - 1
    least, length = (1 / 25, peak) if done <= peak else (1 / 25e4, updates - 1 - peak)
    height = (1 + math.cos(math.pi * (done - peak) / length)) / 2
    return least + (1 - least) * height, (0.95 - 0.1 * height, 0.999)
