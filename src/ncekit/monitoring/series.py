"""The monitor of series: what normal data is like, and the scoring of new samples against it.

It stays in the cache of the machine that calibrated the monitor, and is no part of the model.
"""

import math
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
import torch
from msgspec import Meta

from ncekit.data import fingerprints
from ncekit.data.recordings import Ints, Mask, Numbers
from ncekit.data.series.modality import Series
from ncekit.encoders import store
from ncekit.errors import InputError
from ncekit.monitoring.evidence import (
    CombinedScores,
    Combiner,
    ScoreDistribution,
    SignDistributions,
    SignWeights,
)
from ncekit.monitoring.monitor import Forecaster, Monitor
from ncekit.monitoring.sensors import InactivityCounter
from ncekit.monitoring.signs import (
    LAGS,
    MAX_COMPONENTS,
    NETWORK_SIGNS,
    PARTS,
    MeasureRun,
    NetworkMeasures,
    NormalProfile,
    RunningMeans,
    Sign,
    SignRun,
    chunks,
    network_signs,
    signs_for,
)
from ncekit.training.task import Tensors, prefixed, under

STRETCHES, MAX_NUMBERS, MAX_SAMPLES = 5, 1 << 18, 40_000
"""The size of an excerpt."""
MOST = 1e6
"""Deviations from the usual level, beyond which nothing is more wrong."""


@dataclass(frozen=True)
class MonitorSpec:
    """What a model folder says of a monitor of series, beside its tensors."""

    samples: Annotated[int, Meta(ge=1)]
    """Of the normal data that it was calibrated on."""
    components: Annotated[int, Meta(ge=0, le=MAX_COMPONENTS)]
    """Of the context's density, or 0 if the network has no part."""
    header: list[str]
    """The normal log's columns, by which rows that come without a header are read."""


@dataclass(frozen=True)
class ChannelStats:
    """Each channel's normal values, in the data's units."""

    scaling: Numbers
    """(2, channels): the mean and the deviation. The mean is NaN for one that had no values."""
    ranges: Numbers
    """(2, channels): the bounds of 99% of the values."""
    longest: Numbers
    """(2, channels): as `Inactivity.longest` gives them. A constant channel's first is infinite."""

    def standardise(self, values: Numbers) -> Numbers:
        return np.asarray(((values - self.scaling[0]) / self.scaling[1]).clip(-MOST, MOST))


