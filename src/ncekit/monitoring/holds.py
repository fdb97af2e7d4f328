"""Sensors that stop changing or stop reporting, beyond what is usual for them."""

from typing import NamedTuple

import numpy as np

from ncekit.data.recordings import Ints, Mask, Numbers

TIMES, MORE = 3, 10
"""A hold or a silence is a fault at this many times the longest normal one, and so many ticks."""
NOTICE = 32
"""The ticks for which a silent sensor raises an alarm. After them it is only masked."""


class Holds(NamedTuple):
    """Each is (ticks, channels)."""

    held: Numbers
    """The ticks, with the value before in place of a missing one, if there was any."""
    unchanged: Numbers
    silent: Numbers
    """The ticks since the value last changed, and since there last was one."""

    def longest(self) -> Numbers:
        """Return (2, channels): the longest of both, as far as the channel had begun."""
        return np.stack([np.where(np.isnan(self.held), 0, x).max(0) for x in self[1:]])

    def faults(self, longest: Numbers) -> tuple[Mask, Mask, Mask]:
        """Tell where a sensor is stuck, where it has just gone silent, and where to mask it."""
        limits, has_begun = TIMES * longest + MORE, ~np.isnan(self.held)
        is_missing = self.silent > longest[1]
        is_stuck = (
            (self.unchanged - self.silent > limits[0]) & (self.silent <= limits[1]) & has_begun
        )
        is_dead = (self.silent > limits[1]) & (self.silent <= limits[1] + NOTICE) & has_begun
        return is_stuck, is_dead, is_stuck | is_missing | ~has_begun


class HoldCounter:
    def __init__(self, channels: int) -> None:
        self._last = Holds(np.full((1, channels), np.nan), *np.zeros((2, 1, channels)))

    def push(self, ticks: Numbers) -> Holds:
        last, numbers = self._last, np.arange(1, len(ticks) + 1)[:, None]

        def since(happens: Mask, before: Numbers) -> Numbers:
            return np.asarray(numbers - np.maximum.accumulate(np.where(happens, numbers, -before)))

        silent, seen = since(~np.isnan(ticks), last.silent), np.concatenate([last.held, ticks])
        held = np.take_along_axis(seen, (numbers - silent).clip(0).astype(int), 0)
        changes = held != np.concatenate([last.held, held[:-1]])
        holds = Holds(held, since(changes, last.unchanged), silent)
        self._last = Holds(*(x[-1:] for x in holds))
        return holds


class Outages:
    """Counts the rows in which every channel is silent. They make no ticks."""

    def __init__(self, longest: Numbers) -> None:
        self._limit, self._silent = TIMES * longest[1].min() + MORE, 0

    def push(self, is_empty: Mask) -> Ints:
        """Return for how many rows an outage has been in alarm, or 0."""
        numbers = np.arange(1, len(is_empty) + 1)
        silent = numbers - np.maximum.accumulate(np.where(is_empty, -self._silent, numbers))
        self._silent = silent[-1]
        return np.asarray((silent - self._limit).clip(0) * (silent <= self._limit + NOTICE), int)
