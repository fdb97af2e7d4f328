"""The report's charts, as inline SVG."""

from collections import Counter
from collections.abc import Iterable
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator, PercentFormatter

from ncekit.cpc.verdict import Horizon
from ncekit.evaluation.detection import Detection
from ncekit.evaluation.maps import Map
from ncekit.evaluation.scores import CLASSIC, TRAINED, UNTRAINED, Evaluation
from ncekit.methods.agent.trained import Returns, TrainingCurve
from ncekit.methods.lm.verdict import LogZ
from ncekit.monitoring.pictures import SurprisePlot
from ncekit.nce.density.verdict import Histogram, Scatter
from ncekit.outputs.metrics import unit_for
from ncekit.outputs.report.svg import BLUE, GREY, LIGHT, ORANGE, chart, label
from ncekit.outputs.run import Run

COLOURS = {TRAINED: BLUE, UNTRAINED: GREY, CLASSIC: ORANGE}
PALETTE = [
    BLUE,
    ORANGE,
    "#2a9d62",
    "#cc3d4e",
    "#8659c9",
    "#8a5a3c",
    "#e07bc0",
    "#3d4450",
    "#b3b020",
    "#27b5c9",
]
MARKERS = "o^"


@chart
def accuracy(axes: Axes, horizon: Horizon) -> None:
    """Plot how often the true frame is picked at each step ahead, beside the baselines."""
    ahead = _horizon_axis(axes, horizon)
    axes.plot(ahead, horizon.accuracy, "o-", color=BLUE, label="this model")
    axes.plot(ahead, horizon.linear, "o-", color=ORANGE, label="linear predictor")
    axes.plot(ahead, horizon.chance, ".--", color=GREY, label="chance")
    axes.set(ylabel="true frame picked", ylim=(0, None))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.legend()


@chart
def information(axes: Axes, horizon: Horizon) -> None:
    """Plot the bound on information at each step ahead, beneath its cap."""
    cap = np.log(horizon.candidates)
    axes.plot(_horizon_axis(axes, horizon), horizon.nats, "o-", color=BLUE, label="lower bound")
    axes.axhline(cap, color=GREY, linestyle="--", label=f"cap: log N, N = {horizon.candidates}")
    axes.set(ylabel="nats", ylim=(0, 1.25 * cap + 0.01))
    axes.legend(loc="upper right", ncols=2)


@chart
def losses(axes: Axes, run: Run) -> None:
    """Plot the training and held-out losses, and mark the step whose weights were kept."""
    steps = [point.step for point in run.history]
    training, held_out = np.array([(p.training, p.held_out) for p in run.history], float).T
    axes.plot(steps, training, ".-", color=BLUE, label="training")
    axes.plot(steps, held_out, ".-", color=ORANGE, label="held out")
    axes.axvline(run.best_step, color=GREY, linestyle=":", label="weights kept")
    axes.set(xlabel="step", ylabel="loss, nats")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.legend()


@chart
def scatter(axes: Axes, points: Map) -> None:
    """Plot a map of embeddings, coloured by class or by a number."""
    x, y, colours = np.array(points.x), np.array(points.y), np.array(points.colours)
    axes.set_axis_off()
    axes.set_position((0.01, 0.02, 0.76, 0.96))
    if colours.dtype.kind != "U":
        dots = axes.scatter(x, y, c=colours, s=14, linewidths=0)
        axes.figure.colorbar(dots, cax=axes.inset_axes((1.05, 0.1, 0.04, 0.8)))
        return
    commonest = Counter(colours.tolist()).most_common(len(PALETTE) * len(MARKERS))
    names = sorted(dict(commonest), key=lambda name: name.zfill(12) if name.isdigit() else name)
    handles, rest = [], ~np.isin(colours, names)
    others = axes.scatter(x[rest], y[rest], s=10, color=LIGHT, linewidths=0)
    for number, name in enumerate(names):
        marker, colour = divmod(number, len(PALETTE))
        mine = colours == name
        style: dict[str, Any] = {"marker": MARKERS[marker], "alpha": 0.85, "linewidths": 0}
        handles.append(axes.scatter(x[mine], y[mine], 14, PALETTE[colour], **style))
    labels = [label(name, 14) for name in names]
    if rest.any():
        handles, labels = [*handles, others], [*labels, "others"]
    size = 8 if len(labels) <= 14 else 7
    axes.legend(
        handles,
        labels,
        loc="center left",
        bbox_to_anchor=(0.98, 0.5),
        fontsize=size,
        labelspacing=0.25,
        handletextpad=0.1,
    )


