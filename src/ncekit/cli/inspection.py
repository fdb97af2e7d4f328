"""The command that shows what ncekit sees in some data."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from ncekit.cli import findings
from ncekit.cli.flags import Data, Json
from ncekit.data.options import ReadOptions


def inspect(
    data: Data,
    /,
    *,
    labels: Path | None = None,
    target: str | None = None,
    recordings: Path | None = None,
    settings: Annotated[ReadOptions | None, Parameter(name="*")] = None,
    json: Json = False,
) -> None:
    """Show what ncekit sees in your data and labels, without training.

    Parameters
    ----------
    labels
        Anything that probe takes as labels.
    target
        The column of labels. Default: label, or else each column that may be one.
    recordings
        The folder of the recordings that the labels name. Default: near the labels.
    """
    import ncekit

    reading = vars(settings) if settings else {}
    found = ncekit.inspect(data, labels, target, recordings=recordings, **reading)
    findings._show(found, json)
