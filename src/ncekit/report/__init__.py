"""Results in, one offline HTML page out. Nothing is computed here."""

from ncekit.evaluation.metrics import Metrics


def render(metrics: Metrics) -> str:
    # Imported here, so that commands which write no report don't wait for matplotlib.
    from jinja2 import Environment, PackageLoader, StrictUndefined

    from ncekit.report import charts, density_charts

    pages = Environment(
        loader=PackageLoader("ncekit.report", "pages"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = pages.get_template(metrics.PAGE)
    return page.render(metrics=metrics, charts=charts, density_charts=density_charts)