@chart
def curve(axes: Axes, probe: Evaluation) -> None:
    """Plot each kind of features' score against the number of labels."""
    assert probe.curve
    sizes, colours = probe.curve.labels, _colours(probe.scores)
    for name, values in probe.curve.values.items():
        axes.plot(sizes, values, "o-", color=colours[name], label=label(name, 24))
    axes.set_xscale("log")
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.xaxis.set_minor_locator(NullLocator())
    if probe.metric == "accuracy":
        axes.set(xlabel="labels for each class", ylabel="accuracy")
        axes.locator_params(axis="y", steps=[1, 2, 5, 10])
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    else:
        axes.set(xlabel="labels", ylabel="R²", ylim=(max(-1, axes.get_ylim()[0]), 1.02))
    axes.legend()


@chart
def tradeoff(axes: Axes, detection: Detection) -> None:
    """Plot recall against false alarms an hour, and mark the detector's threshold."""
    one, colours = 1 / detection.hours, _colours(detection.tradeoffs)
    rates = (x for points in detection.tradeoffs.values() for x in points.false_alarms_per_hour)
    most = max([10 * one, *rates])
    for name, points in reversed(detection.tradeoffs.items()):
        alarms, recall = [0, *points.false_alarms_per_hour, 2 * most], [0, *points.recall]
        axes.step(
            alarms, recall + recall[-1:], where="post", color=colours[name], label=label(name, 24)
        )
    chosen = detection.false_alarms_per_hour, detection.recall
    axes.plot(*chosen, "o", color="black", markersize=6, label="chosen threshold", clip_on=False)
    axes.set_xscale("symlog", linthresh=(least := 10 ** np.ceil(np.log10(one))))
    axes.set(xlabel="false alarms an hour", ylabel="marks found")
    axes.set_xticks([0, *least * 10 ** np.arange(np.log10(2 * most / least))])
    axes.set(xlim=(-least / 20, 2 * most), ylim=(0, 1.03))
    axes.xaxis.set_major_formatter("{x:,.9g}")
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.legend(loc="lower right")


@chart
def log_z(axes: Axes, found: LogZ) -> None:
    """Plot the histogram of a language model's log Z over held-out tokens."""
    axes.stairs(np.divide(found.counts, sum(found.counts)), found.edges, fill=True, color=BLUE)
    axes.axvline(0, color=GREY, linestyle="--", label="normalised")
    axes.axvline(found.mean, color=ORANGE, label=f"mean: {found.mean:.2f}")
    axes.set(xlabel="log Z", ylabel="tokens")
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.legend()


@chart
def returns(axes: Axes, curve: TrainingCurve, trials: Returns) -> None:
    """Plot an agent's mean return during training, beside the untrained agent's."""
    _plot_training(axes, curve, curve.returns, "in training")
    axes.axhline(trials.untrained.value, color=GREY, linestyle="--", label="untrained")
    axes.set_ylabel("mean return")
    axes.legend()


@chart
def agent_accuracy(axes: Axes, curve: TrainingCurve) -> None:
    """Plot how often an agent's CPC loss picked the true future during training."""
    _plot_training(axes, curve, curve.accuracy, "this agent")
    axes.axhline(curve.chance or 0, color=GREY, linestyle="--", label="chance")
    axes.set(ylabel="true future picked", ylim=(0, None))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend()


