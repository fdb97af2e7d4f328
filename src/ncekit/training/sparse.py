"""A gradient step for a module with large tables, of which a batch touches few rows."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from ncekit.training.gradient import Batch, GradientTask, schedule
from ncekit.training.task import Tensors

FADING, DECAY_STEPS = 0.995, 32


class SparseTask(GradientTask):
    """The tables get RMSprop, with one running square for each row. All else gets AdamW.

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
        return super().state() | {
            f"squares.{n}": x.cpu().clone() for n, x in enumerate(self.squares)
        }

    def load_state(self, state: Tensors) -> None:
        super().load_state(state)
        for number, squares in enumerate(self.squares):
            squares.copy_(state[f"squares.{number}"])

    @torch.no_grad()
    def _update(self, step: int, rate: float) -> None:
        for (table, decay), squares in zip(self.tables, self.squares, strict=True):
            assert table.grad is not None
            slopes = table.grad
            if slopes.is_sparse:
                rows, slopes = (slopes := slopes.coalesce()).indices()[0], slopes.values()
            else:
                rows = torch.arange(len(table), device=table.device)
            slopes = slopes.view(len(rows), -1)
            own = torch.linalg.vector_norm(slopes, dim=1).square() / slopes.shape[1]
            squares.mul_(FADING).index_add_(0, rows, own, alpha=1 - FADING)
            sizes = (squares[rows] / (1 - FADING ** (step + 1))).sqrt() + 1e-9
            table.view(len(table), -1).index_add_(0, rows, slopes.mul_(-rate / sizes[:, None]))
            if decay and step % DECAY_STEPS == 0:
                table.mul_(1 - min(0.5, DECAY_STEPS * rate * decay))