@dataclass(frozen=True)
class Excerpt:
    """Some of the normal data, for the baselines to learn from.

    It stays in the cache of the machine that calibrated the monitor, and is no part of the model.
    """

    samples: Numbers
    """(samples, channels), standardised."""
    ages: Ints
    """How many samples before each belong with it."""

    @classmethod
    def of(cls, samples: Numbers, ages: Ints) -> Self:
        """Take all the samples, or some stretches from all over them."""
        if len(samples) > (size := min(MAX_SAMPLES, MAX_NUMBERS // samples.shape[1])):
            length = size // STRETCHES
            steps = np.tile(np.arange(length), STRETCHES)
            firsts = np.linspace(0, len(samples) - length, STRETCHES).astype(int)
            kept = firsts.repeat(length) + steps
            samples, ages = samples[kept], np.minimum(ages[kept], steps)
        return cls(samples.astype(np.float32).astype(float), ages)

    def keep(self, key: str) -> None:
        store.keep(key, np.column_stack([self.samples, self.ages]))

    @classmethod
    def find(cls, key: str) -> Self | None:
        found = store.find(key)
        return None if found is None else cls(found[:, :-1].astype(float), found[:, -1].astype(int))


@dataclass(frozen=True)
class SeriesMonitor(Monitor):
    """Watches each channel for several signs of a fault, and so can give an alarm's reason."""

    forecaster: Forecaster
    spec: MonitorSpec
    channels: ChannelStats
    profile: NormalProfile
    measures: NetworkMeasures | None
    """None if the network has no part."""
    sign_weights: SignWeights
    normal_scores: ScoreDistribution
    excerpt: Excerpt | None
    """None once it is loaded, unless it comes from a folder of format 1, which held it."""

    @property
    def series(self) -> Series:
        series = self.forecaster.modality
        assert isinstance(series, Series)
        return series

    @property
    def key(self) -> str:
        """What its excerpt is kept under."""
        return f"sample {fingerprints.of_data([self.channels, self.profile])}"

    @cached_property
    def signs(self) -> list[Sign]:
        return signs_for(self.spec.samples, len(self.profile.means))

    @property
    def days(self) -> float:
        """The length of the normal data."""
        return self.days_of(self.spec.samples)

    def days_of(self, samples: int) -> float:
        return samples / self.series.rate / 86_400

    def weights(self) -> Tensors:
        parts = {
            "channels": self.channels,
            "usual": self.profile,
            "tail": self.normal_scores,
            "own": self.sign_weights.channels,
            "joint": self.sign_weights.network,
        }
        arrays = {f"{name}.{x}": y for name, part in parts.items() for x, y in vars(part).items()}
        arrays["measures"] = self.sign_weights.measures
        tensors = {name: torch.from_numpy(np.array(x, order="C")) for name, x in arrays.items()}
        if self.measures:
            tensors |= prefixed("contrast", self.measures.state_dict())
        return prefixed("monitor", tensors)

    @classmethod
    def restore(cls, forecaster: Forecaster, spec: MonitorSpec, weights: Tensors) -> Self:
        """Build it from a model's weights. Raise a `RuntimeError` if they don't fit."""
        tensors, count = under("monitor", weights), forecaster.modality.frontend.shape[0]
        signs, pair = signs_for(spec.samples, count), (2, count)

        def part(prefix: str, **shapes: tuple[int, ...]) -> dict[str, Any]:
            return {x: _array(tensors, f"{prefix}.{x}", shape) for x, shape in shapes.items()}

        def distributions(prefix: str, *shape: int) -> SignDistributions:
            shapes = {field.name: shape for field in fields(SignDistributions)}
            return SignDistributions(**part(prefix, **shapes))

        channels = ChannelStats(**part("channels", scaling=pair, ranges=pair, longest=pair))
        profile = NormalProfile(
            **part("usual", means=(count,), covariance=(count, count), errors=pair, bounds=pair),
            **part("usual", predictors=(count, LAGS + 1)),
            **part("usual", shapes=(sum(x.kind == "shape" for x in signs), count, -1, PARTS)),
        )
        sign_weights = SignWeights(
            distributions("own", len(signs), count),
            distributions("joint", len(NETWORK_SIGNS), 1),
            _array(tensors, "measures", (2, 2)),
        )
        scores = ScoreDistribution(**part("tail", quantiles=(2, -1), crossings=(-1,)))
        measures, excerpt = None, None
        if spec.components:
            widths = forecaster.context_width, forecaster.latent_width
            with torch.random.fork_rng([]):
                measures = NetworkMeasures(*widths, spec.components)
            measures.requires_grad_(False).load_state_dict(under("contrast", tensors))
        if under("sample", tensors):
            samples, ages = part("sample", ticks=(-1, count), ages=(-1,)).values()
            excerpt = Excerpt(samples.astype(float), ages)
        return cls(forecaster, spec, channels, profile, measures, sign_weights, scores, excerpt)


class MonitorRun:
    """Scores one unbroken run of samples, in pieces of any size. `inactivity` outlasts a gap."""

    def __init__(self, monitor: SeriesMonitor, inactivity: InactivityCounter) -> None:
        self._monitor, self._inactivity = monitor, inactivity
        self._signs, self._means = SignRun(monitor.profile, monitor.signs), RunningMeans()
        self._measures = monitor.measures and MeasureRun(monitor.measures, monitor.forecaster)
        self._combiner = Combiner(monitor.sign_weights, monitor.signs)

    def push(self, samples: Numbers) -> tuple[CombinedScores, Mask, Mask]:
        """Also tell where a sensor is stuck, and where it is dead, each as (samples, channels)."""
        channels, inactivity = self._monitor.channels, self._inactivity.push(samples)
        is_stuck, is_dead, is_masked = inactivity.faults(channels.longest)
        standard = np.where(is_masked, np.nan, channels.standardise(inactivity.filled))
        measures = np.full((len(samples), 2), math.nan)
        if self._measures:
            is_known = ~np.isnan(channels.scaling[0])
            filled = np.where(is_known, inactivity.filled, np.nan)
            measures = self._measures.push(filled, (is_masked & is_known).any(1))
        centres, scales = self._monitor.sign_weights.measures
        of_network = network_signs((measures - centres) / scales, self._means)
        pieces = [
            self._combiner.push(self._signs.push(standard[piece]), of_network[piece])
            for piece in chunks(slice(0, len(samples)), samples.shape[1])
        ]
        return CombinedScores(*map(np.concatenate, zip(*pieces, strict=True))), is_stuck, is_dead


def raising_alarms(monitor: Monitor, subject: str) -> SeriesMonitor:
    """Return the monitor if it can raise alarms. `subject` is what needs them, as "watch is"."""
    if isinstance(monitor, SeriesMonitor):
        return monitor
    if not isinstance(modality := monitor.forecaster.modality, Series):
        raise InputError(f"{subject} for series, and this is a model of {modality.NOUN}.")
    raise InputError(
        f"{subject} for a model with a monitor, and this one is older. Give it one, with no "
        "training: ncekit calibrate MODEL NORMAL_DATA -o NEW_MODEL"
    )


def _array(tensors: Tensors, name: str, shape: tuple[int, ...]) -> Any:
    """Return a stored tensor if it has this shape, in which −1 is any size but 0."""
    found = tensors.get(name, torch.zeros(0))
    fits = all(a == b or (b < 0 < a) for a, b in zip(found.shape, shape, strict=False))
    if found.ndim != len(shape) or not fits:
        raise RuntimeError(f"the monitor's {name.rpartition('.')[2]} don't fit its channels")
    return found.numpy()
