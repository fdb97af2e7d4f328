"""The commands that label data. Each passes its flags to the function of its name."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import ncekit
from ncekit.cli import results
from ncekit.cli.flags import (
    AS_FOUND,
    LABELS,
    Checked,
    Data,
    DataReading,
    Device,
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
    forwarded,
)
from ncekit.cli.terminal import complain, say, show
from ncekit.data.options import DEFAULT_OPTIONS
from ncekit.data.units import By, Format, Keep, Per, PerItem, PerPrediction
from ncekit.encoders.settings import NO_OPTIONS

PREDICTIONS = (
    "The file to write: .npz, .parquet or .csv. For events, also .txt for Audacity, "
    ".selections.txt for Raven, or a folder."
)
FOLDER = "The folder to write, with classifier/, predictions.csv and report.html."
DETECTOR = "A folder made by probe --background -o, or the classifier of label --background."
Count = Annotated[int, Parameter(name=["-n", "--n"], help="How many to give.")]
Target = Annotated[
    str | None,
    Parameter(help="The column of labels. Default: label, or else the only one that it can be."),
]
PerLabel = Annotated[
    PerItem | None,
    Parameter(help="What gets a label. Default: as in the labels, or windows for long recordings."),
]
LabelWindow = Annotated[
    float | None, Parameter(help="Seconds in a window. Default: as in the labels, or 1 for sound.")
]


def inspect(
    data: Data,
    /,
    *,
    labels: Path | None = None,
    target: str | None = None,
    recordings: Path | None = None,
    reading: DataReading = AS_FOUND,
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
    found = ncekit.inspect(**forwarded(locals()))
    files = [{name: x for name, x in vars(file).items() if x is not None} for file in found.files]
    show(json, asdict(found) | {"files": files}, results.inspection(found))


def label(
    data: Data,
    /,
    *,
    labels: Annotated[Path, Parameter(help=LABELS)],
    output: Annotated[Path, Parameter(alias="-o", help=FOLDER)],
    target: str | None = None,
    minutes: float = 1.0,
    pretrained: str | None = None,
    no_pretrained: bool = False,
    layer: int | None = None,
    per: Per | None = None,
    window: float | None = None,
    group: Group = None,
    no_group: NoGroup = False,
    background: bool = False,
    checked: Checked = None,
    overlap: Overlap = None,
    regression: bool = False,
    recordings: Path | None = None,
    reading: DataReading = AS_FOUND,
    seed: int = 0,
    device: Device = "auto",
    strict: Strict = False,
    overwrite: bool = False,
    json: Json = False,
) -> None:
    """Label all your data from a few labels, and report how good the result is.

    Parameters
    ----------
    target
        The column to predict. Default: label, or else the only one that it can be.
    minutes
        The most to spend on training, or 0 for none. A pretrained model's time is extra.
    pretrained
        The model to try in place of the usual one, as hf:NAME or onnx:FILE.
    no_pretrained
        Try no pretrained model, and so download nothing.
    layer
        The pretrained model's layer. Default: the labels choose.
    per
        What gets a label. Default: windows if the labels are of long stretches, or else items.
    window
        Seconds in a window. Default: 1 for sound.
    background
        Take the unmarked time as one more class, and write the events that are found.
    regression
        Treat whole numbers as a continuous target.
    recordings
        The folder of the recordings that the labels name. Default: near the labels, or in DATA.
    seed
        For the training.
    overwrite
        Replace an earlier output. Other files in its folder stay.
    """
    result = ncekit.label(**forwarded(locals()))
    values = _without(result, "predictions", "classifier", "report")
    show(json, values, results.labelled(result, output))


def review(
    source: Source,
    data: Data,
    /,
    *,
    labels: Path,
    port: int = 0,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    target: Target = None,
    per: PerLabel = None,
    window: LabelWindow = None,
    pretrained: Pretrained = NO_OPTIONS,
    reading: DataReading = AS_FOUND,
    device: Device = "auto",
    strict: Strict = False,
    overwrite: bool = False,
) -> None:
    """Label your data in a page in your browser, while a classifier learns from you.

    Parameters
    ----------
    labels
        The .csv or .tsv table that gets your labels. It needn't exist yet.
    port
        The port to listen on, for this computer alone. Default: any free one.
    output
        The folder for the page's Save classifier. Default: beside the labels, and named for them.
    overwrite
        Let the page replace a model in that folder without asking.
    """
    arguments = forwarded(locals())
    advice = f"Labels go to {labels}. Open this address in your browser, and stop with Ctrl-C:"
    ncekit.review(**arguments, on_ready=lambda address: say(advice, address))


def suggest(
    source: Source,
    data: Data,
    /,
    *,
    output: Table,
    labels: Annotated[Path | None, Parameter(help=f"The labels so far. {LABELS}")] = None,
    n: Count = 10,
    append: bool = False,
    target: Target = None,
    per: PerLabel = None,
    window: LabelWindow = None,
    pretrained: Pretrained = NO_OPTIONS,
    reading: DataReading = AS_FOUND,
    device: Device = "auto",
    strict: Strict = False,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Choose what to label next, and write it as a table to fill in.

    Parameters
    ----------
    append
        Add the rows to the output, and take the labels so far from it.
    """
    found = ncekit.suggest(**forwarded(locals()))
    values = {"rows": len(found.table)} | _without(found, "table")
    show(json, values, results.suggestions(found, output))


