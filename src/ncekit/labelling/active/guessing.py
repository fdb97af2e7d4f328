"""What the labels so far say of every item, quickly enough to learn again after each one."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy.special import softmax

from ncekit.data.labels.examples import Examples
from ncekit.evaluation.intervals import Array, Estimate, proportion
from ncekit.evaluation.linear import Fit
from ncekit.evaluation.splits import MIN_SAMPLE
from ncekit.labelling.active.items import Claims
from ncekit.labelling.active.workspace import Workspace
from ncekit.labelling.learner import Learner
from ncekit.labelling.propagation import Axes, Graphs, Pool
from ncekit.labelling.task import pick
from ncekit.labelling.validation import HeldOut, class_scores

POOL_ITEMS, USUAL_CLASSES, TILE = 6000, 10, 1 << 14
QUICK_EXAMPLES = 500
"""More examples are fitted within the leading principal axes."""


@dataclass(frozen=True)
class Guesses:
    """What the labels so far say. With under two classes they say nothing of other items."""

    examples: Examples
    classes: list[str]
    likeliest: Array | None = None
    """Each item's likeliest class, by its number."""
    confidences: Array | None = None
    """That class's probability."""
    accuracy: Estimate | None = None
    tested: int = 0
    """The labels that the accuracy is of."""
    is_fair: bool = False
    """Whether those were drawn at random."""
    disputed: dict[int, tuple[str, float]] = field(default_factory=dict)
    """For labelled items that a fit without them takes for another class: that, and how surely."""


class Guesser:
    """Runs the learner on a workspace's items. A fixed random pool of them serves every fit."""

    def __init__(self, workspace: Workspace, pool_size: int = POOL_ITEMS) -> None:
        self.workspace = workspace
        offered = np.random.default_rng(0).permutation(np.flatnonzero(workspace.offered))
        self.pool = offered[:pool_size]
        pool = Pool(workspace.items.rows[self.pool], len(offered))
        self._graphs = Graphs(pool, slice(None), USUAL_CLASSES, quick_rows=pool.size)
        self.axes = self._graphs.whole.axes if pool.is_enough(2) else Axes(pool.rows)

    def learn(self, claims: Claims) -> Guesses:
        items, part = self.workspace.items, self.workspace.part
        examples = items.examples(claims)
        if len(classes := np.unique(examples.values).tolist()) < 2:
            return Guesses(examples, classes)
        # Every label is held out in turn. Only the accuracy is kept to the random ones.
        learner = Learner(replace(examples, sampled=None), items.modality)
        rows = items.rows[examples.source]
        variants = learner.variants_of(part, rows, self._fit(len(examples.values)), self._graphs)
        fitted, temperature, held_out = learner.calibrated(pick(learner, variants) or variants[0])
        likeliest, confidences = np.zeros(len(items), int), np.zeros(len(items))
        for tile in (slice(first, first + TILE) for first in range(0, len(items), TILE)):
            scores = class_scores(fitted, items.rows[tile], learner.test.names)
            probabilities = softmax(scores / temperature, 1)
            likeliest[tile], confidences[tile] = probabilities.argmax(1), probabilities.max(1)
        guesses = Guesses(examples, classes, likeliest, confidences)
        return _tested(guesses, held_out, learner) if held_out else guesses

    def _fit(self, examples: int) -> Fit:
        encoder = self.workspace.part.encoder
        if examples <= QUICK_EXAMPLES or encoder.is_sparse:
            return encoder.head_fit(False, None)
        # As `head_fit` has it, for which a pretrained model's features are about half as large.
        penalty = 2 * examples**0.5 if encoder.is_pretrained else encoder.modality.PENALTY
        return partial(self.axes.fit, penalty=penalty)


def _tested(guesses: Guesses, held_out: HeldOut, learner: Learner) -> Guesses:
    """Add the disputed labels, and the accuracy on the random ones, or on all if those are few."""
    examples, said, sure = (
        guesses.examples,
        held_out.probabilities.argmax(1),
        held_out.probabilities.max(1),
    )
    is_right = said == held_out.truth
    disputed = {
        int(examples.source[n]): (guesses.classes[said[n]], float(sure[n]))
        for n in np.flatnonzero(~is_right & held_out.is_learnable & (sure > 0.5))
    }
    assert examples.sampled is not None
    is_fair = learner.test.count_labels(examples.sampled) >= MIN_SAMPLE
    rows = examples.sampled if is_fair else np.ones(len(said), bool)
    # Random draws are independent, even if they share a recording.
    clusters = examples.label if is_fair else learner.test.split.clusters
    tested = learner.test.count_labels(rows)
    accuracy = proportion(is_right[rows].astype(float), clusters[rows], tested)
    return replace(guesses, accuracy=accuracy, tested=tested, is_fair=is_fair, disputed=disputed)
