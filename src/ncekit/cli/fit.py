"""The commands that train a model, and the one that describes it."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from ncekit import catalogue
from ncekit.cli import output as out
from ncekit.cli.flags import Data, Folder, Json, NewModel, Overwrite, Resume

TAKES = {
    "files": Data,
    "table": Annotated[Path, Parameter(name="table", help="CSV, TSV, xlsx, Parquet or .npy.")],
    "environment": Annotated[
        str, Parameter(name="env-id", help="Gymnasium's name for it, such as CartPole-v1.")
    ],
}


def command(name: str) -> Callable[..., None]:
    """For a method of the catalogue. Its settings become the flags."""
    method = catalogue.METHODS[name]

    def fit(
        data: Any,
        /,
        *,
        output: NewModel,
        settings: Any = None,
        resume: Resume = False,
        overwrite: Overwrite = False,
        json: Json = False,
    ) -> None:
        estimator = catalogue.find(method.model)(**vars(settings) if settings else {})
        estimator.fit(data, output=output, resume=resume, overwrite=overwrite)
        out.show_model(metrics := estimator._fitted.metrics, output, json)
        if metrics.run.ending == "interrupted":
            raise KeyboardInterrupt

    fit.__doc__ = method.help
    fit.__annotations__ |= {
        "data": TAKES[method.takes],
        "settings": Annotated[catalogue.find(method.settings) | None, Parameter(name="*")],
    }
    vars(fit)["shared"] = not method.alone
    return fit


def info(model: Folder, /, *, json: Json = False) -> None:
    """Describe a model or a classifier."""
    from ncekit.outputs import folder
    from ncekit.training import network as trained

    stored = folder.read(model)
    out.show_model(stored.findings(trained.class_inside(stored).METRICS), model, json)
