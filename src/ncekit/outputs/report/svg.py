"""The style that all charts share, and their conversion to inline SVG."""

import io
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

P = ParamSpec("P")
BLUE, ORANGE, GREY, LIGHT = "#1f63b5", "#d9730d", "#7b8491", "#d3d8df"
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "ncekit",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "legend.frameon": False,
    "lines.markersize": 4,
}


def chart(draw: Callable[Concatenate[Axes, P], None]) -> Callable[P, Markup]:
    """Turn a function that draws on axes into one that returns the drawing as inline SVG."""

    @wraps(draw)
    def svg(*args: P.args, **kwargs: P.kwargs) -> Markup:
        with matplotlib.rc_context(STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # The browser draws the text, in its fonts.
            figure, buffer = Figure(figsize=(4.6, 3.0)), io.StringIO()
            figure.subplots_adjust(0.15, 0.15, 0.97, 0.97)
            draw(figure.subplots(), *args, **kwargs)
            blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            figure.savefig(buffer, format="svg", transparent=True, metadata=blank)
        text = buffer.getvalue()
        return Markup(text[text.index("<svg") :])

    return svg


def label(text: str, most: int) -> str:
    """Shorten a user's name for something to `most` characters, and drop control characters."""
    return "".join(filter(str.isprintable, text if len(text) <= most else text[: most - 1] + "…"))
