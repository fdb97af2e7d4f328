"""A probe on labelled texts, and the classifier that it keeps."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np

from ncekit.data.archive import Written
from ncekit.data.labels import Request, labelled_rows
from ncekit.data.recordings import Floats
from ncekit.data.tables import read_table
from ncekit.data.text.sources import Rows, texts_of
from ncekit.data.text.tokens import Tokenizer
from ncekit.errors import InputError
from ncekit.evaluation.intervals import Array
from ncekit.evaluation.probe import Fit, Probe
from ncekit.evaluation.scores import CLASSIC, TRAINED, UNTRAINED, ProbeScores, Question
from ncekit.evaluation.splits import Examples, make_split
from ncekit.files import PathLike
from ncekit.models import folder
from ncekit.models.probing.head import Head
from ncekit.models.probing.judge import Judge, check_values
from ncekit.models.text.kinds import restore_lines
from ncekit.models.text.lines import LineModel, check_unit
from ncekit.progress import progress
from ncekit.settings.units import Unit


class TextClassifier:
    """Labels lines of text. It comes from `ncekit.probe`, or from `ncekit.load`."""

    def __init__(self, fitted: LineModel, head: Head, estimator: Any) -> None:
        self._fitted, self._head, self._judge = fitted, head, Judge(head, estimator)

    @property
    def classes_(self) -> Array | None:
        """The columns of `predict_proba`. None for a regression."""
        return self._judge.classes

    def predict(self, X: Any) -> Array:
        """A label, or a regression's value, for each line."""
        return self._judge.columns(self._judge.scores(self._fitted.transform(X, Unit())))["label"]

    def predict_proba(self, X: Any) -> Array:
        """(lines, classes)."""
        self._judge.check_probabilities()
        return self._judge.scores(self._fitted.transform(X, Unit()))

    def label(
        self,
        X: Any,
        output: PathLike,
        *,
        encoding: str | None = None,
        strict: bool = False,
        resume: bool = False,
    ) -> Written:
        """Stream labels, with paths, rows and probabilities, to a .npz, .parquet or .csv file."""
        fitted, judge = (
            replace(self._fitted, encoding=encoding or self._fitted.encoding),
            self._judge,
        )
        identity = repr(self._head) + judge.digest(self._width(fitted))

        def columns(rows: Floats) -> dict[str, Array]:
            # Not every estimator takes no rows.
            scores = judge.scores(rows if len(rows) else np.zeros((1, rows.shape[1]), np.float32))
            return judge.columns(scores[: len(rows)])

        return fitted.write(X, Path(output), columns, identity, strict, resume)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a model folder, with the encoder inside, which `ncekit.load` reads."""
        fitted, weights = self._fitted, self._judge.weights()
        folder.check_destination(Path(path), overwrite)
        config = {"model": "text-classifier", "inside": fitted.KIND, "head": self._head}
        config["network"], words = fitted.layout(), fitted.vocabulary.words
        folder.write(Path(path), config, fitted.weights() | weights, fitted.metrics, words)

    @classmethod
    def _restore(cls, stored: folder.Stored, device: str) -> Self:
        fitted, head = restore_lines(stored), stored.section("head", Head)
        return cls(fitted, head, Judge.stored_estimator(stored, head, cls._width(fitted)))

    @staticmethod
    def _width(fitted: LineModel) -> int:
        return int(next(fitted.vectors([])).shape[1])


def classify(
    fitted: LineModel, labels: Any, request: Request, question: Question, fit: Any
) -> tuple[ProbeScores, Head, Any]:
    """`fit` gives the estimator's `Fit`, when told whether it is for a regression."""
    check_unit("event" if request.background else question.per)
    rows = labelled_rows(read_table(labels, "text", request.encoding), request)
    texts = texts_of(rows.table)
    check_values(rows.values, rows.table.name, request.target, rows.regression)
    tokenizer = Tokenizer(tokenised=False, lower=True)
    tokens, seen = [tuple(tokenizer.tokens(text)) for text in texts], dict[Any, int]()
    # A repeated text is one recording, and so never lies on both sides.
    same = np.array([seen.setdefault(own, len(seen)) for own in tokens])
    if len(seen) < 2:
        raise InputError(f"{rows.table.name}: every text is the same. Label some that differ.")
    ends = np.zeros(len(same)), np.ones(len(same))
    examples = Examples(rows.values, np.arange(len(same)), same, *ends, rows.group, rows.test)
    split = make_split(examples, rows.regression, question.group, 1.0, "text")
    test, trials = Probe(examples, split, rows.regression, fit(rows.regression)), {}
    for name in (UNTRAINED, TRAINED):
        vectors = np.concatenate(list(fitted.vectors(Rows("", texts).lines(), name == TRAINED)))
        with progress(f"Probing {name} features") as update:
            trials[name] = test.run(vectors, update)
    with progress(f"Probing {CLASSIC} features") as update:
        trials[CLASSIC] = test.run(_counts(tokens), update, _tf_idf(rows.regression))
    classes = None if rows.regression else np.unique(rows.values).tolist()
    ordered = {name: trials[name] for name in (TRAINED, UNTRAINED, CLASSIC)}
    scores = test.compare(question, ordered, vectors, "TF-IDF")
    return scores, Head(request.target, "c", Unit(), classes), test.fit(vectors, rows.values)


def _counts(tokens: Sequence[tuple[str, ...]]) -> Any:
    """Of words, and of pairs of words."""
    from sklearn.feature_extraction.text import CountVectorizer

    def terms(own: tuple[str, ...]) -> list[str]:
        return [*own, *map(" ".join, pairwise(own))]

    return CountVectorizer(analyzer=terms, dtype=np.float32).fit_transform(tokens)


def _tf_idf(regression: bool) -> Fit:
    """The weights come from the training rows alone."""
    from sklearn.feature_extraction.text import TfidfTransformer
    from sklearn.feature_selection import VarianceThreshold
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    def fit(x: Any, y: Array) -> Any:
        last = Ridge() if regression else LinearSVC(random_state=0)
        return make_pipeline(VarianceThreshold(), TfidfTransformer(sublinear_tf=True), last).fit(
            x, y
        )

    return fit
