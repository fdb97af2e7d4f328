"""The Muon step, which moves each matrix equally far along all of its gradient's directions."""

from typing import Any

import torch
from torch import Tensor

from ncekit.training.gradient import GradientTask, schedule
from ncekit.training.task import Tensors, prefixed, snapshot

MOMENTUM, ROUNDS, POLYNOMIAL = 0.85, 4, (3.4445, -4.775, 2.0315)


class OrthogonalTask(GradientTask):
    """Trains matrices by Muon (Jordan et al., 2024), and all else as `GradientTask` does.

    Muon's learning rate is `matrix_rate` times AdamW's.

    PyTorch's own Muon takes no convolutions, and needs bfloat16, which many processors emulate.
    """

    def __init__(self, *arguments: Any, matrix_rate: float, **options: Any) -> None:
        super().__init__(*arguments, **options)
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
            update = matrix.grad.lerp(moment.lerp_(matrix.grad, 1 - MOMENTUM), MOMENTUM).flatten(1)
            size = rate * max(1, update.shape[0] / update.shape[1]) ** 0.5
            matrix.data.mul_(1 - rate * decay).sub_(orthogonal(update).view_as(matrix), alpha=size)
        return loss

    def state(self) -> Tensors:
        return super().state() | prefixed("moments", snapshot(self.moments))

    def load_state(self, state: Tensors) -> None:
        super().load_state(state)
        for name, moment in self.moments.items():
            moment.copy_(state[f"moments.{name}"])


def orthogonal(x: Tensor) -> Tensor:
    """Bring a matrix's singular values near 1, by the Newton-Schulz iteration."""
    if len(x) > x.shape[1]:
        return orthogonal(x.T).T
    (a, b, c), x = POLYNOMIAL, x / (x.norm() + 1e-12)
    for _ in range(ROUNDS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
