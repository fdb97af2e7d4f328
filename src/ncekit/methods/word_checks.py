"""The checks on vectors of words or sentences: whether they learned which belong together."""

from dataclasses import dataclass

import numpy as np

from ncekit.evaluation.intervals import Array, mean, preferences
from ncekit.evaluation.scores import Probed
from ncekit.outputs.verdict import Check

MIN_PAIRS, MIN_WINDOWS, LEAD, CLUSTER, SHOWN, NEAREST = 100, 16, 0.53, 32, 12, 6


@dataclass
class WordMetrics(Probed):
    PAGE = "words.html"

    neighbours: dict[str, list[str]]


def check_neighbours(ids: Array, queries: Array, keys: Array) -> Check:
    """Check that held-out neighbouring words score higher than the same words paired wrongly.

    Two pairs of neighbours are compared with the same pairs with their second words swapped. A
    word's frequency counts alike on both sides, so only co-occurrence can win. Token 0 ends a line.
    """
    pairs = np.stack([ids[:-1], ids[1:]])[:, (ids[:-1] > 0) & (ids[1:] > 0)]
    if (half := pairs.shape[1] // 2) < MIN_PAIRS:
        finding = f"Too little is held out to judge: {2 * half} of {2 * MIN_PAIRS} pairs of words."
        return Check("neighbours", "doubt", finding, "Give more text, or lower --min-count.")
    (a, b), (c, d) = pairs[:, :half], pairs[:, half : 2 * half]
    wins = (1 + np.sign(((queries[a] - queries[c]) * (keys[b] - keys[d])).sum(1))) / 2
    share = mean(wins, CLUSTER, 0.99)
    finding = (
        f"It tells true neighbours from swapped ones {share.value:.0%} of the time, "
        "and chance is 50%."
    )
    if share.low > 0.5 and share.value > LEAD:
        return Check("neighbours", "pass", finding)
    advice = "Train for longer, or give more text. If neither helps, these words come in no order."
    return Check("neighbours", "fail", f"{finding} That is no clear lead.", advice)


def check_next_sentence(scores: Array, overlap: Array) -> list[Check]:
    """Check that the true next sentence is preferred, and more often than by shared words.

    Both arguments are (windows, windows), with the true next sentences on the diagonal.
    """
    if (count := len(scores)) < MIN_WINDOWS:
        finding = f"Too little is held out to judge: {count} of the {MIN_WINDOWS} windows needed."
        return [Check("next sentence", "doubt", finding, "Give more text, or a shorter --window.")]
    ours, baseline = preferences(scores), preferences(overlap)
    share, lead = mean(ours, level=0.99), mean(ours - baseline, level=0.99)
    finding = (
        f"It prefers the true next sentence to one from elsewhere {share.value:.0%} of the time, "
        "and chance is 50%."
    )
    if not (share.low > 0.5 and share.value > LEAD):
        advice = "Train for longer, and check that each file's sentences follow one another."
        return [Check("next sentence", "doubt", f"{finding} That is no clear lead.", advice)]
    shared = f"Shared words alone give {baseline.mean():.0%}."
    compared = Check("shared words", "pass", shared)
    if not lead.low > 0:
        advice = "The model isn't clearly better than that."
        compared = Check("shared words", "note", shared, advice)
    return [Check("next sentence", "pass", finding), compared]


def neighbours(words: list[str], vectors: Array, first: int = 2) -> dict[str, list[str]]:
    """List the nearest words of a few words, from common to rare.

    The entries before `first` are special tokens, and are left out.
    """
    words, vectors = words[first:], np.nan_to_num(vectors[first:])
    if len(words) < 2:
        return {}
    units = vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)
    shown = np.unique(
        np.geomspace(1 + len(words) // 200, min(len(words) / 2, 5000), SHOWN).astype(int)
    )
    cosines = units[shown] @ units.T
    cosines[np.arange(len(shown)), shown] = -np.inf
    best = (-cosines).argsort(1)[:, : min(NEAREST, len(words) - 1)]
    return {words[n]: [words[m] for m in row] for n, row in zip(shown, best, strict=True)}
