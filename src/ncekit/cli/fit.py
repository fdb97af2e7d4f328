"""The commands that train a model, and the one that describes it."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import ncekit
from ncekit.cli import output as out
from ncekit.cli.flags import Data, Folder, Json, NewModel, Overwrite, Resume
from ncekit.settings.agent import AgentSettings
from ncekit.settings.cpc import CPCSettings
from ncekit.settings.density import DensitySettings
from ncekit.settings.images import MoCoSettings, ViewSettings
from ncekit.settings.text import LanguageSettings, Word2VecSettings

OneTable = Annotated[Path, Parameter(name="table", help="CSV, TSV, xlsx, Parquet or .npy.")]
EnvironmentId = Annotated[
    str, Parameter(name="env-id", help="Gymnasium's name for it, such as CartPole-v1.")
]


def _command(model: str, settings: type, help: str, data: Any = Data) -> Callable[..., None]:
    """For the class that `ncekit` calls `model`. Its settings become the flags."""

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
        estimator = getattr(ncekit, model)(**vars(settings) if settings else {})
        estimator.fit(data, output=output, resume=resume, overwrite=overwrite)
        out.show_model(metrics := estimator._fitted.metrics, output, json)
        if metrics.run.ending == "interrupted":
            raise KeyboardInterrupt

    fit.__doc__ = help
    fit.__annotations__ |= {
        "data": data,
        "settings": Annotated[settings | None, Parameter(name="*")],
    }
    return fit


METHODS = {
    "cpc": _command(
        "CPC",
        CPCSettings,
        "Learn features by contrastive predictive coding, and say if that worked.",
    ),
    "simclr": _command("SimCLR", ViewSettings, "Learn features of images from pairs of views."),
    "moco": _command(
        "MoCo", MoCoSettings, "Learn features of images from views and a queue of keys."
    ),
    "deep-infomax": _command(
        "DeepInfoMax", ViewSettings, "Learn features of images by matching parts to the whole."
    ),
    "density": _command(
        "Density",
        DensitySettings,
        "Learn the density of a table's rows, to score them and to sample new ones.",
        OneTable,
    ),
    "lm": _command(
        "LanguageModel", LanguageSettings, "Learn to predict words, to score text and to sample it."
    ),
    "word2vec": _command("Word2Vec", Word2VecSettings, "Learn a vector for each word."),
    "agent": _command(
        "Agent",
        AgentSettings,
        "Learn to act in an environment, with CPC as an auxiliary loss.",
        EnvironmentId,
    ),
}


def info(model: Folder, /, *, json: Json = False) -> None:
    """Describe a model or a classifier."""
    from ncekit.models.folder import read

    out.show_model(read(model).metrics, model, json)
