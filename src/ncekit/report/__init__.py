"""Rendering a model's metrics as one offline HTML page. Nothing is computed here."""

from typing import Any

from ncekit.evaluation.metrics import Metrics, duration


def render(metrics: Metrics) -> str:
    """Return the HTML report of a model's metrics."""
    return render_page(metrics.PAGE, metrics=metrics)


def render_page(name: str, **content: Any) -> str:
    """Fill the template `name` in `pages/`, which can call the functions of `charts`."""
    # Imported here, so that commands which write no report don't wait for matplotlib.
    from jinja2 import Environment, PackageLoader, StrictUndefined

    from ncekit.report import charts

    pages = Environment(
        loader=PackageLoader("ncekit.report", "pages"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return pages.get_template(name).render(duration=duration, charts=charts, **content)
