"""Some of a monitor's normal data, for other detectors to learn from.

It stays in the cache of the machine that calibrated the monitor, and is no part of the model.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ncekit.data.recordings import Ints, Numbers
from ncekit.encoders import store

STRETCHES, MAX_NUMBERS, MAX_TICKS = 5, 1 << 18, 40_000


@dataclass(frozen=True)
class Sample:
    ticks: Numbers
    """(ticks, channels), standardised."""
    ages: Ints
    """How many ticks before each belong with it."""

    @classmethod
    def of(cls, ticks: Numbers, ages: Ints) -> Self:
        """Take all the ticks, or some stretches from all over them."""
        if len(ticks) > (size := min(MAX_TICKS, MAX_NUMBERS // ticks.shape[1])):
            length = size // STRETCHES
            steps = np.tile(np.arange(length), STRETCHES)
            firsts = np.linspace(0, len(ticks) - length, STRETCHES).astype(int)
            kept = firsts.repeat(length) + steps
            ticks, ages = ticks[kept], np.minimum(ages[kept], steps)
        return cls(ticks.astype(np.float32).astype(float), ages)

    def keep(self, key: str) -> None:
        store.keep(key, np.column_stack([self.ticks, self.ages]))

    @classmethod
    def find(cls, key: str) -> Self | None:
        found = store.find(key)
        return None if found is None else cls(found[:, :-1].astype(float), found[:, -1].astype(int))
