"""The commands that use learned features."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from ncekit.cli import output as out
from ncekit.cli.flags import (
    Data,
    Device,
    Folder,
    Hop,
    Json,
    Layer,
    Overwrite,
    Reading,
    Resume,
    Strict,
    Table,
    Window,
)
from ncekit.settings.tables import DEFAULT_OPTIONS
from ncekit.settings.units import Format, Per, PerPrediction, Unit

LABELS = (
    "A table with a path column, and optionally start, end and split. Or labels from Audacity or "
    "Raven, or a folder of them. Or series that hold their own labels. For text, a table with a "
    "text column. For images, also a folder with a folder for each class."
)
PREDICTIONS = (
    "The file to write: .npz, .parquet or .csv. For events, also .txt for Audacity, "
    ".selections.txt for Raven, or a folder."
)


def probe(
    model: Folder,
    labels: Annotated[Path, Parameter(help=LABELS)],
    /,
    *,
    target: str = "label",
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    per: Per = "item",
    window: Window = None,
    hop: Hop = None,
    features: Layer = "c",
    group: str | None = None,
    regression: bool = False,
    background: bool = False,
    threshold: float | None = None,
    recordings: Path | None = None,
    reading: Reading = DEFAULT_OPTIONS,
    device: Device = "auto",
    strict: Strict = False,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """See if training helped with your labels, and make a classifier.

    Parameters
    ----------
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
    background
        Take the unmarked time as one more class, and make a detector of events.
    threshold
        The probability from which the detector reports an event. Default: chosen on the marks.
    recordings
        The folder of the recordings that the labels name. Default: near the labels.
    """
    import ncekit
    from ncekit.folder import check_destination

    if output is not None:
        check_destination(output, overwrite, sources=[model, labels])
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
        background=background,
        threshold=threshold,
        recordings=recordings,
        **vars(reading),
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
    output: Annotated[Path, Parameter(alias="-o", help=PREDICTIONS)],
    per: PerPrediction | None = None,
    window: float | None = None,
    hop: Hop = None,
    threshold: float | None = None,
    format: Format | None = None,
    reading: Reading = DEFAULT_OPTIONS,
    device: Device = "auto",
    strict: Strict = False,
    resume: Resume = False,
    overwrite: bool = False,
    json: Json = False,
) -> None:
    """Label recordings, images or text with a classifier, or find events.

    Parameters
    ----------
    per
        What gets a label. Default: the unit that the classifier was probed on.
    window
        Seconds in a window. Default: as it was probed, or else 1 for sound.
    threshold
        The least probability of an event. Default: the detector's, or else 0.5.
    format
        Write events for this program. A folder gets a file for each recording.
    overwrite
        Replace existing Audacity or Raven files.
    """
    from ncekit.labelling.items import ItemClassifier
    from ncekit.loading import load_classifier

    if isinstance(loaded := load_classifier(classifier, device), ItemClassifier):
        loaded._fitted.check("window" if window or hop else "event" if format or threshold else per)
        options = {name: x for name, x in vars(reading).items() if name != "date_order"}
        written = loaded.label(data, output, **options, strict=strict, resume=resume)
        out.show_written(written, output, json)
        return
    written = loaded.label(
        data,
        output,
        per=per,
        window=window,
        hop=hop,
        threshold=threshold,
        format=format,
        **vars(reading),
        strict=strict,
        resume=resume,
        overwrite=overwrite,
    )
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
    reading: Reading = DEFAULT_OPTIONS,
    device: Device = "auto",
    strict: Strict = False,
    resume: Resume = False,
    json: Json = False,
) -> None:
    """Write the features of recordings, images or lines of text.

    Parameters
    ----------
    per
        One row for each recording, window or frame.
    """
    from ncekit.loading import load_network

    network = load_network(model, device).reading(reading)
    written = network.embed(data, output, Unit(per, window, hop), features, strict, resume)
    out.show_written(written, output, json)


def export(
    model: Folder,
    /,
    *,
    output: Annotated[
        Path, Parameter(alias="-o", help="The file to write: .onnx, or .vec or .bin.")
    ],
    features: Layer | None = None,
    json: Json = False,
) -> None:
    """Write a model or a classifier as ONNX, or word vectors in word2vec's formats."""
    from ncekit import folder, loading
    from ncekit.errors import InputError

    stored = folder.read(model).holding("sequences", "images", "vectors")
    if features and (stored.kind, stored.inside) != ("cpc", "sequences"):
        raise InputError(f"{model}: has one set of features. Drop --features.")
    loaded = loading.restore(stored, "cpu")
    if (stored.kind, stored.inside) == ("word2vec", "vectors"):
        count = loaded._fitted.write_vectors(output)
        out.show_summary(f"Wrote {count:,} words to {output}.", {"words": count}, json)
        return
    options = {"features": features} if features else {}
    out.show_exported(loaded.export(output, **options), output, json)
