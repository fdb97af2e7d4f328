"""The commands that use learned features."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from ncekit.cli import output as out
from ncekit.cli.flags import (
    Data,
    Device,
    Encoding,
    Folder,
    Hop,
    Json,
    Layer,
    Overwrite,
    Strict,
    Table,
    Window,
)
from ncekit.settings.units import Per, Unit


def probe(
    model: Folder,
    labels: Path,
    /,
    *,
    target: str,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    per: Per = "item",
    window: Window = None,
    hop: Hop = None,
    features: Layer = "c",
    group: str | None = None,
    regression: bool = False,
    encoding: Encoding = "utf-8",
    device: Device = "auto",
    strict: Strict = False,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """See if training helped with your labels, and make a classifier.

    Parameters
    ----------
    labels
        A table with a path column, and optionally start, end and split. Or series that hold
        their own labels.
    target
        The column to predict.
    output
        Keep the classifier in this folder.
    per
        One example for each label, or for each window or frame within it.
    group
        A column, such as speaker or site, whose values are held out whole.
    regression
        Treat whole numbers as a continuous target.
    """
    import ncekit
    from ncekit.models.folder import check_destination

    if output is not None:
        if output.resolve() == model.resolve():
            raise ncekit.InputError(
                f"{output}: is the model itself. Give the classifier its own folder."
            )
        check_destination(output, overwrite)
    result = ncekit.probe(
        model,
        labels,
        target,
        per=per,
        window=window,
        hop=hop,
        features=features,
        group=group,
        regression=regression,
        encoding=encoding,
        strict=strict,
        device=device,
    )
    if output is not None:
        result.classifier.save(output, overwrite=overwrite)
    out.show_probe(result, model, output, json)


def predict(
    classifier: Annotated[Path, Parameter(help="A folder made by probe -o.")],
    data: Data,
    /,
    *,
    output: Table,
    per: Per | None = None,
    window: float | None = None,
    hop: Hop = None,
    device: Device = "auto",
    strict: Strict = False,
    json: Json = False,
) -> None:
    """Label recordings with a classifier, with probabilities.

    Parameters
    ----------
    per
        What gets a label. Default: the unit that the classifier was probed on.
    window
        Seconds in a window. Default: as it was probed, or else 1 for sound.
    """
    from ncekit.models.loading import load_classifier

    loaded = load_classifier(classifier, device)
    written = loaded.label(data, output, per=per, window=window, hop=hop, strict=strict)
    out.show_written(written, output, json)


def embed(
    model: Folder,
    data: Data,
    /,
    *,
    output: Table,
    per: Per = "item",
    window: Window = None,
    hop: Hop = None,
    features: Layer = "c",
    device: Device = "auto",
    strict: Strict = False,
    json: Json = False,
) -> None:
    """Write the features of recordings.

    Parameters
    ----------
    per
        One row for each recording, window or frame.
    """
    from ncekit.models.loading import load_network

    written = load_network(model, device).embed(
        data, output, Unit(per, window, hop), features, strict
    )
    out.show_written(written, output, json)
