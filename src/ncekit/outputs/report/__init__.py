"""Rendering a model's metrics as one offline HTML page. Nothing is computed here."""

from functools import cache
from typing import TYPE_CHECKING, Any

from ncekit.outputs.metrics import Metrics, duration

if TYPE_CHECKING:
    from jinja2 import Environment


def render(metrics: Metrics) -> str:
    """Return the HTML report of a model's metrics."""
    return render_page(metrics.PAGE, metrics=metrics)


def render_page(name: str, **content: Any) -> str:
    """Fill the template `name` in `pages/`."""
    return _pages().get_template(name).render(duration=duration, **content)


@cache
def _pages() -> "Environment":
    """Return the templates, each of which is then compiled only once."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    return Environment(
        loader=PackageLoader("ncekit.outputs.report", "pages"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
