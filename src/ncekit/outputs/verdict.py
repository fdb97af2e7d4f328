"""The record of a run, its verdict, and the checks that the verdict rests on."""

import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ncekit.outputs.drawing import BLUE, GREY, ORANGE, Axes, chart

Status = Literal["pass", "note", "doubt", "fail"]
Outcome = Literal["learned", "inconclusive", "failed", "untrained"]
MIN_DIRECTIONS = 2.0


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


# In steps. A run this short that shows no lead may yet gain one.
SHORT_RUN = 300


@dataclass(frozen=True)
class Check:
    """A "note" leaves the verdict alone, a "doubt" makes it inconclusive, a "fail" fails it."""

    name: str
    status: Status
    finding: str
    advice: str = ""


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    summary: str
    advice: str
    checks: list[Check]


def conclude(checks: list[Check], summary: str, advice: str) -> Verdict:
    """`summary` and `advice` are for a model that has learned.

    The checks run from causes to symptoms, so the first trouble is the one to act on.
    """
    if trouble := [check for check in checks if check.status in ("doubt", "fail")]:
        failed = any(check.status == "fail" for check in trouble)
        outcome: Outcome = "failed" if failed else "inconclusive"
        return Verdict(outcome, trouble[0].finding, trouble[0].advice, checks)
    return Verdict("learned", summary, advice, checks)


def training(run: Run, kept: str = "") -> Check:
    """`kept` says which weights were, if not the best."""
    best = f"The weights of step {run.best_step:,} of {run.steps:,} were best on held-out data."
    kept = kept or best
    if run.ending == "diverged":
        return Check("training", "fail", "Training diverged.", run.cause)
    if run.ending == "interrupted":
        return Check("training", "note", f"Interrupted. {kept}", "Continue with --resume.")
    losses = {x.step: x.held_out for x in run.history if x.held_out is not None}
    if kept == best and losses.get(run.best_step, -math.inf) > losses.get(0, math.inf):
        return Check("training", "note", f"{kept} But the loss there was lower before training.")
    return Check("training", "pass", kept)


def collapse(directions: float, remedy: str) -> Check:
    """`remedy` ends the sentence "Check that the"."""
    if directions < MIN_DIRECTIONS:
        return Check(
            "collapse",
            "fail",
            "The features have collapsed: they are all equal, or lie on one line.",
            f"Check that the {remedy}, then lower --learning-rate.",
        )
    return Check("collapse", "pass", f"The features use about {directions:.0f} directions.")


def too_few(name: str, count: int, needed: int, items: str, advice: str) -> Check:
    """Doubt a model of which only `count` of some `items`, such as "rows", are held out."""
    finding = f"Too little is held out to judge: {count} of the {needed} {items} needed."
    return Check(name, "doubt", finding, advice)


def no_lead(name: str, run: Run, finding: str, conclusion: str, advice: str) -> Check:
    """Fail a model that is no better than its baseline or, after a short run, only doubt it."""
    if run.steps < SHORT_RUN:
        advice = f"Train for longer: {run.steps} steps are few. Raise --minutes or --steps."
        return Check(name, "doubt", f"{finding} That is no clear lead yet.", advice)
    return Check(name, "fail", f"{finding} {conclusion}", advice)