def search(
    source: Source,
    data: Data,
    /,
    *,
    like: str,
    output: Table,
    start: float | None = None,
    end: float | None = None,
    part: str | None = None,
    n: Count = 20,
    per: PerItem | None = None,
    pretrained: Pretrained = NO_OPTIONS,
    reading: DataReading = AS_FOUND,
    device: Device = "auto",
    strict: Strict = False,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Find the items, or stretches of long recordings, most like an example.

    Parameters
    ----------
    like
        The example's file. For text, it may be the words themselves.
    start
        Where the example begins in its recording, in seconds.
    end
        Where it ends.
    part
        The example's recording or row, in a file that holds many.
    per
        Whether hits are whole items or windows. Default: windows, unless the example is as long.
    """
    found = ncekit.search(**forwarded(locals()))
    values = {"rows": len(found.table)} | _without(found, "table")
    show(json, values, results.hits(found, output))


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
    options = forwarded(locals(), but=("classifier", "device", "data"))
    from ncekit.labelling.classifier import load_classifier

    written = load_classifier(classifier, device).label(data, **options)
    show(json, asdict(written), results.written(written, output))


def count(
    detector: Annotated[Path, Parameter(help=DETECTOR)],
    data: Data,
    /,
    *,
    output: Table,
    by: list[By] | None = None,
    threshold: float | None = None,
    utc_offset: float | None = None,
    reading: Reading = DEFAULT_OPTIONS,
    device: Device = "auto",
    strict: Strict = False,
    resume: Resume = False,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Count events by recording, folder, day or hour, corrected for misses and false alarms.

    Parameters
    ----------
    by
        What gets a row. Give it twice to combine two, such as folder and day. Default: recording.
    threshold
        The least probability of an event. Only the detector's own, the default, is corrected for.
    utc_offset
        Move the times that state their zone to a clock this many hours ahead of UTC.
    """
    result = ncekit.count(**forwarded(locals() | {"by": by or "recording"}))
    show(json, _without(result, "table"), results.counts(result, output))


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
    arguments = forwarded(locals() | {"compare": compare or ()}, but=("output", "overwrite"))
    from ncekit.outputs.folder import check_destination

    if output is not None:
        check_destination(output, overwrite, [*map(Path, [model, *(compare or ())]), labels])
    result = ncekit.probe(**arguments)
    if output is not None:
        result.classifier.save(output, overwrite=overwrite)
    show(json, _without(result, "classifier"), results.probed(result, Path(model), output))
    [scores] = result.classifier._encoder.metrics.probes
    if json and output is not None and scores.keeping and scores.question.keep == "first":
        complain(f"note: {scores.keeping}")


def _without(result: object, *names: str) -> dict[str, Any]:
    """Return a result's fields, but for those that are too large to print."""
    return {name: x for name, x in vars(result).items() if name not in names}
