"""A random sample of rows that come in parts, in bounded memory."""

from typing import Any

import numpy as np

from ncekit.data.frames import stack
from ncekit.data.recordings import Numbers


class RowSample:
    """Keeps the rows that draw the lowest random keys. A row may span several arrays."""

    def __init__(self) -> None:
        self.total = 0
        """The rows that it was offered."""
        self._rng, self._limit, self._held, self._most = np.random.default_rng(0), 1.0, 0, 0
        self._parts: list[tuple[Numbers, list[Any]]] = []

    def add(self, arrays: list[Any], most: int, favoured: Any = None) -> None:
        """Offer some rows, of which `most` are to be kept in all. `favoured` ones go last."""
        keys = self._rng.random(arrays[0].shape[0])
        keys = keys if favoured is None else np.where(favoured, keys * 1e-6, keys)
        self.total, self._most = self.total + len(keys), most
        if (wanted := keys <= self._limit).any():
            self._parts.append(_taken(keys, arrays, wanted))
        self._held += int(wanted.sum())
        if self._held > 1.25 * most:
            self._thin()

    def arrays(self) -> list[Any]:
        """Return the sample in its first order, or nothing if it has no rows."""
        if self._held > self._most:
            self._thin()
        return [stack(parts) for parts in zip(*(x for _, x in self._parts), strict=True)]

    def _thin(self) -> None:
        keys = np.concatenate([keys for keys, _ in self._parts])
        self._limit, self._held = np.partition(keys, self._most - 1)[self._most - 1], self._most
        for number, (keys, arrays) in enumerate(self._parts):
            self._parts[number] = _taken(keys, arrays, keys <= self._limit)


def _taken(keys: Numbers, arrays: list[Any], wanted: Any) -> tuple[Numbers, list[Any]]:
    return (keys, arrays) if wanted.all() else (keys[wanted], [x[wanted] for x in arrays])
