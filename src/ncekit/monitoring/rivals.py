"""The usual detectors of anomalies, fitted to the same normal data, to measure ours beside."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest

from ncekit.data.recordings import Ints, Numbers

LENGTHS, PARTS, MAX_WIDTH, MAX_WINDOWS, EXPLAINED = (1, 8, 32, 128), 16, 256, 4000, 0.9
Score = Callable[[Numbers], Numbers]


def _pca(windows: Numbers) -> Score:
    """The error of rebuilding a window from the axes that explain nine tenths of the variance."""
    pca = PCA().fit(windows + 1e-9 * np.random.default_rng(0).normal(size=windows.shape))
    needed = pca.explained_variance_ratio_.cumsum().searchsorted(EXPLAINED) + 1
    axes = pca.components_[: min(needed, windows.shape[1] - 1)]
    return lambda x: np.linalg.norm((x := x - pca.mean_) - x @ axes.T @ axes, axis=1)


def _forest(windows: Numbers) -> Score:
    forest = IsolationForest(random_state=0).fit(windows)
    return lambda x: -forest.score_samples(x)


def _nearest(windows: Numbers) -> Score:
    bank = torch.from_numpy(windows).float()

    def score(x: Numbers) -> Numbers:
        pieces = torch.from_numpy(x).float().split(1024)
        return torch.cat([torch.cdist(piece, bank).amin(1) for piece in pieces]).double().numpy()

    return score


RIVALS = {"pca": _pca, "isolation_forest": _forest, "nearest_subsequence": _nearest}
TITLES = {
    "pca": "PCA's reconstruction error",
    "isolation_forest": "isolation forest",
    "nearest_subsequence": "nearest subsequence",
}


@dataclass(frozen=True)
class Rival:
    """A detector of windows, each of which ends at the row that it scores."""

    name: str
    length: int

    def scores(self, ticks: Numbers, ages: Ints, runs: Sequence[Numbers]) -> list[Numbers]:
        """Learn from standardised `ticks`, and score each row of the `runs`."""
        ends = np.flatnonzero(ages >= min(self.length - 1, ages.max()))
        chosen = np.random.default_rng(0).permutation(ends)[:MAX_WINDOWS]
        score, stride, found = (
            RIVALS[self.name](self._windows(ticks, chosen)),
            -(-self.length // PARTS),
            [],
        )
        for run in runs:
            pieces = np.array_split(np.arange(0, len(run), stride), 1 + len(run) // 50_000)
            scores = np.concatenate([score(self._windows(run, ends)) for ends in pieces])
            found.append(scores.repeat(stride)[: len(run)])
        return found

    def _windows(self, ticks: Numbers, ends: Ints) -> Numbers:
        """Average each window into a few parts. The first row stands in for any before it."""
        parts = int(np.clip(MAX_WIDTH // ticks.shape[1], 1, min(PARTS, self.length)))
        first = max(0, int(ends.min()) - self.length)
        padded = np.pad(ticks[first : ends.max() + 1], ((self.length, 0), (0, 0)), "edge")
        edges = np.linspace(0, self.length, parts + 1).astype(int)
        sums = np.diff(padded.cumsum(0)[ends[:, None] - first + edges], axis=1)
        return np.asarray((sums / np.diff(edges)[:, None]).reshape(len(ends), -1))