@chart
def histogram(axes: Axes, bins: Histogram) -> None:
    """Plot one column's histogram in the data, the model's samples and the noise."""
    axes.figure.set_size_inches(2.4, 1.7)  # type: ignore[union-attr]
    axes.set_position((0.06, 0.27, 0.88, 0.7))
    axes.stairs(bins.data, bins.edges, fill=True, color=LIGHT)
    axes.stairs(bins.noise, bins.edges, color=ORANGE, linestyle="--", linewidth=0.8)
    axes.stairs(bins.model, bins.edges, color=BLUE, linewidth=1.2)
    axes.set(xlabel=label(bins.column, 26), yticks=[])
    axes.spines["left"].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(4))


@chart
def column_pair(axes: Axes, points: Scatter) -> None:
    """Plot two columns of the data against each other, with the model's samples."""
    for name, rows, colour in (("data", points.data, GREY), ("samples", points.model, BLUE)):
        x, y = np.array(rows).T
        axes.plot(x, y, "o", markersize=2.5, alpha=0.5, mew=0, color=colour, label=name)
    low, high = np.quantile(points.data + points.model, [0.003, 0.997], axis=0)
    if (high > low).all():
        across, up = np.stack([low - (high - low) / 15, high + (high - low) / 15], 1)
        axes.set(xlim=across, ylim=up)
    axes.set(xlabel=label(points.columns[0], 40), ylabel=label(points.columns[1], 30))
    axes.legend(markerscale=2.5)


@chart
def surprise(axes: Axes, picture: SurprisePlot, width: float) -> None:
    """Plot a signal with its surprise beneath it, and shade the surprising stretches."""
    figure, count, times = axes.get_figure(root=True), len(picture.channels), picture.times
    assert figure is not None
    figure.clear()
    figure.set(size_inches=(width, 1.5 + 0.9 * count), layout_engine="constrained")
    *rows, last = figure.subplots(count + 1, sharex=True)
    panels = zip(rows, picture.channels, picture.low.T, picture.high.T, strict=True)
    for row, name, low, high in panels:
        row.fill_between(times, low, high, color=BLUE, linewidth=0.7)
        row.set_title(label(name, 40), loc="left", fontsize=9, pad=2)
    for row, ends in zip(rows, () if picture.ranges is None else picture.ranges.T, strict=False):
        row.axhspan(*ends, color=PALETTE[2], alpha=0.15, linewidth=0, zorder=0)
    last.plot(times, picture.surprise, color=ORANGE, linewidth=1)
    last.axhline(picture.threshold, color=GREY, linestyle=":", linewidth=1)
    last.set(ylabel="surprise", ylim=(0, None))
    for rank, (start, end) in picture.marked:
        if end > times[0] and start < times[-1]:
            for row in (*rows, last):
                row.axvspan(start, end, color=ORANGE, alpha=0.25, linewidth=1, zorder=0)
            place = (max(start, times[0]), 1)
            last.annotate(rank, place, xycoords=("data", "axes fraction"), va="bottom")
    last.set_xlim(times[0], times[-1])
    if times.dtype.kind == "M":
        last.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=7))
        last.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    else:
        last.set_xlabel("seconds")
    figure.align_ylabels()


def _colours(names: Iterable[str]) -> dict[str, str]:
    """Give the baselines their usual colours, and other sources the rest of the palette."""
    others = cycle(PALETTE[2:])
    return {name: COLOURS.get(name) or next(others) for name in names}


def _plot_training(axes: Axes, curve: TrainingCurve, values: list[float | None], name: str) -> None:
    steps, heights = np.array(curve.environment_steps), np.array(values, float)
    known = np.isfinite(heights)
    axes.plot(steps[known], heights[known], ".-", color=BLUE, label=name)
    axes.set(xlabel="environment steps", xlim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _horizon_axis(axes: Axes, horizon: Horizon) -> list[float]:
    """Label the x axis in a unit that suits the horizon, and return the steps in that unit."""
    name, seconds = unit_for(horizon.seconds[-1])
    axes.set_xlabel(f"{name} ahead")
    return [x / seconds for x in horizon.seconds]
