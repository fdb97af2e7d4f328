"""The orders in which the page offers items."""

from functools import lru_cache
from typing import Literal

import msgspec
import numpy as np

from ncekit.data.labels.table import PREDICTED, RANDOM, SIMILAR, SUGGESTED
from ncekit.evaluation.intervals import Array
from ncekit.labelling.active.learner import TILE, Learner
from ncekit.labelling.review.trainer import Lesson

MISTAKES = "mistakes"


class Queue(msgspec.Struct, frozen=True):
    kind: Literal["suggested", "predicted", "mistakes", "similar", "random"] = "suggested"
    label: str = ""
    """The class whose predictions are wanted."""
    least_sure: bool = False
    anchor: int = 0
    """The item that others are to be like."""


class Queues:
    """A queue ranks the items, the first highest, and gives those that it lacks minus infinity."""

    def __init__(self, learner: Learner) -> None:
        rows, axes = learner.workspace.items.rows, learner.axes
        tiles = (rows[first : first + TILE] for first in range(0, rows.shape[0], TILE))
        self._directions = np.concatenate([axes.directions(axes.project(x)) for x in tiles])
        self._shuffled = np.random.default_rng(1).random(rows.shape[0])
        self._likeness = lru_cache(1)(lambda anchor: self._directions @ self._directions[anchor])

    def ranks(self, queue: Queue, lesson: Lesson) -> Array:
        beliefs, ranks = lesson.beliefs, np.full(len(self._shuffled), -np.inf)
        sure = beliefs.confidences
        if queue.kind == RANDOM:
            return np.asarray(self._shuffled)
        if queue.kind == SIMILAR:
            return np.asarray(self._likeness(queue.anchor))
        if queue.kind == SUGGESTED:
            # Someone who outruns the trainer gets the least sure items.
            ranks = -(self._shuffled if sure is None else sure)
            ranks[lesson.suggested] = np.arange(len(lesson.suggested), 0, -1)
        elif queue.kind == MISTAKES:
            ranks[list(beliefs.disputed)] = [x for _, x in beliefs.disputed.values()]
        elif queue.kind == PREDICTED and sure is not None and queue.label in beliefs.classes:
            members = beliefs.guesses == beliefs.classes.index(queue.label)
            ranks[members] = (-1 if queue.least_sure else 1) * sure[members]
        return ranks
