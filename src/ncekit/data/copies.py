"""Finding items that are copies or near-copies, so that a split can keep them on one side.

Each kind of data turns an item into keys that survive editing, and has a check for a pair.
This module does the rest, in linear time.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ncekit.data.recordings import Ints, Mask, Numbers, Recording
from ncekit.errors import warn

Keys = NDArray[np.uint32]
NEIGHBOURS = 3
"""Each holder of a key is paired with so many others, however common the key is."""
MIN_CROWD = 5
MAX_KEYS, KEYS_AN_ITEM = 1 << 21, 64
"""Of more keys than both allow, only the lowest are paired."""


class Link(NamedTuple):
    """Two items that are copies."""

    first: int
    second: int
    is_exact: bool = True
    """Whether what they share is equal, but for rounding and scale."""
    shift: float = 0.0
    """When the second begins, in seconds from the start of the first."""


@dataclass(frozen=True)
class Copies:
    """Groups of items, each held together by links."""

    count: int
    links: Sequence[Link]

    @property
    def original(self) -> Ints:
        """The number of the first item in each item's group."""
        return self._placed[0]

    @property
    def offset(self) -> Numbers:
        """When each item begins, in seconds from the earliest start in its group."""
        return self._placed[1]

    def without_crowds(self, items: Ints | None = None, classes: Any = None) -> "Copies":
        """Undo the inexact links in any group that holds most of a class or of all the items.

        Such a group is what its class looks like, as with a template or a fixed camera.
        `items` and `classes` have an entry for each label.
        """
        pairs = np.arange(self.count)  # As one more class, of all the items.
        if items is not None:
            numbers = 1 + np.unique(classes, return_inverse=True)[1]
            pairs = np.union1d(pairs, numbers * self.count + items)
        classes, items = np.divmod(pairs, self.count)
        parts, sizes = np.unique(classes * self.count + self.original[items], return_counts=True)
        is_most = 2 * sizes > np.bincount(classes)[parts // self.count]
        crowded = np.isin(self.original, parts[is_most & (sizes >= MIN_CROWD)] % self.count)
        return replace(self, links=[x for x in self.links if x.is_exact or not crowded[x.first]])

    def by_name(self, names: Sequence[str]) -> dict[str, str]:
        """Return the name of each copy, with that of its original."""
        return {names[copy]: names[n] for copy, n in enumerate(self.original) if copy != n}

    def report(self, recordings: Sequence[Recording]) -> None:
        """Warn of any copies."""
        if count := np.count_nonzero(self.original != np.arange(self.count)):
            copy, original = next(iter(self.by_name([x.title for x in recordings]).items()))
            warn(
                f"Found {count:,} {'copies' if count > 1 else 'copy'} among "
                f"{self.count:,} recordings ({copy} repeats {original}). "
                "A recording and its copies are never both trained on and tested on."
            )

    @cached_property
    def _placed(self) -> tuple[Ints, Numbers]:
        linked: dict[int, list[tuple[int, float]]] = {}
        for first, second, _, shift in self.links:
            linked.setdefault(first, []).append((second, shift))
            linked.setdefault(second, []).append((first, -shift))
        original, offset = np.arange(self.count), np.zeros(self.count)
        for first in sorted(linked):
            if first not in linked:
                continue
            group = [first]
            for item in group:
                for other, shift in linked.pop(item, []):
                    if other in linked:
                        original[other], offset[other] = first, offset[item] + shift
                        group.append(other)
            offset[group] -= offset[group].min()
        return original, offset


class Candidates(NamedTuple):
    """Pairs of items that share keys. Each array has one entry for each pair."""

    first: NDArray[Any]
    second: NDArray[Any]
    first_place: NDArray[Any]
    second_place: NDArray[Any]
    """Where one of the shared keys lies in each."""
    votes: NDArray[Any]

    def take(self, which: Ints | Mask) -> "Candidates":
        return Candidates(*(column[which] for column in self))


def scramble(values: NDArray[Any]) -> Keys:
    """Hash integers, so that the lowest results are a fair sample and the same in every item."""
    mixed = values.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed ^= mixed >> np.uint64(29)
    return (mixed * np.uint64(0xBF58476D1CE4E5B9) >> np.uint64(32)).astype(np.uint32)


def candidates(
    keys: Sequence[Keys], places: Sequence[NDArray[Any]] | None, min_votes: int
) -> Candidates:
    """Pair the items that share keys. With `places`, only the keys at one shift vote together."""
    if (total := sum(map(len, keys))) > (most := max(MAX_KEYS, KEYS_AN_ITEM * len(keys))):
        limit = np.quantile(np.concatenate([x[::8] for x in keys]), most / total)
        places = places and [x[found < limit] for x, found in zip(places, keys, strict=True)]
        keys = [x[x < limit] for x in keys]
    owners = np.arange(len(keys), dtype=np.int32).repeat([len(x) for x in keys])
    # Sorting values is several times quicker than sorting indices.
    entries = np.concatenate(keys).astype(np.int64) << 31 | np.arange(len(owners))
    entries.sort()
    order, ordered = (entries & (1 << 31) - 1).astype(np.int32), (entries >> 31).astype(np.uint32)
    del entries
    pairs = []
    for step in range(1, NEIGHBOURS + 1):
        same = np.flatnonzero(ordered[step:] == ordered[:-step])
        pair = order[np.stack([same, same + step])]
        pairs.append(pair[:, owners[pair[0]] != owners[pair[1]]])
    a, b = np.concatenate(pairs, 1)
    at = np.zeros(len(owners), np.int8) if places is None else np.concatenate(places)
    ballots = (owners[a].astype(np.int64) * len(keys) + owners[b]) * ((1 << 26) + 1) + at[a] - at[b]
    _, firsts, votes = np.unique(ballots, return_index=True, return_counts=True)
    a, b, votes = (x[votes >= min_votes] for x in (a[firsts], b[firsts], votes))
    return Candidates(owners[a], owners[b], at[a], at[b], votes)


def join(
    digests: Sequence[Hashable],
    pairs: Candidates | None = None,
    check: Callable[[int, int, int, int], Link | None] = lambda *_: None,
    patience: int = 3,
) -> Copies:
    """Link the items that have equal digests, and then the pairs that pass the check.

    A digest of None equals no other. The check takes two items and their places, and gets the
    pairs with the most votes first. An item that fails `patience` checks gets no more.
    """
    from scipy.cluster.hierarchy import DisjointSet

    count, seen = len(digests), dict[Hashable, int]()
    firsts = [n if x is None else seen.setdefault(x, n) for n, x in enumerate(digests)]
    links = [Link(first, n) for n, first in enumerate(firsts) if first != n]
    groups, failures = DisjointSet(range(count)), [0] * count
    for link in links:
        groups.merge(link.first, link.second)
    ranked = pairs.take((-pairs.votes).argsort(kind="stable"))[:4] if pairs else []
    for first, second, *places in zip(*(x.tolist() for x in ranked), strict=True):
        if max(failures[first], failures[second]) >= patience:
            continue
        if not groups.connected(first, second):
            if found := check(first, second, *places):
                groups.merge(first, second)
                links.append(found)
            else:
                failures[first] += 1
                failures[second] += 1
    return Copies(count, links)
