"""Label propagation: from a few labels and many unlabelled rows to a linear classifier.

Labels diffuse over a graph of nearest neighbours, and a linear discriminant learns from the result.
The graph holds the unlabelled rows alone. Labelled rows only feed it, so one graph serves every
fold, and a test row plays no part unless it is among the unlabelled ones.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from ncekit.evaluation.intervals import Array
from ncekit.evaluation.linear import Linear
from ncekit.labelling.axes import AXES, Axes, gram_of
from ncekit.labelling.neighbours import nearest, neighbours

NEIGHBOURS = 20
RETENTION, ITERATIONS = 0.99, 30
"""The share of a label that survives each step through the graph, and the solver's steps."""
MAX_SEEDS, ROUNDS, SHRINKAGE = 2000, 3, 0.1
DOUBT, RAMP = 0.1, 0.2
"""Trust starts at the first lead over the next class, and is full after the second more.

Both are shares of the lead that is usual in the class.
"""
COPY = 0.05
"""Within this share of its last neighbour's distance, a row's first neighbour is its copy."""


@dataclass(frozen=True)
class Spread:
    """What diffusion says of each unlabelled row."""

    classes: Array
    trust: Array
    """From 0 to 1. It is low between two classes, and far from all."""


class Graph:
    """Unlabelled rows in their principal axes, each linked to its nearest neighbours."""

    def __init__(self, rows: Any, classes: int) -> None:
        self.size = rows.shape[0]
        self.axes = Axes(rows)
        self.points, self.gram = self.axes.points, self.axes.gram
        self.directions = self.axes.directions(self.points)
        # A row's neighbours must be fewer than its class.
        self.count = int(np.clip(self.size // (4 * classes), 3, NEIGHBOURS))
        links = self._links(neighbours(self.directions, self.count))
        links = links + links.T
        scale = sparse.diags_array(links.sum(1) ** -0.5)
        self.links = sparse.csr_array(scale @ links @ scale, dtype=np.float32)

    def fit(self, x: Any, y: Array) -> Linear:
        """Fit a linear classifier to these labels and to those that they spread to."""
        classes, numbers = np.unique(y, return_inverse=True)
        own = self.axes.project(x)
        near, seeds = self._near(own, numbers)
        spread = self._spread(near, numbers[seeds], len(classes))
        # An unlabelled copy of a labelled row gives way to it.
        others = np.ones(self.size, bool)
        others[near[self._is_copy(own[seeds], near), 0]] = False
        points = np.concatenate([self.points[others], own])
        trust = np.append(spread.trust[others], np.ones(len(own))).astype(np.float32)
        gram = self.gram - gram_of(self.points[~others]) + gram_of(own)
        weight, bias = _discriminant(
            points, gram, np.append(spread.classes[others], numbers), trust, len(own)
        )
        return Linear(
            (weight @ self.axes.projection.T).astype(np.float32),
            (bias - weight @ self.axes.offset).astype(np.float32),
            classes,
        )

    def spread(self, x: Any, y: Array) -> Spread:
        """Diffuse these labels. Classes are numbered in sorted order."""
        classes, numbers = np.unique(y, return_inverse=True)
        near, seeds = self._near(self.axes.project(x), numbers)
        return self._spread(near, numbers[seeds], len(classes))

    def holds(self, x: Any) -> Array:
        """Tell whether each of these rows is among the unlabelled ones."""
        points = self.axes.project(x)
        return self._is_copy(
            points, nearest(self.axes.directions(points), self.directions, self.count)
        )

    def _near(self, points: Array, classes: Array) -> tuple[Array, Array]:
        """Return the neighbours of the labelled rows, or of a sample of each class, and which."""
        order = np.lexsort((np.random.default_rng(0).random(len(classes)), classes))
        ranks = np.arange(len(order)) - classes[order].searchsorted(classes[order])
        seeds = order[ranks.argsort(kind="stable")[:MAX_SEEDS]]
        return nearest(self.axes.directions(points[seeds]), self.directions, self.count), seeds

    def _spread(self, near: Array, classes: Array, count: int) -> Spread:
        sources = self._links(near).T @ np.eye(count, dtype=np.float32)[classes]
        mass = np.maximum(_diffuse(self.links, sources), 0)
        # Each class gets the same mass in all, however many labels it has and wherever they lie.
        mass /= mass.sum(0)
        winners = mass.argmax(1)
        second, first = np.partition(mass, -2, 1)[:, -2:].T
        lead = _relative(first - second, winners)
        # One label misses much of its own class, so a small lead means little until there are more.
        least = DOUBT * (1 - count / len(classes))
        return Spread(winners, np.clip((lead - least) / RAMP, 0, 1))

    def _links(self, near: Array) -> Any:
        """Link each row to its neighbours, with a weight of 1 / rank, which needs no bandwidth."""
        weights = np.tile(1 / np.arange(1, self.count + 1, dtype=np.float32), len(near))
        starts = self.count * np.arange(len(near) + 1)
        return sparse.csr_array((weights, near.flatten(), starts), (len(near), self.size))

    def _is_copy(self, points: Array, near: Array) -> Array:
        """Tell whether each point's first neighbour is the point itself, but for rounding."""
        first, last = (np.linalg.norm(points - self.points[near[:, n]], axis=1) for n in (0, -1))
        usual = np.sqrt(self.gram.trace() / self.size)
        return np.asarray(first <= COPY * last + 1e-5 * usual)


def _diffuse(links: Any, sources: Array) -> Array:
    """Solve (I − RETENTION links) x = sources, by conjugate gradients on all columns at once."""
    solution, residual, direction = np.zeros_like(sources), sources.copy(), sources.copy()
    size = np.einsum("nc,nc->c", residual, residual)
    for _ in range(ITERATIONS):
        image = direction - RETENTION * (links @ direction)
        step = size / (np.einsum("nc,nc->c", direction, image) + 1e-30)
        solution += step * direction
        residual -= step * image
        before, size = size, np.einsum("nc,nc->c", residual, residual)
        direction = residual + size / (before + 1e-30) * direction
    return solution


def _relative(values: Array, classes: Array) -> Array:
    """Divide each value by its class's median, weighted by value so that faint rows don't count."""
    usual = np.ones(classes.max() + 1)
    for number in np.unique(classes):
        own = np.sort(values[classes == number])
        total = own.cumsum(dtype=np.float64)
        usual[number] = own[total.searchsorted(total[-1] / 2)]
    return np.asarray(values / (usual[classes] + 1e-30))


def _discriminant(
    points: Array, gram: Array, classes: Array, trust: Array, known: int
) -> tuple[Array, Array]:
    """Fit a linear discriminant, in rounds that relabel all but the last `known` rows.

    Its scores are then refitted by least squares to shrink with each row's trust, so that it
    favours no class where no label arrived.
    """
    count, doubted = int(classes.max()) + 1, trust < 1
    ridge = (SHRINKAGE * gram.trace() / AXES + 1e-6) * np.eye(len(gram))
    trusted = gram - gram_of(points[doubted] * np.sqrt(1 - trust[doubted, None]))
    for _ in range(ROUNDS):
        members = sparse.csr_array((trust, (classes, np.arange(len(trust)))), (count, len(trust)))
        sizes = members.sum(1).astype(float)
        means = members @ points / sizes[:, None]
        within = (trusted - (means.T * sizes) @ means + ridge) / sizes.sum()
        weight = np.linalg.solve(within, means.T).T
        bias = np.log(sizes) - (weight * means).sum(1) / 2
        scores = points @ weight.T.astype(np.float32) + bias.astype(np.float32)
        classes = np.append(scores[:-known].argmax(1), classes[-known:])
    excess = (scores - scores.mean(1, keepdims=True))[doubted] * (1 - trust[doubted, None])
    centre, shift = points.mean(0, dtype=float), excess.sum(0) / len(points)
    scatter = gram - len(points) * np.outer(centre, centre) + ridge
    change = np.linalg.solve(scatter, (points[doubted] - centre).T @ excess).T
    return weight - change, bias - shift + change @ centre
