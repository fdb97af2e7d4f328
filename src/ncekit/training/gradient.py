"""The usual task: AdamW on a module that turns a batch into a loss."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ncekit import processes
from ncekit.training.hardware import autocast, seeded
from ncekit.training.settings import Precision
from ncekit.training.task import Diverged, Tensors, load_moments, moments, prefixed, snapshot, under

Batch = Sequence[Tensor]
WARM_UP, DECAY = 0.03, 0.6
TRAINING, VALIDATION = 1, 2
CPU = torch.device("cpu")


def schedule(progress: float) -> float:
    """Return the share of the peak learning rate: a short rise, a plateau, and a fall to 0."""
    return min(0.05 + progress / WARM_UP, 1.0, (1 - progress) / DECAY)


class GradientTask:
    """Trains `objective`, a module from a batch to a loss, by AdamW with clipped gradients.

    A batch, and all randomness in a step, is a function of the seed, the step and the process.
    Under torchrun, each process has its own batch and buffers, and all apply the mean of their
    gradients.
    """

    def __init__(
        self,
        objective: nn.Module,
        draw: Callable[[np.random.Generator], Batch],
        held_out: Sequence[Batch],
        *,
        learning_rate: float,
        seed: int,
        device: torch.device = CPU,
        precision: Precision = "fp32",
        weight_decay: float = 0.0,
    ) -> None:
        self.objective, self.draw, self.held_out = objective.to(device), draw, held_out
        self.learning_rate, self.seed = learning_rate, seed
        self.device, self.precision, self.group = device, precision, processes.current()
        self.stored = set(objective.state_dict())
        self.parameters = [p for p in objective.parameters() if p.requires_grad]
        self.optimiser = torch.optim.AdamW(
            self.parameters, betas=(0.9, 0.98), weight_decay=weight_decay, fused=True
        )

    def step(self, step: int, progress: float) -> float:
        self.objective.train()
        self.optimiser.zero_grad()
        buffers = {name: x.clone() for name, x in self._buffers().items()}
        key = (self.seed, TRAINING, step, self.group.rank)
        with torch.enable_grad(), seeded(*key, device=self.device) as rng:
            loss = self._loss(self.draw(rng))
            loss.backward()
        gradients = [p.grad for p in self.parameters if p.grad is not None]
        self.group.average([loss.detach(), *gradients])
        norm = nn.utils.clip_grad_norm_(self.parameters, 1.0).item()
        value = loss.item()
        if not math.isfinite(value + norm):
            self.objective.load_state_dict(buffers, strict=False)
            what = f"gradient became {norm}" if math.isfinite(value) else f"loss became {value}"
            advice = " or use --precision fp32" if self.precision == "bf16" else ""
            rate = f"{self.learning_rate:g}"
            raise Diverged(f"the {what}. Lower --learning-rate from {rate}{advice}.")
        self.optimiser.param_groups[0]["lr"] = self.learning_rate * schedule(progress)
        self.optimiser.step()
        return value

    def validate(self) -> float:
        self.objective.eval()
        with torch.no_grad(), seeded(self.seed, VALIDATION, device=self.device):
            losses = [self._loss(batch).item() for batch in self.held_out]
        return float(np.mean(self.group.all_gather(np.mean(losses))))

    def weights(self) -> Tensors:
        return snapshot(self.objective.state_dict())

    def load_weights(self, weights: Tensors) -> None:
        self.objective.load_state_dict(weights)

    def state(self) -> Tensors:
        state = prefixed("weights", self.weights())
        state |= prefixed("optimiser", moments(self.optimiser))
        every = self.group.all_gather(snapshot(self._buffers()))
        for rank, buffers in enumerate(every[1:], 1):
            state |= prefixed(f"process.{rank}", buffers)
        return state

    def load_state(self, state: Tensors) -> None:
        self.load_weights(under("weights", state))
        self.objective.load_state_dict(under(f"process.{self.group.rank}", state), strict=False)
        load_moments(self.optimiser, under("optimiser", state))

    def _buffers(self) -> Tensors:
        return {name: x for name, x in self.objective.named_buffers() if name in self.stored}

    def _loss(self, batch: Batch) -> Tensor:
        with autocast(self.objective, self.device, self.precision == "bf16"):
            loss: Tensor = self.objective(*(x.to(self.device) for x in batch))
        return loss
