"""The classic features of text: TF-IDF of words and of pairs of words."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, normalize
from sklearn.svm import LinearSVC

from ncekit import folder
from ncekit.data.recordings import Floats, Recording
from ncekit.data.text.sources import Line
from ncekit.encoders.text import TextEncoder
from ncekit.errors import InputError
from ncekit.evaluation.linear import Fit, calibrated
from ncekit.evaluation.scores import ClassicMetrics
from ncekit.modalities.base import Modality
from ncekit.modalities.text import WORDS
from ncekit.training.task import Tensors

# Embeddings are written whole, so they get only the commonest terms, of the first lines.
DENSE_TERMS, DENSE_LINES, LINES_AT_ONCE = 4096, 200_000, 1024


@dataclass(frozen=True)
class TfIdf(TextEncoder):
    """Gives sparse rows of unit length: 1 + log(count), times the term's inverse frequency."""

    INSIDE, METRICS = "tf-idf", ClassicMetrics
    title, is_sparse = "classic TF-IDF features", True

    terms: list[str]
    idf: Floats

    @classmethod
    def for_data(cls, modality: Modality, recordings: Sequence[Recording], dense: bool) -> Self:
        lines = (terms for x in recordings for terms in _terms(x.source.lines()))
        counts, total = Counter[str](), 0
        for terms in islice(lines, DENSE_LINES if dense else None):
            counts.update(dict.fromkeys(terms, 1))
            total += 1
        if not (kept := sorted(x for x, _ in counts.most_common(DENSE_TERMS if dense else None))):
            raise InputError("The text is empty. Check the files.")
        about = {"Words": f"{len(kept):,} words and pairs of words, from {total:,} lines"}
        return cls(
            ClassicMetrics.of(cls.title, about), kept, _idf([counts[x] for x in kept], total)
        )

    def bind(self, modality: Modality, recordings: Sequence[Recording]) -> Self:
        """Take the terms of the new labels' text."""
        super().bind(modality, recordings)
        return self.for_data(modality, recordings, dense=False).reading(self.options)

    def vectors(self, lines: Iterable[Line]) -> Iterator[Any]:
        rows = _terms(lines)
        yield sparse.csr_matrix((0, len(self.terms)), dtype=np.float32)
        while some := list(islice(rows, LINES_AT_ONCE)):
            counts = self._counter.transform(some)
            counts.data = (1 + np.log(counts.data)) * self.idf[counts.indices]
            yield normalize(counts)

    def head_fit(self, regression: bool, given: Fit | None) -> Fit:
        """Use the linear model that suits TF-IDF best, so that no estimator can weaken it."""

        def fit(x: Any, y: Any) -> Any:
            counts = np.bincount(x.indices, minlength=x.shape[1])
            last = Ridge() if regression else LinearSVC(random_state=0)
            if np.array_equal(idf := _idf(counts, x.shape[0]), self.idf):
                return last.fit(x, y) if regression else calibrated(last, x, y)
            # In a fold, the frequencies and the useful terms come from the training rows alone.
            change = sparse.diags(idf / self.idf * ((counts > 0) & (counts < x.shape[0])))
            reweigh = FunctionTransformer(lambda rows: normalize(rows @ change))
            return make_pipeline(reweigh, last).fit(x, y)

        return fit

    def layout(self) -> None:
        return None

    def words(self) -> list[str]:
        return self.terms

    def weights(self) -> Tensors:
        return {"idf": torch.from_numpy(self.idf)[:, None]}

    @classmethod
    def restore(cls, stored: folder.StoredModel, device: str, **own: torch.nn.Module) -> Self:
        idf = stored.matrix("idf", len(terms := stored.words or []))
        return cls(stored.findings(ClassicMetrics), terms, idf[:, 0].numpy())

    @cached_property
    def _counter(self) -> Any:
        return CountVectorizer(analyzer=list, vocabulary=self.terms, dtype=np.float32)


def _terms(lines: Iterable[Line]) -> Iterator[list[str]]:
    """Give each line's words and pairs of words. A very long line comes in several pieces."""
    words: list[str] = []
    for piece in lines:
        words += WORDS.tokens(piece)
        if not isinstance(piece, str) or piece.endswith("\n"):
            yield [*words, *map(" ".join, pairwise(words))]
            words = []


def _idf(counts: Any, lines: int) -> Floats:
    return np.asarray(1 + np.log((1 + lines) / (1 + np.asarray(counts))), np.float32)
