"""The whole job in one call: inspect, try every source of features, choose, and label."""

import os
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from ncekit import catalogue
from ncekit.data.labels.table import LabelRequest
from ncekit.data.options import ReadOptions
from ncekit.data.recordings import Skips, paths_in
from ncekit.data.units import Per
from ncekit.encoders.settings import SourceOptions
from ncekit.errors import InputError
from ncekit.evaluation.detection import ClassScores
from ncekit.evaluation.usage import Propagation
from ncekit.labelling.classifier import Classifier
from ncekit.labelling.label import advice, destination, predictions
from ncekit.labelling.label.findings import Findings
from ncekit.labelling.label.inputs import Inputs
from ncekit.labelling.label.sources import Lineup
from ncekit.labelling.probe import check_detection
from ncekit.labelling.selection import Selection, select
from ncekit.outputs.files import PathLike, replacing
from ncekit.outputs.report import render_page
from ncekit.settings import Between, check, check_fields
from ncekit.training.hardware import choose_device
from ncekit.training.settings import RunSettings


@dataclass(frozen=True)
class LabelResult:
    """What `label` found and made."""

    metric: str
    """"accuracy" or "average_precision", from 0 to 1, or "r2"."""
    value: float | None
    """The held-out score of the whole procedure, or None if no label could be held out."""
    interval: tuple[float, float] | None
    """95%, with recordings or groups as the independent draws."""
    group: str | None
    """The column whose values were held out whole, whether it was named or found."""
    kept: str
    """The name of the classifier's source."""
    layer: str | None
    """The layer of a pretrained source that the classifier has, such as "layer 4"."""
    propagation: Propagation | None
    """Whether labels were propagated through the data, so that the score is transductive."""
    baselines: dict[str, float]
    """The held-out score of each source that was tried, the kept one too."""
    summary: str
    """One sentence on how good the labels are, and what to do."""
    notes: list[str]
    """What was left out or is in doubt, such as a pretrained model that couldn't be had."""
    rows: int
    unfamiliar: int | None
    """How many rows are unlike any class. None for events and for a regression."""
    skipped: list[str]
    classes: dict[str, ClassScores] | None = field(repr=False)
    """For each class of events: average precision, a threshold, precision and recall."""
    predictions: Any = field(repr=False)
    """The rows of predictions.csv as a `pyarrow.Table`, which has `to_pandas` and `to_pylist`."""
    classifier: Classifier = field(repr=False)
    """Fitted on every labelled row, the test rows too."""
    report: str = field(repr=False)
    """The HTML of report.html."""


