"""The classic features of text: TF-IDF of words and of pairs of words."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy import sparse

from ncekit.data.modality import Modality
from ncekit.data.recordings import Floats, Recording
from ncekit.data.text.sources import Line
from ncekit.data.text.tokens import WORDS
from ncekit.encoders.base import TextEncoder
from ncekit.errors import InputError
from ncekit.evaluation.linear import Fit, calibrated
from ncekit.evaluation.scores import ClassicMetrics
from ncekit.outputs import folder

# Embeddings are written whole, so they get only the commonest terms, of the first lines.
DENSE_TERMS, DENSE_LINES, LINES_AT_ONCE = 4096, 200_000, 1024


@dataclass(frozen=True)
class TfIdf(TextEncoder):
    """Gives sparse rows of unit length: 1 + log(count), times the term's inverse frequency."""

    INSIDE, METRICS = "tf-idf", ClassicMetrics
    title, is_sparse = "classic TF-IDF features", True

    terms: list[str]
    idf: Floats
    private: dict[str, int] = field(default_factory=dict)
    """The terms of just one line, such as a name, with its hash. They are never stored."""
    seen_elsewhere: frozenset[str] = frozenset()
    """The terms that unlabelled lines have too, so that one labelled line is enough for them."""

    @classmethod
    def for_data(cls, modality: Modality, recordings: Sequence[Recording], dense: bool) -> Self:
        counts, total, first_lines, shared = Counter[str](), 0, dict[str, int](), set[str]()
        for terms, line in islice(_distinct_terms(recordings), DENSE_LINES if dense else None):
            counts.update(terms)
            shared.update(x for x in terms if first_lines.setdefault(x, line) != line)
            total += 1
        if not (kept := sorted(x for x, _ in counts.most_common(DENSE_TERMS if dense else None))):
            raise InputError("The text is empty. Check the files.")
        about = {"Words": f"words and pairs of words, from {total:,} lines"}
        idf = _idf([counts[x] for x in kept], total)
        private = {x: first_lines[x] for x in kept if x not in shared}
        return cls(ClassicMetrics.of(cls.title, about), kept, idf, private)

    def for_classifier(self, unlabelled: Sequence[Recording] = ()) -> Self:
        """Keep only the terms of two or more different lines, labelled or not."""
        known, elsewhere = set(self.terms), set[str]()
        with suppress(InputError):  # Whatever goes on to use the file reports it.
            for terms, line in islice(_distinct_terms(unlabelled), DENSE_LINES):
                elsewhere.update(x for x in terms if x in known and self.private.get(x) != line)
        kept = [n for n, x in enumerate(self.terms) if x not in self.private or x in elsewhere]
        # With no term left, one that no line has gives the features a width.
        terms, idf = [self.terms[n] for n in kept] or [""], self.idf[kept or [0]]
        return replace(self, terms=terms, idf=idf, private={}, seen_elsewhere=frozenset(elsewhere))

    def fit(self, modality: Modality, recordings: Sequence[Recording]) -> Self:
        """Take the terms of the new labels' text."""
        self.check_kind(type(modality))
        return self.for_data(modality, recordings, dense=False).reading(self.options)

    def vectors(self, lines: Iterable[Line]) -> Iterator[Any]:
        rows = _terms(lines)
        yield sparse.csr_matrix((0, len(self.terms)), dtype=np.float32)
        while some := list(islice(rows, LINES_AT_ONCE)):
            counts = self._count(some)
            counts.data = (1 + np.log(counts.data)) * self.idf[counts.indices]
            lengths = np.sqrt(counts.power(2, dtype=np.float64).sum(1).A1)
            counts.data /= lengths.repeat(np.diff(counts.indptr))
            yield counts

    def head_fit(self, regression: bool, given: Fit | None) -> Fit:
        """Use the linear model that suits TF-IDF best, so that no estimator can weaken it."""
        from sklearn.linear_model import Ridge
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import FunctionTransformer, normalize
        from sklearn.svm import LinearSVC

        needed = np.array([1 if term in self.seen_elsewhere else 2 for term in self.terms])

        def fit(x: Any, y: Any) -> Any:
            with warnings.catch_warnings():  # Few labels of many classes look like a regression.
                warnings.filterwarnings("ignore", "The number of unique classes")
                return fit_loudly(x, y)

        def fit_loudly(x: Any, y: Any) -> Any:
            counts = np.bincount(x.indices, minlength=x.shape[1])
            last = Ridge() if regression else LinearSVC(random_state=0)
            if np.array_equal(idf := _idf(counts, x.shape[0]), self.idf):
                return last.fit(x, y) if regression else calibrated(last, x, y)
            # In a fold, the frequencies and the useful terms come from the training rows alone.
            change = sparse.diags(idf / self.idf * ((counts >= needed) & (counts < x.shape[0])))
            reweigh = FunctionTransformer(lambda rows: normalize(rows @ change))
            return make_pipeline(reweigh, last).fit(x, y)

        return fit

    def store(self, path: Path, config: dict[str, Any], more: folder.Weights) -> None:
        if self.private:
            raise InputError(
                "These features have words of a single line, which a model never holds. "
                "Call fit before save, which leaves those out."
            )
        super().store(path, config, more)

    def layout(self) -> None:
        return None

    def words(self) -> list[str]:
        return self.terms

    def weights(self) -> folder.Weights:
        return {"idf": self.idf[:, None]}

    @classmethod
    def restore(cls, stored: folder.StoredModel, device: str, **modules: Any) -> Self:
        idf = stored.matrix("idf", len(terms := stored.words or []))
        return cls(stored.decode_metrics(ClassicMetrics), terms, idf[:, 0])

    @cached_property
    def _columns(self) -> dict[str, int]:
        return {term: column for column, term in enumerate(self.terms)}

    def _count(self, lines: list[list[str]]) -> Any:
        """Count each line's known terms, as a sparse matrix."""
        columns = self._columns
        known = [[columns[term] for term in line if term in columns] for line in lines]
        starts = np.cumsum([0, *map(len, known)])
        entries = np.ones(starts[-1], np.float32), np.fromiter(chain(*known), np.int32), starts
        counts = sparse.csr_matrix(entries, (len(lines), len(self.terms)))
        counts.sum_duplicates()
        return counts


def _terms(lines: Iterable[Line]) -> Iterator[list[str]]:
    """Give each line's words and pairs of words. A very long line comes in several pieces."""
    words: list[str] = []
    for piece in lines:
        words += WORDS.tokens(piece)
        if not isinstance(piece, str) or piece.endswith("\n"):
            yield [*words, *map(" ".join, pairwise(words))]
            words = []


def _distinct_terms(recordings: Sequence[Recording]) -> Iterator[tuple[list[str], int]]:
    """Give each line's terms once each, and a hash by which a repeat of the line is known."""
    for recording in recordings:
        for terms in _terms(recording.source.lines()):
            yield list(dict.fromkeys(terms)), hash(tuple(terms))


def _idf(counts: Any, lines: int) -> Floats:
    return np.asarray(1 + np.log((1 + lines) / (1 + np.asarray(counts))), np.float32)
