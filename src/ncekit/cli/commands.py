"""One function for each command. The library is imported inside them, to keep --help quick."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from ncekit.cli import output as out
from ncekit.settings.cpc import CPCSettings, Features
from ncekit.settings.units import Per, Unit

Data = Annotated[list[Path], Parameter(help="Files, or folders to search recursively.")]
Folder = Annotated[Path, Parameter(help="A model folder.")]
Table = Annotated[Path, Parameter(alias="-o", help="The file to write: .npz, .parquet or .csv.")]
Window = Annotated[
    float | None, Parameter(help="Seconds in a window, with --per window. Default: 1.")
]
Hop = Annotated[float | None, Parameter(help="Seconds between windows. Default: the window.")]
Layer = Annotated[Features, Parameter(help="c also sums up the past, and z is the frame alone.")]
Device = Annotated[str, Parameter(help="Such as cpu or cuda. auto is the best one present.")]
Strict = Annotated[bool, Parameter(help="Stop at an unreadable file instead of skipping it.")]
Overwrite = Annotated[bool, Parameter(help="Replace an existing model.")]
Json = Annotated[bool, Parameter(help="Print one JSON object.")]


def fit_cpc(
    data: Data,
    /,
    *,
    output: Annotated[Path, Parameter(alias="-o")],
    settings: Annotated[CPCSettings | None, Parameter(name="*")] = None,
    resume: bool = False,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Learn features by contrastive predictive coding, and say if that worked.

    Parameters
    ----------
    output
        The model folder to write.
    resume
        Continue an interrupted run, start one if there's none, and leave a finished one alone.
    """
    from ncekit import CPC

    model = CPC(**vars(settings or CPCSettings()))
    fitted = model.fit(data, output=output, resume=resume, overwrite=overwrite)._fitted
    out.show_model(fitted.metrics, output, json)
    if fitted.metrics.run.ending == "interrupted":
        raise KeyboardInterrupt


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
    encoding: str = "utf-8",
    device: Device = "auto",
    strict: Strict = False,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """See if training helped with your labels, and make a classifier.

    Parameters
    ----------
    labels
        A table with a path column, and optionally start, end and split.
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
    encoding
        The text encoding of the labels.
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
        Seconds in a window. Default: as it was probed, or else 1.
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


def info(model: Folder, /, *, json: Json = False) -> None:
    """Describe a model or a classifier."""
    from ncekit.models.folder import read

    out.show_model(read(model).metrics, model, json)
