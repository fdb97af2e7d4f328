"""Figures that stand alone, for a notebook or a file."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from ncekit.errors import InputError
from ncekit.nce.goodness import Agreement
from ncekit.outputs.files import PathLike
from ncekit.outputs.output import Output
from ncekit.outputs.report.svg import BLUE, GREY, LIGHT, ORANGE, STYLE, label

FORMATS, MAX_BARS = (".png", ".svg", ".pdf"), 40


def claim_picture(path: PathLike | None, overwrite: bool) -> Output | None:
    """Claim the file that a figure goes to, if there is one."""
    if path is not None and Path(path).suffix.lower() not in FORMATS:
        raise InputError(f"{path}: name a file that ends in {', '.join(FORMATS)}.")
    return None if path is None else Output.claim(path, overwrite)


@contextmanager
def _figure(width: float, height: float, output: Output | None) -> Iterator[Figure]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        yield (figure := Figure(figsize=(width, height), layout="constrained"))
        if output:
            with output.writing() as temporary:
                figure.savefig(temporary, format=output.path.suffix[1:].lower(), dpi=130)


def agreement(panels: Sequence[Agreement], title: str, output: Output | None) -> Figure:
    """Draw the data over the band in which a right model would put 95% of it."""
    columns, rows = min(3, len(panels)), -(-len(panels) // 3)
    with _figure(max(5, 3.3 * columns), 0.5 + 2.7 * rows, output) as figure:
        for number, panel in enumerate(panels, 1):
            axes, x = figure.add_subplot(rows, columns, number), panel.places
            low, high = (panel.expected + z * panel.errors for z in (-1.96, 1.96))
            is_out = (panel.seen < low - 0.5 * (panel.up == "rows")) | (
                panel.seen > high + 0.5 * (panel.up == "rows")
            )
            low = low.clip(0) if panel.up == "rows" or panel.up.startswith("variance") else low
            axes.fill_between(x, low, high, color=LIGHT, label="95% if the model is right")
            axes.plot(x, panel.expected, color=GREY, label="model")
            axes.plot(x[~is_out], panel.seen[~is_out], "o", color=BLUE, label="data")
            axes.plot(x[is_out], panel.seen[is_out], "D", color=ORANGE, label="data outside")
            axes.set(xlabel=label(panel.across, 40), ylabel=label(panel.up, 40))
            axes.locator_params(axis="x", integer=not (x % 1).any())
        handles = figure.axes[0].get_legend_handles_labels()
        figure.legend(*handles, loc="outside lower center", ncols=2 if columns == 1 else 4)
        figure.suptitle(title, fontsize=10)
    return figure


def ranking(
    bars: Sequence[tuple[str, float, tuple[float, float], bool]], title: str, output: Output | None
) -> Figure:
    """Draw a bar for each (name, nats, interval, whether it is beyond chance), from the top."""
    names, nats, intervals, found = map(np.array, zip(*bars[:MAX_BARS], strict=True))
    with _figure(6, 1.1 + 0.24 * len(names), output) as figure:
        axes, places = figure.subplots(), -np.arange(len(names))
        for chosen, colour, words in (
            (found, BLUE, "beyond chance"),
            (~found, LIGHT, "may be chance"),
        ):
            if chosen.any():
                axes.barh(places[chosen], nats[chosen], color=colour, label=words)
        axes.hlines(places, *intervals.T, color="black", linewidth=1)
        axes.set_yticks(places, [label(str(name), 30) for name in names])
        axes.set(xlabel="nats, with 95% intervals", title=label(title, 70), xlim=(0, None))
        axes.legend(loc="lower right")
    return figure
