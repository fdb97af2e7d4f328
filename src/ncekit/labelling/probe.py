"""Did training help with these labels? And a classifier for the rest."""

import os
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone, is_regressor

from ncekit import folder
from ncekit.data import copies
from ncekit.data.frames import read_blocks
from ncekit.data.labels import Labels, Request
from ncekit.data.recordings import Recording, Skips
from ncekit.encoders.base import ItemModel
from ncekit.encoders.text import TextEncoder
from ncekit.errors import InputError, warn
from ncekit.evaluation.linear import fit_linear
from ncekit.evaluation.probe import Fit, Probe
from ncekit.evaluation.scores import (
    CLASSIC,
    TRAINED,
    UNTRAINED,
    Confusion,
    Curve,
    Detection,
    ProbeScores,
    Question,
)
from ncekit.evaluation.splits import Examples, make_split
from ncekit.files import PathLike
from ncekit.labelling import images, texts
from ncekit.labelling.classifier import Classifier
from ncekit.labelling.detection import PENALTY, detect
from ncekit.labelling.examples import gather, make_examples, without_foreign_times
from ncekit.labelling.head import Head
from ncekit.labelling.items import ItemClassifier
from ncekit.labelling.judge import check_values
from ncekit.loading import load_network
from ncekit.methods.cpc.encoder import CPCEncoder
from ncekit.methods.images.encoder import TrainedImageEncoder
from ncekit.methods.model import Model
from ncekit.progress import progress
from ncekit.settings.cpc import Features
from ncekit.settings.rules import check
from ncekit.settings.tables import DateOrder, TableOptions
from ncekit.settings.units import Per, Threshold, Unit


@dataclass(frozen=True)
class ProbeResult:
    metric: str
    """"accuracy" or "average_precision", from 0 to 1, or "r2"."""
    value: float
    interval: tuple[float, float]
    """95%, with recordings or groups as the independent draws."""
    baselines: dict[str, float]
    """The same probe on the "untrained" network, and on "classic" features."""
    helped: str
    """"yes", "no" or "unclear"."""
    summary: str
    balanced_accuracy: float | None
    confusion: Confusion | None = field(repr=False)
    curve: Curve | None = field(repr=False)
    detection: Detection | None = field(repr=False)
    """With `background`: the threshold, and recall against false alarms an hour."""
    skipped: list[str]
    classifier: Classifier | ItemClassifier = field(repr=False)
    """CPCEncoder on every labelled row, the test rows too."""


def probe(
    model: Model[Any] | PathLike,
    labels: Any,
    target: str = "label",
    *,
    per: Per = "item",
    window: float | None = None,
    hop: float | None = None,
    features: Features = "c",
    group: str | None = None,
    regression: bool = False,
    background: bool = False,
    threshold: float | None = None,
    recordings: PathLike | None = None,
    estimator: Any = None,
    encoding: str | None = None,
    date_order: DateOrder | None = None,
    header_row: int | None = None,
    sheet: str | None = None,
    strict: bool = False,
    device: str = "auto",
) -> ProbeResult:
    """Score the model's features on labels, beside an untrained network's and classic ones.

    The result joins the model's report: at once for a folder, and at its next `save` otherwise.

    Args:
        model: A fitted model that has features, or its folder, which is then loaded on `device`.
        labels: A table or data frame with a `path` column, and optionally `start`, `end`, `split`.
            Or an Audacity label track, a Raven selection table, or a folder of them.
            Or series that hold their labels: logs with the `target` column, or a `.ts` file.
            For a model of text, a table with a `text` column. For images, also class folders.
        target: The column to predict.
        group: A column, such as the speaker, whose values are held out whole.
        regression: Treat whole numbers as a continuous target.
        background: Take all unmarked time in the labelled recordings as one more class, and make
            a detector of events. `window` then defaults to the length of a usual mark.
        threshold: For the detector to keep. Default: the best on the held-out marks.
        recordings: The folder of the recordings that the labels name. Default: near the labels.
        encoding: Of the labels and of the logs that they name, as is `date_order`.
        header_row: Of the labels, as is `sheet`.
        estimator: Any scikit-learn estimator. Default: standardised logistic or ridge regression.
    """
    regression = regression or (estimator is not None and is_regressor(estimator))
    _check_options(background, threshold, per, hop, regression, estimator)
    asked, skips = Unit("window" if background else per, window, hop), Skips(strict)
    options = TableOptions(encoding, date_order, header_row, sheet)
    fitted = _network(model, device)
    home = None if recordings is None else Path(recordings)
    request = Request(target, group, regression, background, options, home)
    question = Question(target, "event" if background else per, features, group)

    def fit(regression: bool) -> Fit:
        if estimator is not None:
            return lambda x, y: clone(estimator).fit(x, y)
        strong = background or isinstance(fitted, ItemModel)
        return partial(fit_linear, regression=regression, penalty=PENALTY if strong else 1)

    if isinstance(fitted, ItemModel):
        fitted.check(question.per, features)
    if isinstance(fitted, TextEncoder):
        scores, head, final = texts.classify(fitted, labels, request, question, fit)
    elif isinstance(fitted, TrainedImageEncoder):
        scores, head, final = images.classify(fitted, labels, request, question, fit, skips)
    else:
        assert isinstance(fitted, CPCEncoder)
        unit = fitted.plan.filled(asked)
        table, found = fitted.plan.domain.labelled(labels, request, skips)
        table = without_foreign_times(table, found)
        if background:
            scores, head, final = detect(fitted, table, found, question, window, fit(False), skips)
            head = head if threshold is None else replace(head, threshold=float(threshold))
        else:
            own = fit(table.regression)
            scores, head, final = _classify(fitted, table, found, question, unit, own, skips)

    fitted.metrics.add(scores)
    if isinstance(model, str | os.PathLike):
        try:
            folder.write_findings(Path(model), fitted.metrics)
        except InputError as error:
            warn(f"The model's report isn't updated. {error}")
    about = fitted.metrics.about | {"Predicts": head.describe()}
    kept: Any = replace(fitted, metrics=replace(fitted.metrics, about=about, probes=[scores]))  # type: ignore[arg-type]
    classifier = (ItemClassifier if isinstance(kept, ItemModel) else Classifier)(kept, head, final)
    paths = (x for x in (model, labels) if isinstance(x, str | os.PathLike))
    classifier._sources = [Path(x).absolute() for x in paths]
    trained = scores.scores[TRAINED]
    return ProbeResult(
        metric=scores.metric,
        value=trained.value,
        interval=(trained.low, trained.high),
        baselines={name: scores.scores[name].value for name in (UNTRAINED, CLASSIC)},
        helped=scores.helped,
        summary=scores.summary,
        balanced_accuracy=scores.balanced_accuracy,
        confusion=scores.confusion,
        curve=scores.curve,
        detection=scores.detection,
        skipped=skips.paths,
        classifier=classifier,
    )


