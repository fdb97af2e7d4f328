"""Choosing a layer, propagation and a source, with encoders whose worth is known."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import torch
from sklearn.linear_model import LinearRegression
from sklearn.metrics import balanced_accuracy_score, confusion_matrix
from sklearn.neighbors import KNeighborsClassifier
from sounds import field, write

import ncekit
from ncekit import InputError
from ncekit.data.dataset import Dataset
from ncekit.data.labels.table import LabelRequest
from ncekit.data.recordings import Skips
from ncekit.data.sound.modality import Sound
from ncekit.data.text.modality import Text
from ncekit.data.units import Unit
from ncekit.encoders.base import Part, TextEncoder
from ncekit.encoders.classic import Frames
from ncekit.evaluation.scores import ClassicMetrics, Question
from ncekit.labelling.selection import make_candidates, select
from ncekit.labelling.task import Procedure, choose, pick
from ncekit.labelling.validation import CrossValidation

pytestmark = pytest.mark.usefixtures("hasty")
RNG, CLASSES = np.random.default_rng(0), np.arange(900) % 3
NOISE = RNG.normal(size=(900, 12))
CLEAR = NOISE + 4 * np.eye(12)[CLASSES]
BLURRED = NOISE + 1.5 * np.eye(12)[CLASSES]
CIGARS = np.c_[np.eye(3)[CLASSES], RNG.uniform(-3, 3, (900, 3))] @ NOISE[:6] + NOISE / 30
# The classes differ a little, and unrelated clusters much.
CLUSTERS = RNG.normal(size=(25, 60))[RNG.integers(25, size=900)] + RNG.normal(0, 0.2, (900, 60))
MISLEADING = np.c_[np.eye(3)[CLASSES] + NOISE[:, :3] / 20, CLUSTERS]


@dataclass(frozen=True)
class Lookup(TextEncoder):
    """Gives the line "item n" row n of each of its layers."""

    INSIDE, title = "tf-idf", "layers"
    layers: tuple
    untrained: object = None

    def vectors(self, lines):
        yield np.hstack(self.layers)[[int(x.split()[1]) for x in lines]].astype("f4")

    def fingerprint(self):
        return str(id(self))

    def before_training(self):
        return self.untrained

    def parts(self):
        ends = np.cumsum([x.shape[1] for x in self.layers])
        return [
            Part(f"layer {n}", replace(self, layers=(x,)), slice(end - x.shape[1], end))
            for n, (x, end) in enumerate(zip(self.layers, ends, strict=True))
        ]


def encoder(*layers):
    return Lookup(ClassicMetrics.of("layers", {}), layers)


def model(*layers):
    return SimpleNamespace(_source=lambda: encoder(*layers))


def lines(numbers):
    return [f"item {n} here" for n in numbers]


def table(train, test=0):
    split = {"split": ["train"] * train + ["test"] * test} if test else {}
    return pl.DataFrame(
        {"text": lines(range(train + test)), "label": CLASSES[: train + test]} | split
    )


def whole_job(labels, *encoders, unlabelled=None):
    """Select as `label` does, among sources that are named by their numbers."""
    request = LabelRequest("label")
    labels = encoders[0].read_labels(labels, request, skips := Skips(True))
    data = unlabelled and Dataset.index(unlabelled, encoders[0].modality, skips, request.options)
    candidates = make_candidates(
        [(str(n), x) for n, x in enumerate(encoders)], labels.dataset, data
    )
    question = Question("label", "item", "c", None, keep="best")
    return select(candidates, labels, question, Unit(), calibrate=True, must_score=False)


@pytest.mark.parametrize("test", [0, 150])
def test_the_labels_choose_a_layer_and_the_classifier_holds_it_alone(test):
    result = ncekit.probe(model(NOISE, CLEAR, BLURRED), table(45, test))
    assert (result.layer, result.validated) == ("layer 1", True) and "layer 1" in result.summary
    assert result.value == result.kept_value > 0.9
    assert (result.classifier.predict(lines(range(900))) == CLASSES).mean() > 0.95


@pytest.mark.parametrize(("margin", "error", "kept"), [(0, 0, 1), (1, 0, 2), (5, 0, 0), (0, 1, 0)])
def test_the_default_is_left_only_on_evidence(margin, error, kept):
    samples = np.random.default_rng(0).normal(0, 0.1, 200)
    scores = np.array(
        [np.zeros(201), [0.06, *samples], [0.04, *samples / 10], [0.07, *2 * samples]]
    )
    task = SimpleNamespace(least_margin=margin, least_error=error, validate=lambda n, *_: scores[n])
    assert pick(task, range(4)) == kept


def test_an_equal_layer_or_source_does_not_replace_the_first():
    result = ncekit.probe(model(CLEAR, CLEAR), table(30), compare=[model(CLEAR)], keep="best")
    assert result.layer == "layer 0" and result.kept not in result.baselines


def test_a_fold_chooses_without_its_own_test_rows(monkeypatch):
    tested, real = [], CrossValidation.bootstrap

    def spy(self, *arguments):
        tested.append(set(self.examples.label))
        return real(self, *arguments)

    monkeypatch.setattr(CrossValidation, "bootstrap", spy)
    ncekit.probe(model(NOISE, BLURRED), table(30))
    *folds, last = (set(range(30)) - x for x in tested[::2])
    assert sorted(row for fold in folds for row in fold) == list(range(30)) and not last


def test_the_choice_of_a_source_never_sees_a_test_row():
    """The first source is useless on the training rows alone, and the second on the test rows."""
    is_training = np.arange(900)[:, None] < 45
    first, second = np.where(is_training, NOISE, CLEAR), np.where(is_training, CLEAR, NOISE)
    result = ncekit.probe(model(first), table(45, 300), compare=[model(second)], keep="best")
    assert result.kept_value == [*result.baselines.values()][-1] < 0.5
    assert ncekit.probe(model(second), table(45, 300)).confusion == result.confusion


def test_choosing_among_equals_is_not_credited_with_the_luckiest():
    """Each candidate guesses. The best of them on the test rows looks better than chance."""
    right = np.random.default_rng(0).random((40, 5, 30)) < 0.5

    class Guessing:
        folds, least_margin, least_error = 5, 0, 0

        def validate(self, number, fold, quick):
            return [np.delete(right[number], [] if fold is None else fold, 0).mean()]

    chosen = choose(Guessing(), [Procedure([n] * 5, n) for n in range(40)])
    score = np.mean([right[number, fold] for fold, number in enumerate(chosen.folds)])
    assert chosen.kept == right.mean((1, 2)).argmax() and score < right[chosen.kept].mean() - 0.02


def test_the_confusion_is_that_of_the_kept_source():
    result = ncekit.probe(model(NOISE), table(45), compare=[model(CLEAR)], keep="best")
    assert np.trace(result.confusion.counts) / 45 == result.kept_value > 0.9 > result.value


@pytest.mark.parametrize("each", [1, 2])
def test_too_few_labels_keep_the_defaults_and_say_so(each):
    result = ncekit.probe(model(NOISE, CLEAR), table(3 * each, 60), unlabelled=lines(range(300)))
    assert (result.layer, result.propagation.outcome) == ("layer 0", "kept")
    assert not result.validated and "couldn't be checked" in result.summary


def test_one_label_a_class_gives_a_cautious_classifier_and_no_score(monkeypatch):
    monkeypatch.setattr(Text, "REFITS", False)
    with pytest.raises(InputError, match="none can be held out"):
        ncekit.probe(model(CIGARS), table(3))
    found = whole_job(table(3), encoder(CIGARS), encoder(CLEAR), unlabelled=lines(range(600)))
    assert (found.evaluation.score, found.evaluation.kept) == (None, "0")
    assert "couldn't be checked" in found.evaluation.summary
    scores = found.head.scores(CIGARS[600:].astype("f4"))
    assert (scores.argmax(1) == CLASSES[600:]).mean() > 0.95 and scores.max(1).mean() < 0.75


@pytest.mark.parametrize(("features", "kept"), [(CIGARS, True), (MISLEADING, False)])
def test_validation_overrules_the_default_for_propagation(features, kept, monkeypatch):
    monkeypatch.setattr(Text, "REFITS", False)
    monkeypatch.setattr("ncekit.labelling.learner.FEW_LABELS", 0 if kept else 20)
    labels = table(15 if kept else 60, 200)
    result = ncekit.probe(model(features), labels, unlabelled=lines(range(300, 900)))
    assert result.propagation.outcome == ("kept" if kept else "not kept")
    assert result.value > 0.9 and not result.propagation.transductive


def test_test_items_among_the_unlabelled_never_give_their_labels():
    labels, sources = table(12, 150), model(NOISE, CLEAR)
    wrong = labels.with_columns(label=np.append(CLASSES[:12], RNG.permutation(CLASSES[12:162])))
    honest, other = (
        ncekit.probe(sources, x, unlabelled=lines(range(400))) for x in (labels, wrong)
    )
    assert honest.propagation.transductive and "new data may score lower" in honest.summary
    assert honest.value > 0.9 and other.value < 0.45 and honest.layer == other.layer
    said = [np.sum(x.confusion.counts, 0).tolist() for x in (honest, other)]
    assert said[0] == said[1]


@pytest.mark.parametrize(
    ("train", "count", "outcome"), [(12, 20, "little data"), (330, 900, "many labels")]
)
def test_unlabelled_data_that_is_not_used_is_explained(train, count, outcome):
    result = ncekit.probe(model(CLEAR), table(train), unlabelled=lines(range(count)))
    assert result.propagation.outcome == outcome and "unlabelled" in result.summary


@pytest.mark.parametrize("propagates", [False, True])
def test_the_whole_job_keeps_the_better_source_and_is_calibrated(propagates):
    unlabelled = lines(range(900)) if propagates else None
    found = whole_job(table(60), encoder(NOISE), encoder(BLURRED), unlabelled=unlabelled)
    scores = found.head.scores(BLURRED[60:].astype("f4"))
    right = scores.argmax(1) == CLASSES[60:]
    assert found.evaluation.kept == "1" and scores.max(1).mean() == pytest.approx(
        right.mean(), abs=0.1
    )
    np.testing.assert_allclose(found.held_out.probabilities.sum(1), 1)


@pytest.mark.parametrize(
    ("features", "helped", "words"),
    [
        ((CLEAR, NOISE), "yes", "Training helped"),
        ((CLEAR, CLEAR), "unclear", "untrained network did about as well"),
        ((BLURRED, CLEAR), "no", "untrained network did better"),
        ((NOISE, NOISE), "unclear", "always giving the same answer"),
    ],
)
def test_the_answer_is_in_plain_words(features, helped, words):
    trained = replace(encoder(features[0]), untrained=encoder(features[1]))
    source = SimpleNamespace(_source=lambda: trained)
    result = ncekit.probe(source, table(150), compare=["classic"])
    assert (result.helped, words in result.summary) == (helped, True)


def test_scores_are_scikit_learns():
    labels = table(90, 200).with_columns(label=np.minimum(CLASSES[:290], 1))
    truth, peer = labels["label"].to_numpy(), KNeighborsClassifier(3)
    said = peer.fit(BLURRED[:90], truth[:90]).predict(BLURRED[90:290])
    result = ncekit.probe(model(BLURRED), labels, estimator=peer)
    assert result.balanced_accuracy == pytest.approx(balanced_accuracy_score(truth[90:], said))
    assert result.confusion.counts == confusion_matrix(truth[90:], said).tolist()

    truth, peer = BLURRED[:290, 0] + NOISE[290:580, 0], LinearRegression()
    result = ncekit.probe(model(BLURRED), labels.with_columns(label=truth), estimator=peer)
    score = peer.fit(BLURRED[:90], truth[:90]).score(BLURRED[90:290], truth[90:])
    assert result.value == pytest.approx(score, abs=1e-4) and result.curve.labels == [90]


@pytest.mark.parametrize("flag", ["--regression", "--background"])
def test_propagation_is_refused_where_there_are_no_classes_of_items(flag, corpus, run):
    result = run("probe", "classic", corpus / "labels.csv", "--unlabelled", corpus, flag)
    assert result.status == 2 and "--unlabelled" in result.err


@pytest.mark.parametrize("per", [["item"], ["window", "--window", 0.2]])
def test_the_command_propagates_through_files_and_its_classifier_moves(per, corpus, run, tmp_path):
    command = "probe", "classic", corpus / "labels.csv", "--target", "word", "--per", *per
    data = corpus / "recordings"
    found = run(*command, "--unlabelled", data, "-o", tmp_path / "c", "--json").json["propagation"]
    page = (tmp_path / "c/report.html").read_text("utf-8")
    assert found["transductive"] and "new data may score lower" in page
    assert found["items"] == found["used"] == len(ncekit.load(tmp_path / "c").predict(data))
    missing = run(*command, "--unlabelled", tmp_path / "none")
    assert missing.status == 2 and "none" in missing.err


@dataclass(frozen=True)
class Bands(Frames):
    """Log-mel frames times each of some gains, as layers."""

    gains: tuple = (0.0, 1.0)

    def layers(self):
        layer = torch.nn.Linear(size := self.modality.channels, size * len(self.gains), bias=False)
        layer.weight.data = torch.cat([x * torch.eye(size) for x in self.gains])
        return [layer.requires_grad_(False)]

    def layout(self):
        return self.base, self.gains

    def parts(self):
        size = self.modality.channels
        return [
            Part(f"layer {n}", replace(self, gains=(x,)), slice(n * size, (n + 1) * size))
            for n, x in enumerate(self.gains)
        ]


def bands():
    return SimpleNamespace(_source=lambda: Bands(ClassicMetrics.of("", {}), Sound("fast", 8000)))


def test_a_layer_of_sound_has_its_own_means_and_deviations(corpus):
    result = ncekit.probe(bands(), corpus / "labels.csv", "word")
    whole = replace(bands()._source(), gains=(1.0,))
    alone = ncekit.probe(SimpleNamespace(_source=lambda: whole), corpus / "labels.csv", "word")
    assert (result.layer, result.confusion) == ("layer 1", alone.confusion)


def test_a_detector_chooses_its_layer(tmp_path):
    rows = []
    for seed in range(3):
        sound, starts = field(12, seed)
        rows += [(str(write(tmp_path / f"{seed}.wav", sound)), x, x + 0.3, "owl") for x in starts]
    marks = pl.DataFrame(rows, ["path", "start", "end", "label"], orient="row")
    result = ncekit.probe(bands(), marks, background=True)
    assert result.layer == "layer 1" and result.value > 0.7
