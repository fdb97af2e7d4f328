"""The record of a run, as it stands in checkpoints and in a model's metrics."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Validation:
    step: int
    training: float | None
    """The mean loss since the validation before."""
    held_out: float | None
    """None if it wasn't finite, or if the task holds nothing out."""


@dataclass
class Run:
    steps: int = 0
    seconds: float = 0.0
    best_step: int = 0
    ending: Literal["budget", "plateau", "interrupted", "diverged"] = "budget"
    cause: str = ""
    history: list[Validation] = field(default_factory=list)
