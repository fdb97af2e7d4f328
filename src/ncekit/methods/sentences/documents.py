"""A corpus as sentences in documents, and windows of those as batches."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from ncekit.data.cache import Stretches
from ncekit.data.recordings import Ints, Numbers
from ncekit.data.text.corpus import Corpus
from ncekit.data.text.layout import sentences
from ncekit.data.text.settings import Layout
from ncekit.data.text.sources import Source
from ncekit.data.text.vocabulary import BLOCK, END, TokenNumberer
from ncekit.training.gradient import Batch

MAX_WORDS, SCAN, SUBSAMPLE, PAIRS = 64, 1 << 22, 1e-3, 4096
DISTANCES = [1, 1, 1, 2, 2, 3]


def read_sentences(layout: Layout, source: Source, numberer: TokenNumberer) -> Iterator[Ints]:
    """Yield blocks of token numbers, with `END` after each sentence and another after a document.

    A sentence of over `MAX_WORDS` words is cut into several.
    """
    ids: list[int] = []
    for sentence in sentences(source, layout):
        words = [] if sentence is None else [n for n in numberer.line(sentence) if n != END]
        for first in range(0, len(words), MAX_WORDS):
            ids += [*words[first : first + MAX_WORDS], END]
        ids += [END] * (sentence is None)
        if len(ids) > BLOCK:
            yield np.array(ids)
            ids = []
    yield np.array([*ids, END])


@dataclass(frozen=True)
class Documents:
    """An index of the sentences and documents in a corpus that `read_sentences` made."""

    corpus: Corpus
    starts: Ints
    """Where each sentence begins, and then where the last one ends."""
    stretches: Stretches
    """The documents, in which a frame is a sentence."""
    keep: Numbers
    """Each word's chance of being in a pair."""

    @classmethod
    def of(cls, corpus: Corpus) -> "Documents":
        blocks = range(0, corpus.length, SCAN)
        ends = [n + np.flatnonzero(corpus.read(n, SCAN) == END) for n in blocks]
        starts = np.append(0, np.concatenate(ends) + 1)
        breaks = np.append(np.flatnonzero(np.diff(starts) == 1), len(starts) - 1)
        firsts = np.append(0, breaks[:-1] + 1)
        stretches = Stretches(np.arange(len(firsts)), 0 * firsts, firsts, breaks - firsts)
        keep = np.sqrt(SUBSAMPLE * corpus.length / np.maximum(corpus.counts, 1))
        return cls(corpus, starts, stretches, keep)

    def tokens(self, places: Stretches) -> Ints:
        """Return the tokens of these runs of sentences, joined end to end."""
        spans = self.starts[np.stack([places.offset, places.offset + places.length], 1)]
        return np.concatenate([self.corpus.read(first, stop - first) for first, stop in spans])

    def batch(self, places: Stretches, window: int, rng: np.random.Generator) -> Batch:
        """Return words, sentences' lengths (windows, time), documents, and pairs of near words."""
        tokens, lengths = self.tokens(places), np.zeros((len(places), window), np.int64)
        real = np.arange(window) < places.length[:, None]
        lengths[real] = np.diff(np.flatnonzero(tokens == END), prepend=-1) - 1
        ids, owners = tokens[tokens != END], np.arange(len(places)).repeat(lengths.sum(1))
        kept = np.flatnonzero(rng.random(len(ids)) < self.keep[ids])
        kept = kept if len(kept) > len(ids) // 4 else np.arange(len(ids))
        firsts = rng.integers(len(kept), size=min(PAIRS, 2 * len(kept)))
        seconds = firsts + rng.choice(DISTANCES, len(firsts))
        pairs = kept[np.minimum([firsts, seconds], len(kept) - 1)]
        pairs = pairs[:, (owners[pairs[0]] == owners[pairs[1]]) & (pairs[0] < pairs[1])]
        return [torch.from_numpy(x) for x in (ids, lengths, places.recording, pairs)]
