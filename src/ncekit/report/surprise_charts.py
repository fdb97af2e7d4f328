"""A signal with its surprise beneath it, and the surprising stretches drawn over both."""

from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from ncekit.evaluation.surprises import STANDS_OUT, Picture
from ncekit.report.svg import BLUE, GREY, ORANGE, chart, label


@chart
def signal(axes: Axes, picture: Picture, width: float) -> None:
    figure, count, times = axes.get_figure(root=True), len(picture.channels), picture.times
    assert figure is not None
    figure.clear()
    figure.set(size_inches=(width, 1.5 + 0.75 * count), layout_engine="constrained")
    *rows, last = figure.subplots(count + 1, sharex=True)
    for row, name, low, high in zip(
        rows, picture.channels, picture.low.T, picture.high.T, strict=True
    ):
        row.fill_between(times, low, high, color=BLUE, linewidth=0.7)
        row.set_ylabel(label(name, 12))
    last.plot(times, picture.surprise, color=ORANGE, linewidth=1)
    last.axhline(STANDS_OUT, color=GREY, linestyle=":", linewidth=1)
    last.set(ylabel="surprise", ylim=(0, None))
    for rank, (start, end) in picture.marked:
        if end > times[0] and start < times[-1]:
            for row in (*rows, last):
                row.axvspan(start, end, color=ORANGE, alpha=0.25, linewidth=1, zorder=0)
            place = (max(start, times[0]), 1)
            rows[0].annotate(rank, place, xycoords=("data", "axes fraction"), va="bottom")
    last.set_xlim(times[0], times[-1])
    if times.dtype.kind == "M":
        last.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=7))
        last.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    else:
        last.set_xlabel("seconds")
    figure.align_ylabels()
