"""Telling items that are like some labelled example from those that are like none.

An item is unfamiliar if any of three measures passes its limit. Its angle to the nearest prototype
finds classes that have no label, its distance finds damage, and its stillness finds silence and
steady noise, which a pretrained model may place among the classes. Each limit comes from labelled
examples that were held out, so that few ordinary items pass it.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ncekit.data.recordings import Floats
from ncekit.evaluation.axes import principal_axes
from ncekit.evaluation.blending import GROUP, blend
from ncekit.evaluation.intervals import Array
from ncekit.evaluation.splits import FOLDS, assign_folds
from ncekit.outputs import folder
from ncekit.training.task import under

FALSE_FLAGS = (0.03, 0.0075, 0.005)
"""The share of ordinary items that may pass the limit on angle, on distance and on stillness."""
MAX_EXAMPLES, MAX_PROTOTYPES, MAX_AXES = 4000, 512, 64
# A column's variance gets this share of the mean one, and a deviation this share of its mean.
SMOOTHING = 0.1
CHUNK, TINY = 4096, 1e-12


@dataclass(frozen=True)
class Familiarity:
    """Flags only rows of zeros, such as lines with no known word. It is for sparse features."""

    @staticmethod
    def fit(features: Any, classes: Array, units: Array, deviations: int) -> "Familiarity":
        """Learn what the labelled examples are like.

        Args:
            features: (examples, width), dense or sparse.
            units: Examples with the same number, such as one recording's, are held out together.
            deviations: How many of the last columns are deviations over time.
        """
        if not isinstance(features, np.ndarray):
            return Familiarity()
        classes = np.unique(classes, return_inverse=True)[1]
        rows = _sample(classes, max(FOLDS, MAX_EXAMPLES // (classes.max() + 1)))
        features, classes = features[rows], classes[rows]
        units = np.unique(units[rows], return_inverse=True)[1]
        if not units.any():  # One long recording is split by time.
            units = np.arange(len(rows)) * 4 * FOLDS // len(rows)
        # With one label a class, each fold loses a class, so each should lose no more than that.
        count = FOLDS if len(rows) > 2 * (classes.max() + 1) else 4 * FOLDS
        folds = assign_folds(units, classes, count)
        held_out = [
            Prototypes.of(features[~test], classes[~test], deviations).measures(features[test])
            for test in (folds == fold for fold in np.unique(folds))
        ]
        limits = map(_upper_limit, np.concatenate(held_out).T, FALSE_FLAGS)
        whole = Prototypes.of(features, classes, deviations)
        return replace(whole, limits=np.array([*limits], np.float32))

    def is_unfamiliar(self, features: Any) -> Array:
        """Return a flag for each row of features."""
        return np.asarray(abs(features).sum(1) == 0).ravel()

    def weights(self) -> folder.Arrays:
        return {"familiar.limits": np.zeros(0, np.float32)} | {
            f"familiar.{name}": x for name, x in vars(self).items()
        }

    @staticmethod
    def restore(stored: folder.StoredModel, width: int) -> "Familiarity | None":
        """Return what a classifier's folder holds, if it flags unfamiliar items."""
        found = {name: x.astype("f4") for name, x in under("familiar", stored.arrays).items()}
        if set(found) <= {"limits"}:
            return Familiarity() if found else None
        sizes = {name: x.shape[0] if x.ndim else 0 for name, x in found.items()}
        shapes = {
            "floors": (min(sizes.get("floors", 0), width),),
            "centre": (width,),
            "scale": (width,),
            "axes": (sizes.get("axes"), width),
            "shrinkage": (sizes.get("axes"),),
            "points": (sizes.get("points") or 1, width),
            "limits": (len(FALSE_FLAGS),),
        }
        if shapes != {name: x.shape for name, x in found.items()}:
            raise folder.damaged(stored.path / folder.WEIGHTS, "its prototypes don't fit its head")
        return Prototypes(**found)


