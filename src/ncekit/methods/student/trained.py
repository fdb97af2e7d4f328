"""Trained students: each is the usual encoder of its data, with a verdict beside its teacher."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
from torch import nn

from ncekit.catalogue import short_name
from ncekit.cpc.encoder import CPCEncoder
from ncekit.cpc.prediction import directions
from ncekit.evaluation.intervals import Array, mean
from ncekit.evaluation.scores import Probed
from ncekit.methods.images.network import ImageNetwork, StudentNetwork
from ncekit.methods.images.trained import ImageNetworkSpec, Neighbours, TrainedImageEncoder, nearest
from ncekit.outputs import verdict as checks
from ncekit.outputs.verdict import Check, Run, Verdict

MIN_HELD_OUT, NEAREST, LEVEL = 16, 10, 0.99
# Below this share of the teacher's variance, a student has learned nothing of use.
MIN_EXPLAINED = 0.05
PENALTIES = np.logspace(-3, 1, 9)


@dataclass(frozen=True)
class Cost:
    """What a network takes to keep and to run."""

    parameters: int
    speed: float
    """Seconds of sound, or images, in a second."""


@dataclass(frozen=True)
class Fidelity:
    """How closely some features follow the teacher's on held-out items. Each is a share."""

    explained: float
    """Of the teacher's variance, by a linear map that is fitted on training items."""
    picked: float
    """Of the items whose own teacher's features are the nearest to that map's answer."""
    neighbours: float
    """Of an item's nearest training items by the teacher that are also its nearest by these."""


@dataclass(frozen=True)
class TeacherComparison:
    """A student beside its teacher. It is all that a student keeps of the teacher."""

    source: str
    """The teacher, as a SOURCE."""
    revision: str
    teacher: Cost
    student: Cost
    speed_unit: str
    item: str
    """What was held out, such as "image"."""
    held_out: int
    trained: Fidelity
    untrained: Fidelity


@dataclass
class StudentMetrics(Probed):
    PAGE = "student.html"

    comparison: TeacherComparison
    coverage: float
    """The share of the input that the teacher and the student were given."""
    neighbours: list[Neighbours]

    def shareable(self) -> Self:
        return replace(super().shareable(), neighbours=[])

    def side_by_side(self) -> list[tuple[str, ...]]:
        """List each measure with the teacher's figure and the student's."""
        both, rows = self.comparison, []
        for probe in self.probes:
            named = {short_name(name): score for name, score in probe.scores.items()}
            if theirs := named.get(short_name(both.source)):
                title = f"{probe.title.capitalize()} for {probe.question.target}"
                values = theirs.value, probe.scores[probe.first].value
                rows.append((f"{title}, {probe.labels:,} labels", *map(probe.show, values)))
        costs = both.teacher, both.student
        return [
            *rows,
            ("Parameters", *(f"{x.parameters:,}" for x in costs)),
            ("Size in float32", *(f"{4 * x.parameters / 1e6:,.1f} MB" for x in costs)),
            ("Speed", *(f"{float(f'{x.speed:.2g}'):,g}{both.speed_unit}" for x in costs)),
        ]

    def findings(self) -> list[tuple[str, str]]:
        lines = (f"{x}: teacher {a}, student {b}" for x, a, b in self.side_by_side())
        return [*super().findings(), *(("Compared", line) for line in lines)]

    def details(self) -> dict[str, Any]:
        figures = {"coverage": self.coverage, "comparison": asdict(self.comparison)}
        return figures | super().details()


@dataclass(frozen=True)
class SplitFeatures:
    """One network's features of the same training items and held-out items, a row for each."""

    seen: Array
    unseen: Array


@dataclass(frozen=True)
class SoundStudent(CPCEncoder):
    """CPC's causal network of sound, as a teacher trained it."""

    INSIDE, METRICS = "sound-student", StudentMetrics


@dataclass(frozen=True)
class ImageStudentSpec(ImageNetworkSpec):
    """The sizes of a student of images."""

    def build(self, encoder: nn.Module | None) -> ImageNetwork:
        return StudentNetwork(self.size, self.width, encoder)


@dataclass(frozen=True)
class ImageStudent(TrainedImageEncoder):
    """A small convolutional network, as a teacher trained it."""

    INSIDE, METRICS, SPEC = "image-student", StudentMetrics, ImageStudentSpec


