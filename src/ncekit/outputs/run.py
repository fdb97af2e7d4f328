"""The record of a run, as it is stored in checkpoints and in a model's metrics."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ncekit.outputs.drawing import BLUE, GREY, ORANGE, Axes, chart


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

    @chart
    def loss_chart(self, axes: Axes) -> None:
        """Plot the training and held-out losses, and mark the step whose weights were kept."""
        steps = [point.step for point in self.history]
        training, held_out = np.array([(p.training, p.held_out) for p in self.history], float).T
        axes.plot(steps, training, ".-", color=BLUE, label="training")
        axes.plot(steps, held_out, ".-", color=ORANGE, label="held out")
        axes.axvline(self.best_step, color=GREY, linestyle=":", label="weights kept")
        axes.set(xlabel="step", ylabel="loss, nats")
        axes.locator_params(axis="x", nbins=6, integer=True)
        axes.legend()
