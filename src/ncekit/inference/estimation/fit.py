"""A solved objective, with what is known about its noise."""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from ncekit.inference.estimation.newton import Solution
from ncekit.inference.estimation.objective import Objective
from ncekit.noise.base import Noise
from ncekit.noise.support import Box


@dataclass(frozen=True)
class Fit:
    objective: Objective
    solution: Solution
    description: str
    """Of the noise."""
    reach: Box
    """Where the model must integrate or sum to a finite Z."""
    noise: Noise | None = None
    """The one distribution that it was all drawn from, if there is one."""
    is_whole: bool = False
    """Whether the outcome is a count."""
    is_exact: bool = False
    """Whether the loss is as good as the likelihood, whatever the noise."""
    falls_short: bool = False
    """Whether it was meant to be, and the candidates were too few for that."""

    @cached_property
    def mistakes(self) -> Tensor:
        return self.objective.mistakes(self.solution.theta)