def judge(
    student: SplitFeatures,
    untrained: SplitFeatures,
    teacher: SplitFeatures,
    data: Check,
    run: Run,
    probe: str,
) -> tuple[Verdict, Fidelity, Fidelity]:
    """Return the verdict, and the fidelity of the student and of the untrained network.

    A student can copy a teacher's features of noise, so the check `data` must find more than noise
    in the input. `probe` is the command that compares the two on labels.
    """
    (after, ours), (before, baseline) = (_fidelity(x, teacher) for x in (student, untrained))
    found = [checks.training(run), _check_teacher(teacher)]
    found.append(checks.collapse(directions(student.unseen), "inputs aren't blank or alike"))
    if len(ours) < MIN_HELD_OUT:
        found += [
            checks.too_few("held-out data", len(ours), MIN_HELD_OUT, "items", "Give more data.")
        ]
    else:
        found += [data, _check_following(ours, run), _check_untrained(ours, baseline)]
    verdict = checks.conclude(
        found,
        "On held-out data the student follows its teacher's features, better than before training.",
        f"To compare the two on your labels, run: {probe}",
    )
    return verdict, after, before


def _fidelity(ours: SplitFeatures, teacher: SplitFeatures) -> tuple[Fidelity, Array]:
    """Compare features with the teacher's, and also return each held-out item's explained share."""
    centre = teacher.seen.mean(0)
    truth = (teacher.unseen - centre).astype(float)
    guesses = _regress(ours, teacher.seen - centre)
    # Each item counts alike, and the mean of the training items explains nothing.
    explained = (np.square(truth) - np.square(truth - guesses)).sum(1)
    explained /= np.square(truth).sum(1).mean() + 1e-12
    scores = guesses @ (truth / (np.linalg.norm(truth, axis=1, keepdims=True) + 1e-12)).T
    best = scores >= scores.max(1, keepdims=True)
    count = max(1, min(NEAREST, len(ours.seen) // NEAREST))
    near = [nearest(x.unseen, x.seen, count) for x in (ours, teacher)]
    shared = (near[0][:, :, None] == near[1][:, None]).sum((1, 2)) / count
    shares = explained, best.diagonal() / best.sum(1), shared
    return Fidelity(*(float(x.mean()) for x in shares)), explained


def _check_teacher(teacher: SplitFeatures) -> Check:
    count = directions(np.concatenate([teacher.seen, teacher.unseen]))
    if count < checks.MIN_DIRECTIONS:
        finding = "The teacher's features of this data are all equal, or lie on one line."
        advice = "Check that the inputs aren't blank or alike, or try another --teacher or --layer."
        return Check("teacher", "fail", finding, advice)
    return Check("teacher", "pass", f"The teacher's features use about {count:.0f} directions.")


def _check_following(explained: Array, run: Run) -> Check:
    share = mean(explained, level=LEVEL)
    finding = f"The student's features explain {max(share.value, 0):.0%} of the teacher's variance."
    if share.low > 0 and share.value > MIN_EXPLAINED:
        return Check("following", "pass", finding)
    advice = "Give more data, or try another --teacher or --layer."
    return checks.no_lead("following", run, finding, "That is next to nothing.", advice)


def _check_untrained(explained: Array, baseline: Array) -> Check:
    finding = f"Before training they explained {max(baseline.mean(), 0):.0%}."
    if mean(explained - baseline, level=LEVEL).low > 0:
        return Check("untrained", "pass", finding)
    advice = "Train for longer, add data, or take a teacher that knows more than the input shows."
    return Check("untrained", "doubt", f"{finding} The student isn't clearly better.", advice)


def _regress(features: SplitFeatures, targets: Array) -> Array:
    """Predict the unseen items' targets by ridge regression. Leave-one-out sets its penalty."""
    from sklearn.linear_model import RidgeCV

    seen, unseen = (np.nan_to_num(x).astype(float) for x in (features.seen, features.unseen))
    spread = seen.std(0) + 0.1 * seen.std(0).mean() + 1e-6
    ridge = RidgeCV(PENALTIES * len(seen)).fit(seen / spread, targets.astype(float))
    return np.reshape(ridge.predict(unseen / spread), (len(unseen), -1))
