"""Results in, one offline HTML page out. Nothing is computed here."""

from typing import Any

from ncekit.evaluation.metrics import Metrics, duration


def render(metrics: Metrics) -> str:
    return render_page(metrics.PAGE, metrics=metrics)


def render_page(name: str, **content: Any) -> str:
    # Imported here, so that commands which write no report don't wait for matplotlib.
    from jinja2 import Environment, PackageLoader, StrictUndefined

    from ncekit.report import agent_charts, charts, density_charts, surprise_charts

    pages = Environment(
        loader=PackageLoader("ncekit.report", "pages"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    drawing = {
        "agent_charts": agent_charts,
        "charts": charts,
        "density_charts": density_charts,
        "surprise_charts": surprise_charts,
    }
    return pages.get_template(name).render(duration=duration, **drawing, **content)
