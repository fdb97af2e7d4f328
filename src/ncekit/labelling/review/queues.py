"""The orders in which the page offers items, and the thread that learns them from the labels."""

import time
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

import numpy as np

from ncekit.data.labels.table import PREDICTED, RANDOM, SIMILAR, SUGGESTED
from ncekit.evaluation.intervals import Array
from ncekit.labelling.active.guessing import TILE, Guesser, Guesses
from ncekit.labelling.active.items import Claims
from ncekit.labelling.active.picking import ROUND, Picker
from ncekit.labelling.review.messages import Queue

MISTAKES = "mistakes"


@dataclass(frozen=True)
class Round:
    """What one fit gave: its guesses, the items to label next, and how long it took."""

    guesses: Guesses
    suggested: list[int]
    seconds: float


class Trainer:
    """Only the latest request counts: one that arrives during a fit replaces any that waits."""

    def __init__(self, guesser: Guesser, claims: Claims) -> None:
        self._guesser, self._picker = guesser, Picker(guesser)
        self.latest = self._learn(claims, ())
        self.error = ""
        self._thread = ThreadPoolExecutor(1, "trainer")
        self._request: Future[None] | None = None

    @property
    def is_busy(self) -> bool:
        return self._request is not None and not self._request.done()

    def request(self, claims: Claims, passed: Collection[int]) -> None:
        waiting, self._request = self._request, self._thread.submit(self._train, claims, passed)
        if waiting:
            waiting.cancel()

    def stop(self) -> None:
        """Return when the fit that has begun is over."""
        self._thread.shutdown(cancel_futures=True)

    def _train(self, claims: Claims, passed: Collection[int]) -> None:
        try:
            self.latest, self.error = self._learn(claims, passed), ""
        except Exception as error:  # The labels matter more, so the page says so and goes on.
            self.error = f"The classifier couldn't be trained: {error}"

    def _learn(self, claims: Claims, passed: Collection[int]) -> Round:
        began, guesses = time.perf_counter(), self._guesser.learn(claims)
        suggested = list(islice(self._picker.picks(guesses, {*passed, *claims}), ROUND))
        return Round(guesses, suggested, time.perf_counter() - began)


class Queues:
    """A queue ranks the items, the first highest, and gives those that it lacks minus infinity."""

    def __init__(self, guesser: Guesser) -> None:
        rows, axes = guesser.workspace.items.rows, guesser.axes
        tiles = (rows[first : first + TILE] for first in range(0, rows.shape[0], TILE))
        self._directions = np.concatenate([axes.directions(axes.project(x)) for x in tiles])
        self._shuffled = np.random.default_rng(1).random(rows.shape[0])
        self._likeness = lru_cache(1)(lambda anchor: self._directions @ self._directions[anchor])

    def ranks(self, queue: Queue, latest: Round) -> Array:
        guesses, ranks = latest.guesses, np.full(len(self._shuffled), -np.inf)
        sure = guesses.confidences
        if queue.kind == RANDOM:
            return np.asarray(self._shuffled)
        if queue.kind == SIMILAR:
            return np.asarray(self._likeness(queue.anchor))
        if queue.kind == SUGGESTED:
            # Someone who outruns the trainer gets the least sure items.
            ranks = -(self._shuffled if sure is None else sure)
            ranks[latest.suggested] = np.arange(len(latest.suggested), 0, -1)
        elif queue.kind == MISTAKES:
            ranks[list(guesses.disputed)] = [x for _, x in guesses.disputed.values()]
        elif queue.kind == PREDICTED and sure is not None and queue.label in guesses.classes:
            members = guesses.likeliest == guesses.classes.index(queue.label)
            ranks[members] = (-1 if queue.least_sure else 1) * sure[members]
        return ranks