@dataclass(frozen=True)
class Prototypes(Familiarity):
    """Averages of labelled examples, in a space that plays down how one class's members differ."""

    floors: Floats
    """What each deviation gets before its logarithm is taken."""
    centre: Floats
    scale: Floats
    axes: Floats
    """(axes, width): the main directions of variation within a class."""
    shrinkage: Floats
    """The share of each of those that is taken out."""
    points: Floats
    """(prototypes, width), in that space."""
    limits: Floats

    @classmethod
    def of(cls, features: Floats, classes: Array, deviations: int) -> Self:
        """Make the space and the prototypes, with no limits yet."""
        spreads = features[:, features.shape[1] - deviations :]
        floors = np.maximum(SMOOTHING * spreads.mean(0), 1e-6)
        x = _with_logs(features, floors)
        centre, variances = x.mean(0), x.var(0)
        scale = np.sqrt(variances + SMOOTHING * variances.mean() + TINY)
        x = (x - centre) / scale
        members = [classes == name for name in np.unique(classes)]
        within = np.concatenate([x[member] - x[member].mean(0) for member in members])
        axes, sizes = principal_axes(within, min(MAX_AXES, *within.shape))
        usual = 2 * np.square(within).mean() + 1e-3
        shrinkage = 1 - np.sqrt(usual / (sizes**2 / len(within) + usual))
        x -= (x @ axes.T * shrinkage) @ axes
        each = max(1, MAX_PROTOTYPES // len(members))
        points = np.concatenate([_averages(x[member], each) for member in members])
        parts = floors, centre, scale, axes, shrinkage, points, np.zeros(0)
        return cls(*(np.ascontiguousarray(part, np.float32) for part in parts))

    def measures(self, features: Floats) -> Floats:
        """Return each row's angle, distance and stillness, (rows, 3). Higher is stranger."""
        logs = _with_logs(features, self.floors)
        x = (logs - self.centre) / self.scale
        x -= (x @ self.axes.T * self.shrinkage) @ self.axes
        products = x @ self.points.T
        ours, theirs = np.square(x).sum(1, keepdims=True), np.square(self.points).sum(1)
        angle = 1 - (products / (np.sqrt(ours) * np.sqrt(theirs) + TINY)).max(1)
        distance = np.log(np.maximum((ours + theirs - 2 * products).min(1), 1e-3))
        spreads = logs[:, logs.shape[1] - len(self.floors) :]
        return np.stack([angle, distance, -spreads.sum(1) / max(1, len(self.floors))], 1)

    def is_unfamiliar(self, features: Floats) -> Array:
        chunks = np.split(features, range(CHUNK, len(features), CHUNK))
        return np.concatenate([(self.measures(x) > self.limits).any(1) for x in chunks])


def _with_logs(features: Floats, floors: Floats) -> Floats:
    means, spreads = np.split(features, [features.shape[1] - len(floors)], 1)
    return np.asarray(np.concatenate([means, np.log(np.abs(spreads) + floors)], 1), np.float32)


def _sample(classes: Array, most: int) -> Array:
    """Choose up to `most` rows of each class, and keep them in order."""
    rng = np.random.default_rng(0)
    chosen = [rng.permutation(np.flatnonzero(classes == x))[:most] for x in np.unique(classes)]
    return np.sort(np.concatenate(chosen))


def _averages(x: Floats, most: int) -> Floats:
    """Return up to `most` means of like rows. None is of one row, unless there is no other."""
    count = int(np.clip(len(x) // GROUP, 1, most))
    return blend(x, count, size=len(x) // count)


def _upper_limit(values: Array, share: float) -> float:
    """Return what a new value passes with about this probability.

    Too few values to show that quantile give Student's bound on a new draw.
    """
    from scipy.special import stdtrit

    if (count := len(values)) * share > 3:
        limit = np.quantile(values, 1 - share)
    else:
        spread = values.std(ddof=1) * np.sqrt(1 + 1 / count)
        limit = values.mean() + spread * stdtrit(count - 1, 1 - share)
    return float(limit) + 1e-4  # Rounding must not flag values that are all the same.
