"""A gradient step that moves each matrix equally far along all of its gradient's directions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ncekit.training.gradient import Batch, GradientTask, schedule
from ncekit.training.task import Tensors, prefixed, snapshot

MOMENTUM, ROUNDS, POLYNOMIAL = 0.85, 4, (3.4445, -4.775, 2.0315)


class OrthogonalTask(GradientTask):
    """Matrices get Muon (Jordan et al., 2024), at `matrix_rate` times the others' AdamW rate.

    PyTorch's own Muon takes no convolutions, and needs bfloat16, which many processors emulate.
    """

    def __init__(
        self,
        objective: nn.Module,
        draw: Callable[[np.random.Generator], Batch],
        held_out: Sequence[Batch],
        *,
        matrix_rate: float,
        **options: Any,
    ) -> None:
        super().__init__(objective, draw, held_out, **options)
        self.matrices, self.matrix_rate = [p for p in self.parameters if p.ndim > 1], matrix_rate
        self.optimiser.param_groups[0]["params"] = [p for p in self.parameters if p.ndim <= 1]
        self.moments = {str(n): torch.zeros_like(p) for n, p in enumerate(self.matrices)}

    def step(self, step: int, progress: float) -> float:
        self.objective.zero_grad()
        loss = super().step(step, progress)
        rate = self.matrix_rate * self.learning_rate * schedule(progress)
        decay = self.optimiser.param_groups[0]["weight_decay"]
        for matrix, moment in zip(self.matrices, self.moments.values(), strict=True):
            assert matrix.grad is not None
            slope = matrix.grad.lerp(moment.lerp_(matrix.grad, 1 - MOMENTUM), MOMENTUM).flatten(1)
            size = rate * max(1, slope.shape[0] / slope.shape[1]) ** 0.5
            matrix.data.mul_(1 - rate * decay).sub_(orthogonal(slope).view_as(matrix), alpha=size)
        return loss

    def state(self) -> Tensors:
        return super().state() | prefixed("moments", snapshot(self.moments))

    def load_state(self, state: Tensors) -> None:
        super().load_state(state)
        for name, moment in self.moments.items():
            moment.copy_(state[f"moments.{name}"])


def orthogonal(x: Tensor) -> Tensor:
    """The same singular vectors, with singular values near 1, by Newton and Schulz's iteration."""
    if len(x) > x.shape[1]:
        return orthogonal(x.T).T
    (a, b, c), x = POLYNOMIAL, x / (x.norm() + 1e-12)
    for _ in range(ROUNDS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