def _network(model: Any, device: str) -> CPCEncoder | ItemModel:
    if isinstance(model, str | os.PathLike):
        return load_network(model, device)
    if isinstance(model, Model) and isinstance(fitted := model._checked(), CPCEncoder | ItemModel):
        return fitted
    raise InputError(f"A {type(model).__name__} has no features. Probe a model such as CPC.")


def _check_options(
    background: bool,
    threshold: float | None,
    per: Per,
    hop: float | None,
    regression: bool,
    estimator: Any,
) -> None:
    check("threshold", threshold, Threshold)
    if threshold is not None and not background:
        raise InputError("threshold is for a detector of events. Add --background.")
    if background and (regression or hop or per not in ("item", "window", "event")):
        raise InputError(
            "A detector finds classes with a window around every frame. "
            "With --background, drop --regression, --hop and --per."
        )
    if background and not (estimator is None or hasattr(estimator, "predict_proba")):
        raise InputError("A detector needs an estimator that has predict_proba.")


def _classify(
    fitted: CPCEncoder,
    labels: Labels,
    recordings: list[Recording],
    question: Question,
    unit: Unit,
    fit: Fit,
    skips: Skips,
) -> tuple[ProbeScores, Head, Any]:
    domain = fitted.plan.domain
    classic, frame = domain.classic(), domain.frame_seconds
    width = fitted.objective.loss.context_width * (1 if unit.per == "frame" else 2)
    examples = make_examples(labels, recordings, unit, domain, width)
    check_values(examples.values, labels.table.name, question.target, labels.regression)

    trained = gather(fitted.blocks(recordings, skips, question.features), examples, unit, frame)
    readable = np.array([recording.name not in skips.paths for recording in recordings])
    if not readable.all():
        rows = readable[examples.recording]
        examples, trained = examples.take(rows), trained[rows]
        check_values(examples.values, labels.table.name, question.target, labels.regression)
    merged = replace(examples, recording=copies.find_and_report(recordings)[examples.recording])
    test = Probe(
        examples,
        make_split(merged, labels.regression, question.group, domain.defaults.memory),
        labels.regression,
        fit,
    )

    baselines = {
        UNTRAINED: (fitted.blocks(recordings, skips, question.features, trained=False), frame),
        CLASSIC: (read_blocks(classic, recordings, skips, "Reading"), classic.frame_seconds),
    }
    with progress("Probing trained features") as update:
        trials = {TRAINED: test.run(trained, update)}
        final = fit(trained, examples.values)
    for name, (blocks, seconds) in baselines.items():
        features = gather(blocks, examples, unit, seconds)
        with progress(f"Probing {name} features") as update:
            trials[name] = test.run(features, update)
    classes = None if labels.regression else np.unique(examples.values).tolist()
    unit = _unit_to_predict(unit, labels, examples, fitted)
    head = Head(question.target, question.features, unit, classes)
    return test.compare(question, trials, trained, domain.CLASSIC), head, final


def _unit_to_predict(unit: Unit, labels: Labels, examples: Examples, fitted: CPCEncoder) -> Unit:
    """New recordings have no stretches marked, so they get windows of a stretch's length."""
    frame = fitted.plan.domain.frame_seconds
    if unit.per == "window":
        return replace(unit, hop=None) if unit.hop == unit.window else unit
    if unit.per == "item" and ((labels.start > 0) | np.isfinite(labels.end)).mean() > 0.5:
        usual = float(np.median(examples.end - examples.start))
        return Unit("window", max(float(f"{usual:.2g}"), frame))
    return unit
