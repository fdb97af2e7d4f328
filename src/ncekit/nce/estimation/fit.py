"""A solved objective, with what is known about its noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from ncekit.nce.estimation.folds import Fold
from ncekit.nce.estimation.newton import Solution
from ncekit.nce.estimation.objective import Objective
from ncekit.nce.noise.support import Box

MIN_CONFUSED, CONFUSED_A_PARAMETER, MAX_UNCOVERED = 30, 2, 0.1


@dataclass(frozen=True)
class Fit:
    objective: Objective
    solution: Solution
    description: str
    """Of the noise."""
    reach: Box
    """Where the model must integrate or sum to a finite Z."""
    folds: Sequence[Fold] = ()
    """Of plain NCE: which rows were compared with which noise."""
    is_whole: bool = False
    """Whether the outcome is a count."""
    is_exact: bool = False
    """Whether the loss is as good as the likelihood, whatever the noise."""
    falls_short: bool = False
    """Whether it was meant to be, and the candidates were too few for that."""

    @cached_property
    def mistakes(self) -> Tensor:
        return self.objective.mistakes(self.solution.theta)

    @cached_property
    def uncovered(self) -> float:
        """The share of the data that is less likely under the noise than all of the noise is."""
        data, noise = self.objective.log_noise[:, 0], self.objective.log_noise[:, 1:]
        return (
            0 if self.is_exact else float((data.isfinite() & (data < noise.min())).double().mean())
        )

    @cached_property
    def is_separated(self) -> bool:
        """Whether the noise is so far from the data that the estimate is far from normal.

        Only the points that could be taken for either inform it, and then they are too few.
        """
        needed = MIN_CONFUSED + CONFUSED_A_PARAMETER * len(self.solution.curvatures)
        confused = float((self.mistakes * (1 - self.mistakes)).sum())
        is_apart = not self.is_exact and confused < min(needed, len(self.objective) / 4)
        return is_apart or self.uncovered > MAX_UNCOVERED + 3 / len(self.objective)

    @property
    def has_errors(self) -> bool:
        """Whether standard errors and tests hold."""
        return self.solution.converged and not self.is_separated
