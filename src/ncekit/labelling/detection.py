"""A probe that learns marked events against all other time, and is tested as it will be used."""

from functools import partial
from typing import Any

import numpy as np

from ncekit.data import copies
from ncekit.data.frames import read_blocks
from ncekit.data.labels import BACKGROUND, Labels
from ncekit.data.recordings import Ints, Numbers, Recording, Skips
from ncekit.errors import InputError, warn
from ncekit.evaluation.detection import compare
from ncekit.evaluation.probe import Fit
from ncekit.evaluation.scores import CLASSIC, TRAINED, UNTRAINED, ProbeScores, Question
from ncekit.evaluation.timeline import make_timeline
from ncekit.features.store import FeatureStore
from ncekit.labelling.examples import locate, owners_of
from ncekit.labelling.head import Head
from ncekit.labelling.marks import Marks
from ncekit.labelling.trial import Trial
from ncekit.methods.cpc.encoder import CPCEncoder
from ncekit.settings.units import Unit

# Thirty times scikit-learn's penalty. Less fits the events that an annotator has overlooked.
PENALTY = 30.0


def detect(
    fitted: CPCEncoder,
    labels: Labels,
    recordings: list[Recording],
    question: Question,
    window: float | None,
    fit: Fit,
    skips: Skips,
) -> tuple[ProbeScores, Head, Any]:
    """The scores, and the head and estimator that all the marks give."""
    domain, features = fitted.plan.domain, question.features
    frame, memory, classic = domain.frame_seconds, domain.defaults.memory, domain.classic()
    found = [recordings[n] for n in np.unique(owners_of(labels, recordings)) if n >= 0]
    recordings, stretches = _without_copies(found, locate(labels, found, frame))
    seconds = np.array([x.seconds for x in recordings])
    marks = Marks.of(labels, stretches, seconds.sum(), frame, (window, memory / 2))
    rows = (owners := stretches[0]) >= 0
    groups, test = (x if x is None else x[rows] for x in (labels.group, labels.test))
    noun, gap = question.group or "recording", memory + marks.window
    timeline = make_timeline(seconds, marks.events, owners[rows], groups, test, noun, gap)
    _check_hearing(labels, *domain.hearing)

    kept, skips.batched = FeatureStore(recordings, skips), len(recordings) > 1

    def trial(name: str, identity: str, compute: Any, *sizes: Any) -> Trial:
        kept.hold(identity)
        blocks = partial(kept.blocks, identity, compute, title=f"Probing {name} features")
        return Trial(blocks, *sizes, marks, timeline, fit)  # type: ignore[call-arg]

    # The running mean tells a recording's start, and one site from another, and not an event.
    sizes = frame, fitted.width(features), fitted.steady_width * (features == "c")
    embed = partial(fitted.blocks, skips=skips, features=features)
    read = partial(read_blocks, classic, skips=skips, title="Reading")
    trials = {
        TRAINED: trial(TRAINED, fitted.digest() + features, embed, *sizes),
        UNTRAINED: trial(
            UNTRAINED, fitted.digest(False) + features, partial(embed, trained=False), *sizes
        ),
        CLASSIC: trial(CLASSIC, repr(classic), read, classic.frame_seconds, classic.channels, 0),
    }
    events = {}
    for name, own in trials.items():
        windows, complete = own.sample()
        if len(whole := [x for x in found if x.name not in skips.causes]) < len(found):
            return detect(fitted, labels, whole, question, window, fit, skips)
        if missing := set(range(1 + len(marks.classes))) - set(windows.kinds):
            raise InputError(
                f"{labels.table.name}: has no whole window of "
                f"{[BACKGROUND, *marks.classes][min(missing)]!r}. Shorten --window, or mark more."
            )
        windows = windows if complete else own.mine_hard_negatives(windows)
        events[name] = own.events(windows)
        if name == TRAINED:
            final = fit(windows.values, windows.kinds)

    names = [x.name + (f", recording {x.part}" if x.part else "") for x in recordings]
    scores = compare(question, events, marks.events, timeline, names, marks.classes, domain.CLASSIC)
    assert scores.detection
    unit, classes = Unit("window", marks.window), [BACKGROUND, *marks.classes]
    return (
        scores,
        Head(question.target, features, unit, list(classes), scores.detection.threshold),
        final,
    )


def _without_copies(
    recordings: list[Recording], stretches: tuple[Ints, Numbers, Numbers]
) -> tuple[list[Recording], tuple[Ints, Numbers, Numbers]]:
    """The distinct recordings, and the stretches with those of a copy moved to its original."""
    distinct, numbers = np.unique(copies.find_and_report(recordings), return_inverse=True)
    owners = np.append(numbers, -1)[stretches[0]]  # A row without a recording keeps its −1.
    return [recordings[n] for n in distinct], (owners, *stretches[1:])


def _check_hearing(labels: Labels, low: float, high: float) -> None:
    if labels.table.files is None:
        return
    bottom, top = (labels.table.numbers(column) for column in ("low", "high"))
    if outside := np.count_nonzero((top > 0) & (top < low) | (bottom > high)):
        warn(
            f"{labels.table.name}: {outside:,} marks lie outside the model's {low:,g} to "
            f"{high:,g} Hz. Fit it again with another --band or --rate."
        )
