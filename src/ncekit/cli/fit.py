"""The commands that train a model, and the one that describes it."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from ncekit.cli import output as out
from ncekit.cli.flags import (
    Data,
    Folder,
    Json,
    NewModel,
    Overwrite,
    Resume,
)
from ncekit.settings.cpc import CPCSettings
from ncekit.settings.density import DensitySettings
from ncekit.settings.text import LanguageSettings, Word2VecSettings


def cpc(
    data: Data,
    /,
    *,
    output: NewModel,
    settings: Annotated[CPCSettings | None, Parameter(name="*")] = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Learn features by contrastive predictive coding, and say if that worked."""
    from ncekit import CPC

    _fit(CPC(**vars(settings or CPCSettings())), data, output, resume, overwrite, json)


def density(
    table: Annotated[Path, Parameter(help="CSV, TSV, xlsx, Parquet or .npy.")],
    /,
    *,
    output: NewModel,
    settings: Annotated[DensitySettings | None, Parameter(name="*")] = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Learn the density of a table's rows, to score them and to sample new ones."""
    from ncekit import Density

    _fit(Density(**vars(settings or DensitySettings())), table, output, resume, overwrite, json)


def lm(
    text: Data,
    /,
    *,
    output: NewModel,
    settings: Annotated[LanguageSettings | None, Parameter(name="*")] = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Learn to predict words, to score text and to sample it."""
    from ncekit import LanguageModel

    _fit(
        LanguageModel(**vars(settings or LanguageSettings())), text, output, resume, overwrite, json
    )


def word2vec(
    text: Data,
    /,
    *,
    output: NewModel,
    settings: Annotated[Word2VecSettings | None, Parameter(name="*")] = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Learn a vector for each word."""
    from ncekit import Word2Vec

    _fit(Word2Vec(**vars(settings or Word2VecSettings())), text, output, resume, overwrite, json)


def info(model: Folder, /, *, json: Json = False) -> None:
    """Describe a model or a classifier."""
    from ncekit.models.folder import read

    out.show_model(read(model).metrics, model, json)


def _fit(model: Any, data: Any, output: Path, resume: bool, overwrite: bool, json: bool) -> None:
    metrics = model.fit(data, output=output, resume=resume, overwrite=overwrite)._fitted.metrics
    out.show_model(metrics, output, json)
    if metrics.run.ending == "interrupted":
        raise KeyboardInterrupt
