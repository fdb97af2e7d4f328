"""Results in, one offline HTML page out. Nothing is computed here."""

from ncekit.evaluation.metrics import Metrics


def render(metrics: Metrics) -> str:
    # Imported here, so that commands which write no report don't wait for matplotlib.
    from jinja2 import Environment, PackageLoader, StrictUndefined

    from ncekit.report import charts

    pages = Environment(
        loader=PackageLoader("ncekit", "report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return pages.get_template("page.html").render(metrics=metrics, charts=charts)
