"""A verdict, and the checks that it rests on."""

import math
from dataclasses import dataclass
from typing import Literal

from ncekit.outputs.run import Run

Status = Literal["pass", "note", "doubt", "fail"]
Outcome = Literal["learned", "inconclusive", "failed", "untrained"]
MIN_DIRECTIONS = 2.0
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
