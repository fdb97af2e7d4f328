"""The command that does the whole job."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from ncekit.cli.features import AS_FOUND, LABELS
from ncekit.cli.flags import (
    Checked,
    Data,
    DataReading,
    Device,
    Group,
    Json,
    NoGroup,
    Overlap,
    Strict,
)
from ncekit.cli.output import counted, print_json, say, show_classes
from ncekit.data.units import Per

if TYPE_CHECKING:
    from ncekit.labelling.label import LabelResult

FOLDER = "The folder to write, with classifier/, predictions.csv and report.html."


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
    import ncekit

    result = ncekit.label(
        data,
        labels,
        target,
        output=output,
        minutes=minutes,
        pretrained=pretrained,
        no_pretrained=no_pretrained,
        layer=layer,
        per=per,
        window=window,
        group=group,
        no_group=no_group,
        background=background,
        checked=checked,
        overlap=overlap,
        regression=regression,
        recordings=recordings,
        **vars(reading),
        seed=seed,
        device=device,
        strict=strict,
        overwrite=overwrite,
    )
    if json:
        large = ("predictions", "classifier", "report")
        print_json({name: x for name, x in vars(result).items() if name not in large})
    else:
        _show(result, output)


def _show(result: LabelResult, output: Path) -> None:
    encoder = result.classifier._encoder
    for scores in encoder.metrics.probes:
        say(f"{scores.question.target}: {scores.labels:,} labels, tested by {scores.split}")
        width = max(map(len, scores.names.values()))
        for name, score in scores.scores.items():
            mark = "  kept" if name == scores.kept else ""
            say(mark, f"  {scores.names[name]:<{width}}  {scores.show(score.value):>6}  ")
        say()
    if result.classes:
        show_classes(result.classes)
    if not result.baselines:
        say(f"the {encoder.title}, by default", f"{'Kept':<9}")
    for note in result.notes:
        say(note, f"{'Note':<9}")
    if result.skipped:
        say(counted(len(result.skipped), "file"), f"{'Skipped':<9}")
    flagged = "" if result.unfamiliar is None else f", {result.unfamiliar:,} of them unfamiliar"
    say(f"{output / 'predictions.csv'}: {counted(result.rows, 'row')}{flagged}", f"{'Wrote':<9}")
    say()
    say(result.summary)
    say(f"Open {output / 'report.html'} to see which ones to check.", f"{'Next':<9}")
    say(f"For new data: ncekit predict {output / 'classifier'} DATA -o new.csv", " " * 9)
