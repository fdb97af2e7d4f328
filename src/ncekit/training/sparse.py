"""A gradient step for a module with large tables, of which a batch touches few rows."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from ncekit.training.gradient import Batch, GradientTask, schedule
from ncekit.training.task import Tensors, prefixed, snapshot

SQUARE_DECAY, DECAY_STEPS = 0.995, 32


class SparseTask(GradientTask):
    """Trains `tables` by RMSprop, with one running square a row, and all else by AdamW.

    Each table comes with its weight decay. Their learning rate is `table_rate` times the others'.
    """

    def __init__(
        self,
        objective: nn.Module,
        draw: Callable[[int, np.random.Generator], Batch],
        held_out: Sequence[Batch],
        *,
        tables: Sequence[tuple[nn.Parameter, float]],
        table_rate: float,
        **options: Any,
    ) -> None:
        self.tables, self.table_rate, self.number = tables, table_rate, 0
        for table, _ in tables:
            table.requires_grad_(False)
        super().__init__(objective, lambda rng: draw(self.number, rng), held_out, **options)
        self.squares = [table.requires_grad_().new_zeros(len(table)) for table, _ in tables]

    def step(self, step: int, progress: float) -> float:
        self.number = step
        try:
            loss = super().step(step, progress)
            self._update(step, self.table_rate * self.learning_rate * schedule(progress))
        finally:
            self.objective.zero_grad()
        return loss

    def state(self) -> Tensors:
        squares = {str(number): x for number, x in enumerate(self.squares)}
        return super().state() | prefixed("squares", snapshot(squares))

    def load_state(self, state: Tensors) -> None:
        super().load_state(state)
        for number, squares in enumerate(self.squares):
            squares.copy_(state[f"squares.{number}"])

    @torch.no_grad()
    def _update(self, step: int, rate: float) -> None:
        for (table, decay), squares in zip(self.tables, self.squares, strict=True):
            assert table.grad is not None
            gradients = table.grad
            if gradients.is_sparse:
                gradients = gradients.coalesce()
                rows, gradients = gradients.indices()[0], gradients.values()
            else:
                rows = torch.arange(len(table), device=table.device)
            gradients = gradients.view(len(rows), -1)
            latest = torch.linalg.vector_norm(gradients, dim=1).square() / gradients.shape[1]
            squares.mul_(SQUARE_DECAY).index_add_(0, rows, latest, alpha=1 - SQUARE_DECAY)
            sizes = (squares[rows] / (1 - SQUARE_DECAY ** (step + 1))).sqrt() + 1e-9
            table.view(len(table), -1).index_add_(0, rows, gradients.mul_(-rate / sizes[:, None]))
            if decay and step % DECAY_STEPS == 0:
                table.mul_(1 - min(0.5, DECAY_STEPS * rate * decay))
