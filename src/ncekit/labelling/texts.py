"""A probe on labelled texts, with TF-IDF as the classic baseline."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ncekit.data.labels import Request, labelled_rows, read_label_table
from ncekit.data.text.sources import Rows, texts_of
from ncekit.data.text.tokens import Tokenizer
from ncekit.encoders.text import TextEncoder
from ncekit.evaluation.intervals import Array
from ncekit.evaluation.probe import Fit
from ncekit.evaluation.scores import CLASSIC, TRAINED, UNTRAINED, ProbeScores, Question
from ncekit.labelling.head import Head
from ncekit.labelling.items import FitFor, compare


def classify(
    fitted: TextEncoder, labels: Any, request: Request, question: Question, fit: FitFor
) -> tuple[ProbeScores, Head, Any]:
    rows = labelled_rows(read_label_table(labels, "text", request), request)
    texts, tokenizer = texts_of(rows.table), Tokenizer(tokenised=False, lower=True)
    tokens, features = [tuple(tokenizer.tokens(text)) for text in texts], dict[str, Any]()
    for name in (TRAINED, UNTRAINED):
        vectors = fitted.vectors(Rows("", texts).lines(), name == TRAINED)
        features[name] = np.concatenate(list(vectors)), fit(rows.regression)
    features[CLASSIC] = _counts(tokens) if any(tokens) else None, _tf_idf(rows.regression)
    return compare(rows, tokens, features, question, "text", "TF-IDF")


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
