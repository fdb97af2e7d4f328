"""The record of a run, as it is stored in checkpoints and in a model's metrics."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Validation:
    """The losses at one step of a run."""

    step: int
    training: float | None
    """The mean loss since the validation before."""
    held_out: float | None
    """None if it wasn't finite, or if the task holds nothing out."""


@dataclass
class Run:
    """How far training went, why it ended, and its losses along the way."""

    steps: int = 0
    seconds: float = 0.0
    best_step: int = 0
    ending: Literal["budget", "plateau", "interrupted", "diverged"] = "budget"
    cause: str = ""
    history: list[Validation] = field(default_factory=list)
