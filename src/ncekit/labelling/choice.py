"""Choosing between layers, propagation and sources, on training rows alone."""

from collections.abc import Sequence

import numpy as np

from ncekit.evaluation.intervals import Array
from ncekit.labelling.task import Procedure, Rule, Task, V
from ncekit.progress import progress

HIGHEST = Rule(margin=0, smooth=False)
"""For `--keep best`: the highest score wins."""
PROVEN = Rule(margin=0.5, smooth=True, tested=1500)
"""Between sources, where the first has been put first for a reason."""
VARIANTS = Rule(margin=1, smooth=True, tested=1500, trained=2000)
"""Between the layers of one source, with and without propagation."""
HEADS = Rule(margin=0.5, smooth=True)
"""Between a detector's heads."""


def choose_variant(task: Task[V], variants: Sequence[V]) -> Procedure[V]:
    return choose(task, [Procedure([x] * task.folds, x) for x in variants], VARIANTS)


def choose(task: Task[V], options: Sequence[Procedure[V]], rule: Rule) -> Procedure[V]:
    """Choose within each fold's training rows, so that its test rows score the choosing too.

    The first option is the default. It wins a tie, and wherever the labels are too few to validate.
    """
    default = options[0]
    if len(options) == 1:
        return default
    # After cross-validation, every row is a training row of the classifier.
    decisions = [0] if task.folds == 1 else [*range(task.folds), None]
    chosen: list[V] = []
    margin = rule.margin and max(rule.margin, task.least_margin)
    with progress("Choosing") as update:
        for fold in decisions:
            variants, scores = [option.at(fold) for option in options], []
            for variant in variants:
                if (score := task.validate(variant, fold, rule)) is None:
                    return Procedure(default.folds, default.kept, validated=False)
                scores.append(score)
                update((len(chosen) + len(scores) / len(variants)) / len(decisions))
            chosen.append(variants[winner(np.array(scores), margin)])
    return Procedure(chosen[: task.folds], chosen[-1], validated=True)


def winner(scores: Array, margin: float) -> int:
    """Pick the best of the options that lead the first by `margin` standard errors, or the first.

    `scores` has a row for each option: its score, and then its scores on shared bootstrap samples.
    """
    leads = scores - scores[0]
    proven = leads[:, 0] > margin * np.nanstd(leads, axis=1)
    return int(np.where(proven, leads[:, 0], 0).argmax())
