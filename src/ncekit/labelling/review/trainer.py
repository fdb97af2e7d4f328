"""Learning from the labels in a thread of its own, so that the page never waits for it."""

import threading
import time
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

from ncekit.labelling.active.items import Claims
from ncekit.labelling.active.learner import Beliefs, Learner
from ncekit.labelling.active.picking import ROUND, Picker


@dataclass(frozen=True)
class Lesson:
    beliefs: Beliefs
    suggested: list[int]
    seconds: float


class Trainer:
    """Only the latest request counts: one that arrives during a fit replaces any that waits."""

    def __init__(self, learner: Learner, claims: Claims) -> None:
        self._learner, self._picker = learner, Picker(learner)
        self.lesson = self._learn(claims, ())
        self.error = ""
        self._waiting: tuple[Claims, Collection[int]] | None = None
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()

    @property
    def is_busy(self) -> bool:
        return self._thread is not None

    def request(self, claims: Claims, passed: Collection[int]) -> None:
        with self._lock:
            self._waiting = claims, passed
            if self._thread is None:
                self._thread = threading.Thread(target=self._work, name="trainer")
                self._thread.start()

    def wait(self) -> None:
        """Return when all the requests so far are served."""
        while thread := self._thread:
            thread.join()

    def _work(self) -> None:
        while True:
            with self._lock:
                request, self._waiting = self._waiting, None
                if request is None:
                    self._thread = None
                    return
            try:
                self.lesson, self.error = self._learn(*request), ""
            except Exception as error:  # The labels matter more, so the page says so and goes on.
                self.error = f"The classifier couldn't be trained: {error}"

    def _learn(self, claims: Claims, passed: Collection[int]) -> Lesson:
        began, beliefs = time.perf_counter(), self._learner.learn(claims)
        suggested = list(islice(self._picker.picks(beliefs, {*passed, *claims}), ROUND))
        return Lesson(beliefs, suggested, time.perf_counter() - began)
