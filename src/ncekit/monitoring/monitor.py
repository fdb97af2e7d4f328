"""What a model knows about normal data, and the scoring of a run of ticks against it."""

import math
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from msgspec import Meta

from ncekit.cpc.network import Reach, SequenceObjective
from ncekit.data import fingerprints
from ncekit.data.recordings import Floats, Ints, Mask, Numbers
from ncekit.data.series.modality import Series
from ncekit.monitoring import contrast as contrasts
from ncekit.monitoring.contrast import Contrast, ContrastRun, NetworkRun
from ncekit.monitoring.holds import HoldCounter
from ncekit.monitoring.sample import Sample
from ncekit.monitoring.signs import LAGS, PARTS, RunningMeans, Sign, SignRun, Usual, signs_for
from ncekit.monitoring.tail import PeakHold, Tail
from ncekit.monitoring.weighing import Spreads
from ncekit.training.task import Tensors, prefixed, under

MOST = 1e6
"""Deviations from the usual level, beyond which nothing is more wrong."""


@dataclass(frozen=True)
class MonitorSpec:
    ticks: Annotated[int, Meta(ge=1)]
    """Of the normal data that it was calibrated on."""
    components: Annotated[int, Meta(ge=0, le=contrasts.MAX_COMPONENTS)]
    """Of the context's density, or 0 if the network has no part."""
    header: list[str]
    """The normal log's columns, by which rows that come without a header are read."""


class Network(NamedTuple):
    series: Series
    objective: SequenceObjective
    reach: Reach


@dataclass(frozen=True)
class Channels:
    """In the data's own units."""

    scaling: Numbers
    """(2, channels): the mean and the deviation. The mean is NaN for one that had no values."""
    ranges: Numbers
    """(2, channels): the bounds of 99% of the values."""
    longest: Numbers
    """(2, channels): as `Holds.longest` gives them. A constant channel's hold is infinite."""

    def standardise(self, values: Numbers) -> Numbers:
        return np.asarray(((values - self.scaling[0]) / self.scaling[1]).clip(-MOST, MOST))


@dataclass(frozen=True)
class Weights:
    """How the signs are weighed: the channels' own, and the network's."""

    channels: Spreads
    network: Spreads
    measures: Numbers
    """(2, 2): the centres and the scales of the network's two measures."""


@dataclass(frozen=True)
class Monitor:
    spec: MonitorSpec
    network: Network
    channels: Channels
    usual: Usual
    contrast: Contrast | None
    weighing: Weights
    tail: Tail
    sample: Sample | None
    """None once it is loaded, unless it comes from a folder of format 1, which held it."""

    @property
    def key(self) -> str:
        """What its sample is kept under."""
        return f"sample {fingerprints.of_data([self.channels, self.usual])}"

    @cached_property
    def signs(self) -> list[Sign]:
        return signs_for(self.spec.ticks, len(self.usual.means))

    @property
    def days(self) -> float:
        """The length of the normal data."""
        return self.days_of(self.spec.ticks)

    def days_of(self, ticks: int) -> float:
        return ticks / self.network.series.rate / 86_400

    def weights(self) -> Tensors:
        parts = {name: getattr(self, name) for name in ("channels", "usual", "tail")}
        parts |= {"own": self.weighing.channels, "joint": self.weighing.network}
        arrays = {f"{name}.{x}": y for name, part in parts.items() for x, y in vars(part).items()}
        arrays["measures"] = self.weighing.measures
        tensors = {name: torch.from_numpy(np.array(x, order="C")) for name, x in arrays.items()}
        return tensors | (prefixed("contrast", self.contrast.state_dict()) if self.contrast else {})

    @classmethod
    def restore(cls, spec: MonitorSpec, network: Network, tensors: Tensors) -> "Monitor":
        """Raises a `RuntimeError` if the tensors don't fit."""
        count, loss = len(network.series.centres), network.objective.loss
        signs = signs_for(spec.ticks, count)

        def part(name: str, **shapes: tuple[int, ...]) -> dict[str, Any]:
            found = {x: tensors.get(f"{name}.{x}".lstrip("."), torch.zeros(0)) for x in shapes}
            for field, shape in shapes.items():
                sizes = found[field].shape
                fits = all(a == b or (b < 0 < a) for a, b in zip(sizes, shape, strict=False))
                if len(sizes) != len(shape) or not fits:
                    raise RuntimeError(f"the monitor's {field} don't fit its channels")
            return {field: x.numpy() for field, x in found.items()}

        def spreads(name: str, *shape: int) -> Spreads:
            return Spreads(**part(name, **{field.name: shape for field in fields(Spreads)}))

        pair, lengths = (2, count), sum(sign.kind == "shape" for sign in signs)
        channels = Channels(**part("channels", scaling=pair, ranges=pair, longest=pair))
        sizes = {"covariance": (count, count), "predictors": (count, LAGS + 1), "errors": pair}
        sizes |= {"bounds": pair}
        usual = Usual(**part("usual", means=(count,), shapes=(lengths, count, -1, PARTS), **sizes))
        own, joint = spreads("own", len(signs), count), spreads("joint", len(contrasts.SIGNS), 1)
        weighing = Weights(own, joint, part("", measures=(2, 2))["measures"])
        tail = Tail(**part("tail", quantiles=(2, -1), crossings=(-1,)))
        sample, contrast = None, None
        if under("sample", tensors):
            held = part("sample", ticks=(-1, count), ages=(-1,))
            sample = Sample(held["ticks"].astype(float), held["ages"])
        if spec.components:
            with torch.random.fork_rng([]):
                contrast = Contrast(loss.context_width, loss.latent_width, spec.components)
            contrast.requires_grad_(False).load_state_dict(under("contrast", tensors))
        return cls(spec, network, channels, usual, contrast, weighing, tail, sample)


