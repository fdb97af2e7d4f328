"""Signs of a fault: numbers that stay near 0 while a series behaves as usual."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import lfilter
from torch import Tensor, nn

from ncekit.data.recordings import Floats, Ints, Mask, Numbers
from ncekit.evaluation.blending import GROUP, blend
from ncekit.monitoring.monitor import Forecaster, PredictionRun, prediction_error
from ncekit.nce.density.energy import Ratio, RatioObjective
from ncekit.nce.noise.mixture import Mixture, fit_components
from ncekit.nn.cpc_loss import steady_width
from ncekit.training.optimiser import AdamW

SPANS = {
    "level": (1, 4, 16, 64, 256),
    "relation": (1, 4, 16, 64),
    "step": (1, 4, 16, 64),
    "noise": (16, 64),
    "shape": (32, 128, 512),
}
"""For each kind of sign: the samples over which it is averaged, or that a shape lasts."""
MIN_SPANS = 6
"""A sign is used only if the normal data is so many times as long."""
LAGS, PARTS, NEIGHBOURS = 8, 16, 4
MAX_SHAPES, MIN_SHAPES, ALL_SHAPES = 2048, 128, 1 << 13
SHRINKAGE, QUIET = 0.01, 0.1
CHUNK_NUMBERS, CHUNK_DISTANCES = 1 << 15, 1 << 17
FADED = 40
"""The spans after which the start of a running mean is lost in rounding."""
# For the signs that the network gives.
BANK, AXES, WIDTH, FLOOR = 256, 8, 32, 0.03
FRAMES_A_COMPONENT, MAX_COMPONENTS, MEASURED_FRAMES = 300, 16, 6000
STEPS, BATCH = 150, 128
NETWORK_FRAMES, NETWORK_NUMBERS = 8192, 1 << 19
SETTLING = 8
"""The frames that a context needs after a start, beyond those that its prediction looks ahead."""


class Sign(NamedTuple):
    kind: str
    span: int


NETWORK_SIGNS = [Sign(kind, span) for kind in ("prediction", "context") for span in (16, 64)]
"""These are about all the channels at once, and the others about each channel."""


def signs_for(samples: int, channels: int) -> list[Sign]:
    """List the signs that so much normal data can support."""
    kinds = [kind for kind in SPANS if kind != "relation" or channels > 1]
    return [Sign(x, n) for x in kinds for n in SPANS[x] if n == 1 or MIN_SPANS * n <= samples]


def chunks(rows: slice, channels: int, numbers: int = CHUNK_NUMBERS) -> Iterator[slice]:
    """Cut some rows into pieces of so many numbers. By default their signs fit in the cache."""
    size = max(64, numbers // channels)
    return (slice(x, min(x + size, rows.stop)) for x in range(rows.start, rows.stop, size))


def network_chunks(rows: slice, forecaster: Forecaster) -> Iterator[slice]:
    """Cut some rows into pieces that are long enough for the network to run in parallel lanes."""
    front = forecaster.modality.frontend
    numbers = min(NETWORK_FRAMES * front.hop * front.shape[0], NETWORK_NUMBERS)
    return chunks(rows, front.shape[0], numbers)


class ShapeIndex:
    """The usual shapes of one length, (channels, shapes, PARTS), with each repeat compared once."""

    def __init__(self, shapes: Floats) -> None:
        firsts = np.flatnonzero(np.append(True, np.diff(shapes, axis=1).any((0, 2))))
        self._counts = np.diff(firsts, append=shapes.shape[1])
        self._neighbours = min(NEIGHBOURS, shapes.shape[1])
        keys = shapes[:, firsts].astype(float).mT
        # With a 1 after a shape, one product gives its squared distances, less its own square.
        self._keys = np.concatenate([-2 * keys, np.square(keys).sum(1, keepdims=True)], 1).copy()

    def distances(self, shapes: Numbers) -> Numbers:
        """Return each shape's mean distance from its nearest, as (channels, shapes)."""
        queries = np.concatenate([shapes, np.ones((*shapes.shape[:2], 1))], 2)
        squares = np.einsum("csp,csp->cs", shapes, shapes)
        size = max(16, CHUNK_DISTANCES // self._keys[:, 0].size)
        pieces = (slice(x, x + size) for x in range(0, shapes.shape[1], size))
        return np.hstack([self._nearest(queries[:, x] @ self._keys, squares[:, x]) for x in pieces])

    def _nearest(self, table: Numbers, squares: Numbers) -> Numbers:
        table, rows = table.reshape(squares.size, -1), np.arange(squares.size)
        total, wanted = np.zeros(len(rows)), np.full(len(rows), self._neighbours)
        while wanted.any():
            nearest = table.argmin(1)
            taken = np.minimum(wanted, self._counts[nearest])
            total += taken * np.sqrt(np.maximum(table[rows, nearest] + squares.ravel(), 0))
            table[rows, nearest], wanted = np.inf, wanted - taken
        return total.reshape(squares.shape) / self._neighbours


@dataclass(frozen=True)
class NormalProfile:
    """What the standardised channels are like in normal data."""

    means: Numbers
    covariance: Numbers
    predictors: Numbers
    """(channels, LAGS + 1): from a channel's past, and 1, to its next value."""
    errors: Numbers
    """(2, channels): the deviation of that prediction's error, and its mean log square."""
    shapes: Floats
    """(lengths, channels, shapes, PARTS): averages of like stretches, less their means."""
    bounds: Numbers
    """(2, channels): the lowest and the highest value, a deviation further out."""

    @classmethod
    def fit(cls, samples: Numbers, ages: Ints, signs: list[Sign]) -> Self:
        """`samples` has no NaN. `ages` counts the samples before each that belong with it."""
        channels, rng = samples.shape[1], np.random.default_rng(0)
        covariance = np.cov(samples.T, bias=True).reshape(channels, channels)
        rows = rng.permutation(np.flatnonzero(ages >= LAGS))[:20_000]
        predictors, errors = np.zeros((channels, LAGS + 1)), np.ones((2, channels))
        for channel, values in enumerate(samples.T if len(rows) else ()):
            past = np.column_stack([values[rows[:, None] - np.arange(LAGS, 0, -1)], 0 * rows + 1])
            ridge = 1e-5 * len(rows) * np.eye(LAGS + 1)
            predictors[channel] = np.linalg.solve(past.T @ past + ridge, past.T @ values[rows])
            error = values[rows] - past @ predictors[channel]
            spread = error.std() + 1e-4
            errors[:, channel] = spread, np.log(np.square(error / spread) + QUIET).mean()
        lengths = [span for kind, span in signs if kind == "shape"]
        count = int(np.clip(ALL_SHAPES // channels, MIN_SHAPES, MAX_SHAPES))
        shapes = np.zeros((len(lengths), channels, min(count, len(samples)), PARTS), np.float32)
        for bank, length in zip(shapes, lengths, strict=True):
            if len(ends := rng.permutation(np.flatnonzero(ages >= length - 1))[:count]):
                bank[:] = _normal_shapes(samples, ends, length, bank.shape[1])
        bounds = np.stack([samples.min(0) - 1, samples.max(0) + 1])
        return cls(samples.mean(0), covariance, predictors, errors, shapes, bounds)


class RunningMeans:
    """Means that fade over a span of samples. They begin at 0, and take NaN for 0 but pass it on.

    They are halved at first, since a start in the middle of a cycle can double their swing.
    """

    def __init__(self) -> None:
        self._states: dict[Sign, Any] = {}
        self._ages = Counter[Sign]()

    def push(self, sign: Sign, values: Numbers) -> Numbers:
        if sign.span == 1:
            return values
        kept, missing = 1 - 1 / sign.span, np.isnan(values)
        state = self._states.get(sign, np.zeros((1, values.shape[1])))
        known = np.where(missing, 0, values)
        means, self._states[sign] = lfilter([1 - kept], [1, -kept], known, axis=0, zi=state)
        if (age := self._ages[sign]) < FADED * sign.span:
            means /= 1 + kept ** (age + np.arange(1, len(values) + 1)[:, None])
        self._ages[sign] += len(values)
        means[missing] = np.nan
        return np.asarray(means)


class SignRun:
    """The signs of one unbroken run. Each is NaN until it has enough past, and where masked."""

    def __init__(self, profile: NormalProfile, signs: list[Sign]) -> None:
        self._profile, self._signs, self._means = profile, signs, RunningMeans()
        channels, self._lengths = len(profile.means), [n for kind, n in signs if kind == "shape"]
        self._past, self._age = np.full((max([LAGS, *self._lengths]), channels), np.nan), 0
        self._indexes = dict(zip(self._lengths, map(ShapeIndex, profile.shapes), strict=True))
        self._distances = {length: np.full((1, channels), np.nan) for length in self._lengths}

    def push(self, samples: Numbers) -> Floats:
        """Map standardised (samples, channels) to (samples, signs, channels)."""
        # NumPy is slow along a short axis, so each channel's samples lie together from here on.
        profile, seen = self._profile, np.asfortranarray(np.concatenate([self._past, samples]))
        samples = seen[len(self._past) :]
        past = sliding_window_view(seen[len(self._past) - LAGS : -1], LAGS, 0)
        weights, constants = profile.predictors[:, :-1], profile.predictors[:, -1]
        expected = np.einsum("tcl,cl->tc", past, weights, order="F") + constants
        levels, steps = samples - profile.means, (samples - expected) / profile.errors[0]
        noise = np.log(np.square(steps) + QUIET) - profile.errors[1]
        bases = {"level": levels, "relation": self._unexplained(levels), "step": steps}
        # A wild value shows in the other signs, and would prolong its alarm by a shape's length.
        tame = np.where((seen < profile.bounds[0]) | (seen > profile.bounds[1]), np.nan, seen)
        signs = [
            self._novelty(tame, len(samples), sign.span)
            if sign.kind == "shape"
            else self._means.push(sign, bases.get(sign.kind, noise))
            for sign in self._signs
        ]
        self._past, self._age = seen[-len(self._past) :], self._age + len(samples)
        return _stacked(signs)

    def _unexplained(self, levels: Numbers) -> Numbers:
        """Measure each level against what the other channels that are present would predict."""
        found, present = np.full_like(levels, np.nan), ~np.isnan(levels)
        patterns, which = present[:1], np.zeros(len(levels), int)
        if (present != patterns).any():
            patterns, which = np.unique(present, axis=0, return_inverse=True)
        for number, pattern in enumerate(patterns):
            covariance = self._profile.covariance[np.ix_(pattern, pattern)]
            precision = np.linalg.inv(covariance + SHRINKAGE * np.eye(len(covariance)))
            cells = np.ix_(which.ravel() == number, pattern)
            found[cells] = levels[cells] @ precision / np.sqrt(precision.diagonal())
        return found

    def _novelty(self, seen: Numbers, count: int, length: int) -> Numbers:
        """Measure how far each channel's latest stretch is from its nearest usual shapes."""
        is_due = (self._age + 1 + np.arange(count)) % (length // PARTS) == 0
        distances = self._distances[length]
        if is_due.any():
            shapes = _shapes(seen, len(self._past) + np.flatnonzero(is_due), length)
            distances = np.concatenate([distances, self._indexes[length].distances(shapes).T])
        self._distances[length] = distances[-1:]
        return np.asarray(distances.T.take(is_due.cumsum(), 1).T)


class NetworkMeasures(nn.Module):
    """Measures how badly a frame was predicted, and how rare its context is.

    The context's density is learned by NCE in its leading axes, with a mixture as the noise.
    """

    latents: Tensor
    projection: Tensor
    centre: Tensor
    peak: Tensor

    def __init__(self, context_width: int, latent_width: int, components: int) -> None:
        super().__init__()
        axes = min(AXES, context_width)
        self.noise, self.ratio = Mixture(components, axes), Ratio(axes, WIDTH)
        self.register_buffer("latents", torch.zeros(BANK, latent_width))
        self.register_buffer("projection", torch.zeros(context_width, axes))
        self.register_buffer("centre", torch.zeros(context_width))
        self.register_buffer("peak", torch.zeros(()))

    @classmethod
    def fit(cls, contexts: Tensor, latents: Tensor, rng: np.random.Generator) -> "NetworkMeasures":
        """Learn from frames of normal data. It uses PyTorch's global generator."""
        centre = contexts.mean(0)
        # The running mean in the last channels takes a hundred frames to settle after a start.
        changing = contexts - centre
        changing[:, len(centre) - steady_width(len(centre)) :] = 0
        axes = torch.linalg.eigh(changing.T.cov().double())[1][:, -AXES:].float()
        projection = axes / (((contexts - centre) @ axes).std(0) + 1e-6)
        points = (contexts - centre) @ projection
        count = int(np.clip(len(points) // FRAMES_A_COMPONENT, 1, MAX_COMPONENTS))
        noise = fit_components(points.double(), count, FLOOR, 1e-2, rng).requires_grad_(False)
        measures = cls(contexts.shape[1], latents.shape[1], len(noise.means))
        measures.noise, measures.centre = noise, centre
        measures.projection = projection.contiguous()
        measures.latents = latents.new_tensor(blend(latents.numpy(force=True), BANK, gap=SETTLING))
        objective = RatioObjective(measures.ratio)
        optimiser = AdamW(list(objective.learner.parameters()), weight_decay=0.3)
        with torch.enable_grad():
            for drawn in noise.sample((STEPS, BATCH)).float():
                data = points[rng.integers(len(points), size=BATCH)]
                data = data + FLOOR**0.5 * torch.randn_like(data)
                optimiser.zero_grad()
                objective(data, drawn, torch.zeros(())).backward()
                optimiser.step(learning_rate=1e-2)
        measures.peak = measures._log_density(contexts).max()
        return measures

    def forward(self, predicted: Tensor, contexts: Tensor, latents: Tensor) -> Tensor:
        """Return (frames, 2). Rarity is scaled like a distance from the centre of a Gaussian."""
        rarity = (1 + 2 * (self.peak - self._log_density(contexts)).relu()).sqrt()
        return torch.stack([prediction_error(predicted, latents, self.latents), rarity], 1)

    @torch.no_grad()
    def _log_density(self, contexts: Tensor) -> Tensor:
        points = (contexts - self.centre) @ self.projection
        logs: Tensor = self.noise(points.double()).float() + self.ratio(points).mean(0)
        return logs


class NetworkRun:
    """Runs the network over an unbroken run of samples, and gives each frame once it is whole."""

    def __init__(self, forecaster: Forecaster) -> None:
        self._forecaster, self._front = forecaster, forecaster.modality.frontend
        self._run, self._predictions = forecaster.begin(), PredictionRun(forecaster)
        self._waiting: Numbers | None = None

    @torch.no_grad()
    def push(self, samples: Numbers) -> Sequence[Tensor] | None:
        """Return what was predicted for the new frames, their contexts and their latents."""
        front = self._front
        before = samples[:1].repeat(front.lead, 0) if self._waiting is None else self._waiting
        samples = np.concatenate([before, samples])
        count = (len(samples) - front.lead) // front.hop
        self._waiting = samples[count * front.hop :]
        if not count:
            return None
        rows = torch.from_numpy(self._run.push(front(torch.from_numpy(samples)), last=False))
        _, contexts, latents = self._forecaster.split(rows)
        predicted = self._predictions.push(contexts.to(self._forecaster.device))
        return predicted.cpu(), contexts, latents


class MeasureRun:
    """Gives each sample the measures of the last whole frame, or NaN while a channel is masked."""

    def __init__(self, measures: NetworkMeasures, forecaster: Forecaster) -> None:
        self._measures, self._network = measures, NetworkRun(forecaster)
        self._hop = forecaster.modality.frontend.hop
        self._settling = self._hop * (forecaster.ahead + SETTLING)
        self._last, self._age, self._masked_at = np.full((1, 2), np.nan), 0, 0

    def push(self, filled: Numbers, is_masked: Mask) -> Numbers:
        """`filled` are samples in which a missing value is the one before. Returns (samples, 2)."""
        ages, measures = self._age + 1 + np.arange(len(filled)), self._last
        if frames := self._network.push(filled):
            measures = np.concatenate([measures, self._measures(*frames).numpy()])
        masked_at = np.maximum.accumulate(np.where(is_masked, ages, self._masked_at))
        found = measures[ages // self._hop - self._age // self._hop]
        self._last, self._age, self._masked_at = measures[-1:], ages[-1], masked_at[-1]
        return np.where((ages - masked_at > self._settling)[:, None], found, np.nan)


def network_signs(measures: Numbers, means: RunningMeans) -> Floats:
    """Average standardised measures (samples, 2) into signs (samples, signs, 1)."""
    columns = {"prediction": measures[:, :1], "context": measures[:, 1:]}
    signs = [means.push(sign, columns[sign.kind]) for sign in NETWORK_SIGNS]
    return _stacked(signs)


def _stacked(signs: list[Numbers]) -> Floats:
    """Return (samples, signs, channels), with the samples last in memory."""
    return np.stack([x.T for x in signs], dtype=np.float32).transpose(2, 0, 1)


def _shapes(samples: Numbers, ends: Ints, length: int) -> Numbers:
    """Cut out (channels, ends, PARTS): the means of the parts of a stretch, less their own mean."""
    step, missing = length // PARTS, np.isnan(samples.T)
    totals = (x.cumsum(1) for x in (np.where(missing, 0, samples.T), missing))
    sums, gaps = (np.hstack([0 * x[:, :1], x]) for x in totals)
    means, firsts = (sums[:, step:] - sums[:, :-step]) / step, ends + 1 - length
    parts = means.take(firsts[:, None] + step * np.arange(PARTS), 1)
    centres = (sums[:, ends + 1] - sums[:, firsts]) / length
    parts -= np.where(gaps[:, ends + 1] > gaps[:, firsts], np.nan, centres)[..., None]
    return np.asarray(parts)


def _normal_shapes(samples: Numbers, ends: Ints, length: int, count: int) -> Floats:
    """Return (channels, count, PARTS). Each average stands once for each of its stretches."""
    means = -(-count // GROUP)
    shapes = _shapes(samples, ends, length).astype(np.float32)
    blended = np.stack([blend(x, means, times=ends, gap=length / 2) for x in shapes])
    return blended.repeat(GROUP, 1)[:, :count]
