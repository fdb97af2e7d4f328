"""Data against a density's samples."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ncekit.evaluation.density import Histogram, Scatter
from ncekit.report.svg import BLUE, GREY, LIGHT, ORANGE, chart, label


@chart
def histogram(axes: Axes, bins: Histogram) -> None:
    axes.figure.set_size_inches(2.4, 1.7)  # type: ignore[union-attr]
    axes.set_position((0.06, 0.27, 0.88, 0.7))
    axes.stairs(bins.data, bins.edges, fill=True, color=LIGHT)
    axes.stairs(bins.noise, bins.edges, color=ORANGE, linestyle="--", linewidth=0.8)
    axes.stairs(bins.model, bins.edges, color=BLUE, linewidth=1.2)
    axes.set(xlabel=label(bins.column, 26), yticks=[])
    axes.spines["left"].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(4))


@chart
def pair(axes: Axes, points: Scatter) -> None:
    for name, rows, colour in (("data", points.data, GREY), ("samples", points.model, BLUE)):
        axes.plot(
            *np.array(rows).T, "o", markersize=2.5, alpha=0.5, mew=0, color=colour, label=name
        )
    low, high = np.quantile(points.data + points.model, [0.003, 0.997], axis=0)
    if (high > low).all():
        across, up = np.stack([low - (high - low) / 15, high + (high - low) / 15], 1)
        axes.set(xlim=across, ylim=up)
    axes.set(xlabel=label(points.columns[0], 40), ylabel=label(points.columns[1], 30))
    axes.legend(markerscale=2.5)