class Evidence(NamedTuple):
    """For each tick."""

    scores: Numbers
    channels: Numbers
    """(ticks, channels): each one's part in the score."""
    signs: Ints
    """The number of the sign that counts most in the leading channel, or −1 for the network's."""


class Combiner:
    """Sums up the signs of one run. A fault in one channel isn't lost among many quiet ones."""

    def __init__(self, weighing: Weights, signs: list[Sign]) -> None:
        self._weighing, self._signs, self._hold = weighing, signs, PeakHold()

    def push(self, own: Floats, joint: Floats) -> Evidence:
        """Both are (ticks, signs, channels), where the network has one channel."""
        each = self._weighing.channels.evidence(own, self._signs)
        network = self._weighing.network.evidence(joint, contrasts.SIGNS).sum(1)
        held = np.exp(self._hold.push(np.log(np.column_stack([each.sum(1), network]) + 1e-3)))
        channels, ticks = held[:, :-1], np.arange(len(held))
        leading = each[ticks, :, channels.argmax(1)]
        signs = np.where(network[:, 0] > leading.sum(1), -1, leading.argmax(1))
        return Evidence(np.log(np.linalg.norm(channels, axis=1) + held[:, -1]), channels, signs)


class MonitorRun:
    """Scores one unbroken run of ticks, in pieces of any size. `holds` go on over gaps."""

    def __init__(self, monitor: Monitor, holds: HoldCounter) -> None:
        self._monitor, series = monitor, monitor.network.series
        self._holds, self._signs = holds, SignRun(monitor.usual, monitor.signs)
        self._combiner, self._means = Combiner(monitor.weighing, monitor.signs), RunningMeans()
        self._contrast = monitor.contrast and ContrastRun(
            monitor.contrast, NetworkRun(*monitor.network), series.hop
        )

    def push(self, ticks: Numbers) -> tuple[Evidence, Mask, Mask]:
        """Also tell where a sensor is stuck, and where it is dead, each as (ticks, channels)."""
        channels, holds = self._monitor.channels, self._holds.push(ticks)
        is_stuck, is_dead, is_masked = holds.faults(channels.longest)
        own = self._signs.push(np.where(is_masked, np.nan, channels.standardise(holds.held)))
        measures = np.full((len(ticks), 2), math.nan)
        if self._contrast:
            is_known = ~np.isnan(channels.scaling[0])
            held = np.where(is_known, holds.held, np.nan)
            measures = self._contrast.push(held, (is_masked & is_known).any(1))
        centres, scales = self._monitor.weighing.measures
        joint = contrasts.averaged((measures - centres) / scales, self._means)
        return self._combiner.push(own, joint), is_stuck, is_dead
