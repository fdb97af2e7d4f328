"""The report's charts, as inline SVG."""

from collections import Counter

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator, PercentFormatter

from ncekit.evaluation.language import LogZ
from ncekit.evaluation.maps import Map
from ncekit.evaluation.metrics import unit_for
from ncekit.evaluation.scores import CLASSIC, TRAINED, UNTRAINED, Detection, ProbeScores
from ncekit.evaluation.verdict import Horizon
from ncekit.report.svg import BLUE, GREY, LIGHT, ORANGE, chart, label
from ncekit.training.record import Run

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
    ahead = _ahead(axes, horizon)
    axes.plot(ahead, horizon.accuracy, "o-", color=BLUE, label="this model")
    axes.plot(ahead, horizon.linear, "o-", color=ORANGE, label="linear predictor")
    axes.plot(ahead, horizon.chance, ".--", color=GREY, label="chance")
    axes.set(ylabel="true frame picked", ylim=(0, None))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.legend()


@chart
def information(axes: Axes, horizon: Horizon) -> None:
    cap = np.log(horizon.candidates)
    axes.plot(_ahead(axes, horizon), horizon.nats, "o-", color=BLUE, label="lower bound")
    axes.axhline(cap, color=GREY, linestyle="--", label=f"cap: log N, N = {horizon.candidates}")
    axes.set(ylabel="nats", ylim=(0, 1.25 * cap + 0.01))
    axes.legend(loc="upper right", ncols=2)


@chart
def losses(axes: Axes, run: Run) -> None:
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
    x, y, colours = np.array(points.x), np.array(points.y), np.array(points.colours)
    axes.set_axis_off()
    axes.set_position((0.01, 0.02, 0.76, 0.96))
    if colours.dtype.kind != "U":
        dots = axes.scatter(x, y, c=colours, s=14, linewidths=0)
        axes.figure.colorbar(dots, cax=axes.inset_axes((1.05, 0.1, 0.04, 0.8)))
        return
    commonest = Counter(colours.tolist()).most_common(len(PALETTE) * len(MARKERS))
    names = sorted(
        (name for name, _ in commonest), key=lambda name: name.zfill(12) if name.isdigit() else name
    )
    handles, rest = [], ~np.isin(colours, names)
    others = axes.scatter(x[rest], y[rest], s=10, color=LIGHT, linewidths=0)
    for number, name in enumerate(names):
        marker, colour = divmod(number, len(PALETTE))
        mine = colours == name
        handles.append(
            axes.scatter(
                x[mine],
                y[mine],
                14,
                PALETTE[colour],
                marker=MARKERS[marker],
                alpha=0.85,
                linewidths=0,
            )
        )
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
def curve(axes: Axes, probe: ProbeScores) -> None:
    assert probe.curve
    sizes = probe.curve.labels
    for name, values in probe.curve.values.items():
        axes.plot(sizes, values, "o-", color=COLOURS[name], label=name)
    axes.set_xscale("log")
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.xaxis.set_minor_locator(NullLocator())
    if probe.metric == "accuracy":
        axes.set(xlabel="labels for each class", ylabel="accuracy")
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    else:
        axes.set(xlabel="labels", ylabel="R²", ylim=(max(-1, axes.get_ylim()[0]), 1.02))
    axes.legend()


@chart
def tradeoff(axes: Axes, detection: Detection) -> None:
    one = 1 / detection.hours
    most = max(
        10 * one, *(max(x.false_alarms_per_hour, default=0) for x in detection.tradeoffs.values())
    )
    for name, own in reversed(detection.tradeoffs.items()):
        alarms, recall = [0, *own.false_alarms_per_hour, 2 * most], [0, *own.recall]
        axes.step(alarms, recall + recall[-1:], where="post", color=COLOURS[name], label=name)
    chosen = detection.false_alarms_per_hour, detection.recall
    axes.plot(*chosen, "o", color=BLUE, markersize=7, label="chosen threshold", clip_on=False)
    axes.set_xscale("symlog", linthresh=(least := 10 ** np.ceil(np.log10(one))))
    axes.set(xlabel="false alarms an hour", ylabel="marks found")
    axes.set(xlim=(-least / 20, 2 * most), ylim=(0, 1.03))
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.legend(loc="lower right")


@chart
def log_z(axes: Axes, found: LogZ) -> None:
    axes.stairs(np.divide(found.counts, sum(found.counts)), found.edges, fill=True, color=BLUE)
    axes.axvline(0, color=GREY, linestyle="--", label="normalised")
    axes.axvline(found.mean, color=ORANGE, label=f"mean: {found.mean:.2f}")
    axes.set(xlabel="log Z", ylabel="tokens")
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.legend()


def _ahead(axes: Axes, horizon: Horizon) -> list[float]:
    name, seconds = unit_for(horizon.seconds[-1])
    axes.set_xlabel(f"{name} ahead")
    return [x / seconds for x in horizon.seconds]
