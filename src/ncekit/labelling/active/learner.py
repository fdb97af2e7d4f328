"""A classifier that is quick to fit again, and what it makes of every item."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from scipy.special import softmax

from ncekit.data.labels.examples import Examples
from ncekit.evaluation.intervals import Array
from ncekit.evaluation.linear import Fit
from ncekit.labelling.active.items import Claims
from ncekit.labelling.active.validation import Accuracy, Validation, labels_a_class
from ncekit.labelling.active.workspace import Workspace
from ncekit.labelling.classification import FEW_LABELS, MANY_LABELS, MIN_TO_CHOOSE
from ncekit.labelling.propagation import MIN_ROWS_A_CLASS, Axes, Graph
from ncekit.labelling.validation import cautious_sharpness, class_scores

POOL_ITEMS, USUAL_CLASSES, TILE = 6000, 10, 1 << 14
QUICK_EXAMPLES = 500
"""More examples are fitted within the leading principal axes."""


@dataclass(frozen=True)
class Beliefs:
    """What the labels so far say. With under two classes there are no guesses."""

    examples: Examples
    classes: list[str] = field(default_factory=list)
    guesses: Array | None = None
    """Each item's likeliest class, by its number."""
    confidences: Array | None = None
    """That class's probability."""
    accuracy: Accuracy | None = None
    disputed: dict[int, tuple[str, float]] = field(default_factory=dict)
    """For labelled items that a fit without them takes for another class: that, and how surely."""


class Learner:
    """Labels are propagated through a fixed random pool of the items, where that helps."""

    def __init__(self, workspace: Workspace, pool_size: int = POOL_ITEMS) -> None:
        self.workspace, rows = workspace, workspace.items.rows
        offered = np.random.default_rng(0).permutation(np.flatnonzero(workspace.offered))
        self.pool = offered[:pool_size]
        is_enough = len(self.pool) >= 2 * MIN_ROWS_A_CLASS
        self._graph = Graph(rows[self.pool], USUAL_CLASSES) if is_enough else None
        self.axes = self._graph.axes if self._graph else Axes(rows[self.pool])

    def learn(self, claims: Claims) -> Beliefs:
        items = self.workspace.items
        examples = items.examples(claims)
        if len(classes := np.unique(examples.values)) < 2:
            return Beliefs(examples, classes.tolist())
        rows, fits = items.rows[examples.source], self._fits(examples, len(classes))
        fit, sharpness, accuracy, disputed = fits[0], None, None, {}
        if validation := Validation.of(examples, self.workspace.encoder.modality):
            options = [validation.held_out(rows, x) for x in fits]
            fit, sharpness = fits[best := validation.choose(options)], options[best].sharpness
            probabilities = validation.of_choosing(options)
            accuracy = validation.accuracy(probabilities)
            disputed = _disputed(validation, probabilities, classes)
        fitted = fit(rows, examples.values)
        sharpness = sharpness or cautious_sharpness(
            class_scores(fitted, items.rows[self.pool], classes)
        )
        guesses, confidences = [], []
        for first in range(0, len(items), TILE):
            scores = class_scores(fitted, items.rows[first : first + TILE], classes)
            guesses.append(scores.argmax(1))
            confidences.append(softmax(sharpness * scores, 1).max(1))
        found = np.concatenate(guesses), np.concatenate(confidences)
        return Beliefs(examples, classes.tolist(), *found, accuracy, disputed)

    def _fits(self, examples: Examples, classes: int) -> list[Fit]:
        """List the ways to fit, with the default first, by the same rules as a probe."""
        encoder, labels = self.workspace.part.encoder, labels_a_class(examples)
        plain, graph = encoder.head_fit(False, None), self._graph
        if (count := len(examples.values)) > QUICK_EXAMPLES and not encoder.is_sparse:
            # As `head_fit` has it, for which a pretrained model's features are about half as large.
            penalty = 2 * count**0.5 if encoder.is_pretrained else encoder.modality.PENALTY
            plain = partial(self.axes.fit, penalty=penalty)
        if not graph or graph.size < MIN_ROWS_A_CLASS * classes or labels > MANY_LABELS:
            return [plain]
        is_default = encoder.modality.PROPAGATES and labels <= FEW_LABELS
        return [graph.fit, plain] if is_default else [plain, graph.fit]


def _disputed(validation: Validation, probabilities: Array, classes: Any) -> dict[int, Any]:
    items, guesses = validation.examples.source[validation.test.tested], probabilities.argmax(1)
    # The only example of a class is always missed.
    is_known = probabilities[np.arange(len(items)), validation.truth] > 0
    is_known |= np.bincount(validation.truth)[validation.truth] > MIN_TO_CHOOSE
    wrong = np.flatnonzero((guesses != validation.truth) & is_known & (probabilities.max(1) > 0.5))
    return {int(items[n]): (str(classes[guesses[n]]), float(probabilities[n].max())) for n in wrong}