def label(
    data: Any,
    labels: Any,
    target: str | None = None,
    *,
    output: PathLike | None = None,
    minutes: float = 1.0,
    pretrained: str | None = None,
    no_pretrained: bool = False,
    layer: int | None = None,
    per: Per | None = None,
    window: float | None = None,
    group: str | None = None,
    no_group: bool = False,
    background: bool = False,
    checked: Any = None,
    overlap: float | None = None,
    regression: bool = False,
    recordings: PathLike | None = None,
    seed: int = 0,
    device: str = "auto",
    strict: bool = False,
    overwrite: bool = False,
    **reading: Any,
) -> LabelResult:
    """Label all of some sound, series, images or text from a few labels, and say how well.

    It tries a pretrained model, classic features and a network that it trains on the data. The
    labels choose among them, on rows that take no part in the score.

    Args:
        data: Files, or folders to search recursively, or anything else that `CPC.fit` takes. It
            may hold the labelled files, and need not.
        labels: Anything that `probe` takes as labels.
        target: The column to predict. Default: `label`, or else the only one that it can be.
        output: A folder for `classifier/`, `predictions.csv` and `report.html`. Without one,
            they are only in the result.
        minutes: The most to spend on training, or 0 for none. A pretrained model's time is extra.
        pretrained: The model to try in place of the usual one, as "hf:NAME" or "onnx:FILE".
        no_pretrained: Try no pretrained model, and so download nothing.
        layer: The pretrained model's layer. Default: the labels choose.
        per: Whether each "item", "window" or "frame" gets a label. Default: windows if the labels
            are of long stretches, and otherwise items.
        window: Seconds in a window.
        group: A column, such as the speaker, whose values are held out whole. Default: the
            strictest of the columns that group the rows, unless there is a `split` column.
        no_group: Hold out by no such column, for the score on known speakers or sites.
        background: Take unmarked time in the labelled recordings as one more class, and write the
            events that are found. Recordings that the labels don't name are only searched.
        checked: With `background`, the stretches in which every event is marked, as for `probe`.
        overlap: The share of their joint span that makes an event a hit on a mark. Default: 0.3.
        regression: Treat whole numbers as a continuous target.
        recordings: The folder of the recordings that the labels name. Default: near the labels,
            or else in `data`.
        seed: For the training.
        device: Where networks run.
        strict: Stop at an unreadable file instead of skipping it.
        overwrite: Replace an earlier output. Other files in its folder stay.
        reading: The flags that say how to read: `kind`, `columns`, `ignore`, `time`, `time_unit`,
            `date_order`, `recording`, `encoding`, `header_row` and `sheet`.

    Example:
        >>> result = label("recordings", "labels.csv", "word", output="labelled")  # doctest: +SKIP
        >>> print(result.summary)  # doctest: +SKIP
    """
    check("minutes", minutes, Annotated[float, Between(0)])
    check("per", per, Per | None)
    check("pretrained", pretrained, str | None)
    if pretrained is not None and (
        no_pretrained or not pretrained.startswith(catalogue.PRETRAINED)
    ):
        raise InputError("pretrained must be hf:NAME or onnx:FILE, and without --no-pretrained.")
    check_detection(background, checked, overlap)
    check_fields(RunSettings(minutes=minutes or None, seed=seed), RunSettings)
    check_fields(SourceOptions(layer), SourceOptions)
    choose_device(device)
    home, skips = None if recordings is None else Path(recordings), Skips(strict)
    options = ReadOptions.checked(**reading)
    request = LabelRequest(
        target or "label",
        group,
        regression,
        background,
        options,
        home,
        checked=checked,
        no_group=no_group,
    )
    given = [
        Path(x)
        for x in (*(paths_in(data) or ()), labels, checked)
        if isinstance(x, str | os.PathLike)
    ]

    with ExitStack() as stack:
        work = Path(
            stack.enter_context(tempfile.TemporaryDirectory())
            if output is None
            else stack.enter_context(destination.staged(Path(output), overwrite, given))
        )
        inputs = Inputs.read(data, labels, request, skips, guess_target=target is None)
        unit = inputs.unit(per, window)
        can_compare = inputs.rehearse(unit, skips) > 0

        lineup = Lineup(inputs, device)
        lineup.add_pretrained(not no_pretrained, pretrained, layer)
        lineup.add_trained(minutes, seed, strict, can_compare)
        lineup.add_untrained()
        unlabelled = None if inputs.labels.regression else inputs.dataset
        found = select(
            lineup.sources(),
            inputs.labels,
            inputs.request,
            unit,
            overlap=overlap,
            unlabelled=unlabelled,
            calibrate=True,
            must_score=False,
        )

        predictor = found.flagging()  # The job's own report shows the samples.
        encoder = replace(predictor.encoder, metrics=predictor.encoder.metrics.shareable())
        classifier = Classifier(replace(predictor, encoder=encoder), given)
        classifier.save(work / destination.CLASSIFIER)
        skipped = predictions.write(classifier, inputs, work / destination.PREDICTIONS, strict)
        table = predictions.read(work / destination.PREDICTIONS, classifier.classes_)
        causes = {name: f"{name}: couldn't be read." for name in skipped} | skips.causes
        findings = Findings.of(inputs, found, table, lineup, causes)
        page = render_page("label.html", findings=findings, advice=advice)
        with replacing(work / destination.REPORT) as file:
            file.write_bytes(page.encode(errors="replace"))
    return _result(findings, found, table, classifier, page)


def _result(
    findings: Findings, found: Selection, table: Any, classifier: Classifier, page: str
) -> LabelResult:
    scores, score = findings.scores, findings.score
    unscored = "r2" if classifier.classes_ is None else "accuracy"
    return LabelResult(
        metric=scores.metric if scores else unscored,
        value=score.value if score else None,
        interval=(score.low, score.high) if score else None,
        group=scores.question.group if scores else None,
        kept=found.kept,
        layer=found.usage.layer,
        propagation=found.usage.propagation,
        baselines=found.values,
        summary=advice.headline(findings).sentence,
        notes=[*filter(None, [*findings.notes, findings.usage])],
        rows=findings.rows,
        unfamiliar=findings.unfamiliar,
        skipped=list(findings.skipped),
        classes=scores.kept_detection.classes if scores and scores.kept_detection else None,
        predictions=table,
        classifier=classifier,
        report=page,
    )
