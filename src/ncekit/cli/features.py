"""The commands that use learned features."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from ncekit.cli import output as out
from ncekit.cli.flags import (
    Checked,
    Data,
    DataReading,
    Device,
    Folder,
    Group,
    Hop,
    Json,
    Layer,
    NoGroup,
    Overlap,
    Overwrite,
    Pretrained,
    Reading,
    Resume,
    Source,
    Strict,
    Table,
    Window,
)
from ncekit.data.options import DEFAULT_OPTIONS, ReadOptions
from ncekit.data.units import Format, Keep, Per, PerPrediction, Unit
from ncekit.encoders.settings import NO_OPTIONS

AS_FOUND = ReadOptions()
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
    model: Source,
    labels: Annotated[Path, Parameter(help=LABELS)],
    /,
    *,
    target: str = "label",
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    compare: list[str] | None = None,
    keep: Keep = "first",
    unlabelled: list[Path] | None = None,
    per: Per = "item",
    window: Window = None,
    hop: Hop = None,
    features: Layer = "c",
    group: Group = None,
    no_group: NoGroup = False,
    regression: bool = False,
    background: bool = False,
    checked: Checked = None,
    overlap: Overlap = None,
    threshold: float | None = None,
    recordings: Path | None = None,
    pretrained: Pretrained = NO_OPTIONS,
    reading: DataReading = AS_FOUND,
    device: Device = "auto",
    strict: Strict = False,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Score features on your labels, beside baselines, and make a classifier.

    Parameters
    ----------
    target
        The column to predict.
    output
        Keep the classifier in this folder.
    compare
        Another source to score on the same split. Repeat it for more.
    keep
        Whose features the classifier gets: the first source's, or the best on the training rows.
    unlabelled
        A file or folder to propagate labels through, which may hold the labelled files. Repeatable.
    per
        One example for each label, or for each window or frame within it.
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
    from ncekit.outputs.folder import check_destination

    if output is not None:
        check_destination(
            output, overwrite, sources=[*map(Path, [model, *(compare or ())]), labels]
        )
    result = ncekit.probe(
        model,
        labels,
        target,
        compare=compare or (),
        keep=keep,
        unlabelled=unlabelled,
        per=per,
        window=window,
        hop=hop,
        features=features,
        group=group,
        no_group=no_group,
        regression=regression,
        background=background,
        checked=checked,
        overlap=overlap,
        threshold=threshold,
        recordings=recordings,
        **vars(pretrained),
        **vars(reading),
        strict=strict,
        device=device,
    )
    if output is not None:
        result.classifier.save(output, overwrite=overwrite)
    out.show_probe(result, Path(model), output, json)


def predict(
    classifier: Annotated[
        Path, Parameter(help="A folder made by probe -o, or the classifier of label.")
    ],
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
    overwrite: Overwrite = False,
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
    """
    from ncekit.loading import load_classifier

    written = load_classifier(classifier, device).label(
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
    model: Source,
    data: Data,
    /,
    *,
    output: Table,
    per: Per = "item",
    window: Window = None,
    hop: Hop = None,
    features: Layer = "c",
    pretrained: Pretrained = NO_OPTIONS,
    reading: DataReading = AS_FOUND,
    device: Device = "auto",
    strict: Strict = False,
    resume: Resume = False,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Write the features of recordings, images or lines of text.

    Parameters
    ----------
    per
        One row for each recording, window or frame.
    """
    from ncekit.data.recordings import Skips
    from ncekit.encoders.opening import check_options, open_encoder
    from ncekit.encoders.passes.destinations import TableOutput
    from ncekit.encoders.passes.writing import write_embeddings

    check_options(pretrained, [model])
    source = open_encoder(model, device, pretrained)
    encoder = source.reading(reading).for_embedding(data, Skips(strict))
    table, unit = TableOutput(output, overwrite), Unit(per, window, hop)
    written = write_embeddings(encoder.select(features), data, table, unit, strict, resume)
    out.show_written(written, output, json)


def export(
    model: Folder,
    /,
    *,
    output: Annotated[
        Path, Parameter(alias="-o", help="The file to write: .onnx, or .vec or .bin.")
    ],
    features: Layer | None = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Write a model or a classifier as ONNX, or word vectors in word2vec's formats."""
    import ncekit
    from ncekit.encoders.opening import open_encoder
    from ncekit.errors import InputError
    from ncekit.labelling.classifier import Classifier
    from ncekit.outputs.output import Output

    loaded = ncekit.load(model, device="cpu")
    if isinstance(loaded, Classifier):
        if features:
            raise InputError(f"{model}: has one set of features. Drop --features.")
        out.show_exported(loaded.export(output, overwrite=overwrite), output, json)
        return
    if not hasattr(loaded, "transform"):
        open_encoder(model, "cpu")  # It says what to do with a model that has no features.
    encoder, file = loaded._encoder().select(features or "c"), Output.claim(output, overwrite)
    if isinstance(loaded, ncekit.Word2Vec):
        count = encoder.write_vectors(file)
        out.show_summary(f"Wrote {count:,} words to {output}.", {"words": count}, json)
    else:
        out.show_exported(encoder.export(file, "embedding"), output, json)
