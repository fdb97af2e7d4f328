"""The recipe of CPC on text."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from ncekit import processes
from ncekit.cpc.settings import CPCSettings
from ncekit.data import windows
from ncekit.data.options import TableOptions
from ncekit.data.recordings import Ints, Numbers
from ncekit.data.scratch import Stretches
from ncekit.data.text import sources
from ncekit.data.text.corpus import Corpus, read_corpus
from ncekit.data.text.layout import sentences
from ncekit.data.text.settings import Layout
from ncekit.data.text.sources import Source
from ncekit.data.text.tokens import (
    BLOCK,
    END,
    SPECIALS,
    Tokenizer,
    TokenNumberer,
    Vocabulary,
    subword_ids,
)
from ncekit.errors import InputError
from ncekit.methods.sentences.network import (
    CONTEXT,
    SentenceEncoder,
    SentenceObjective,
    SentenceVectors,
)
from ncekit.methods.words import WordMetrics, check_neighbours, check_next_sentence, neighbours
from ncekit.nn.cpc_loss import CPCLoss
from ncekit.outputs import folder
from ncekit.outputs import verdict as checks
from ncekit.training.corpus import vocabulary_rule
from ncekit.training.gradient import Batch, SparseTask
from ncekit.training.loop import Budget
from ncekit.training.recipe import Recipe

MAX_SENTENCE, SCAN, SUBSAMPLE, PAIRS = 64, 1 << 22, 1e-3, 4096
DISTANCES = [1, 1, 1, 2, 2, 3]
WIDTH, WINDOW, HORIZON, BATCH, NUM_NOISE, MAX_SENTENCES = 384, 12, 3, 32, 256, 1 << 14
LEARNING_RATE, TABLE_RATE, WEIGHT_DECAY = 2e-3, 15.0, 0.1
MIN_COUNT, BUCKETS, MAX_WORDS = 5, (256, 1 << 17), 200_000
PASSES, MIN_STEPS, MAX_STEPS = 8, 150, 2000
READ_A_MINUTE, MIN_READ, JUDGED = 5_000_000, 10_000_000, 256


@dataclass(frozen=True)
class Documents:
    """An index of the sentences and documents in a corpus that `_read_sentences` made."""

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


class SentenceRecipe(Recipe[CPCSettings, SentenceVectors]):
    """CPC on documents: a frame is a sentence, and the context predicts the sentences ahead."""

    def read(self) -> None:
        settings = self.settings
        self.window, self.horizon, self.batch_size = _sizes(settings)
        if processes.current().size > 1:
            raise InputError("Text trains in one process. Run this without torchrun.")
        found = sources.find(self.data, TableOptions.of(settings))
        # Subwords cope with any token, so text in any form can be read the same way.
        spaces = settings.tokens == "spaces"
        tokenizer = Tokenizer(spaces, not (spaces or settings.keep_case))
        minutes = settings.minutes or (settings.steps or MAX_STEPS) / 500
        limit = max(MIN_READ, READ_A_MINUTE * minutes)
        reader = partial(_read_sentences, settings.layout)
        corpus = self.enter(
            read_corpus(found, tokenizer, reader, self.skips, vocabulary_rule(self, 1), limit)
        )
        self.corpus, self.documents = corpus, Documents.of(corpus)
        self.training, self.held_out = _split(self.documents.stretches, self.window, self.rng)
        common = min(MAX_WORDS, int((corpus.counts[len(SPECIALS) :] >= MIN_COUNT).sum()))
        self.vocabulary = Vocabulary(tokenizer, corpus.vocabulary.words[: len(SPECIALS) + common])

    def build_task(self) -> SparseTask:
        all_words, width = self.corpus.vocabulary.words, int(self.settings.width or WIDTH) // 2
        folder.check_vocabulary(self.vocabulary.words, width)
        buckets = int(np.clip(len(all_words), *BUCKETS))
        self.pieces = torch.from_numpy(subword_ids(all_words, self.vocabulary.numbers, buckets))
        self.encoder = SentenceEncoder.new(len(self.vocabulary) + buckets, width, self.seed)
        self.negatives = negatives = self.settings.negatives_from or "batch"
        usual_noise = NUM_NOISE if negatives in ("batch", "recording") else None
        noise = self.settings.num_noise or usual_noise
        loss = CPCLoss(CONTEXT, CONTEXT, self.horizon, negatives_from=negatives, num_noise=noise)
        self.objective = SentenceObjective(self.encoder, self.pieces, loss)
        self.untrained = copy.deepcopy(self.objective).eval()
        self.judged = windows.tile(self.held_out, JUDGED, self.window, self.rng)
        return SparseTask(
            self.objective,
            lambda _, rng: self._batch(self.training, rng),
            [self._batch(self.held_out, self.rng) for _ in range(3)],
            tables=[(self.encoder.table, 0.0)],
            table_rate=TABLE_RATE,
            **self.task_options(LEARNING_RATE, WEIGHT_DECAY),
        )

    def usual_budget(self) -> Budget:
        steps = math.ceil(PASSES * self.training.length.sum() / (self.batch_size * self.window))
        return Budget(min(max(steps, MIN_STEPS), MAX_STEPS))

    def data_identity(self) -> str:
        return self.corpus.identity

    @torch.no_grad()
    def assess(self) -> SentenceVectors:
        objective, encoder, vocabulary = self.objective.cpu().eval(), self.encoder, self.vocabulary
        ids, lengths, *_ = self.documents.batch(self.judged, self.window, self.rng)
        scores, overlap = objective.forecast(ids, lengths), self.untrained.overlap(ids, lengths)
        tokens = np.append(0, self.documents.tokens(self.judged))
        distinct, unseen = np.unique(tokens, return_inverse=True)
        vectors = encoder.words(self.pieces[distinct])
        queries, keys = objective.neighbour(vectors).numpy(), vectors.numpy()
        nearby = check_neighbours(unseen, queries, keys)
        ahead = check_next_sentence(scores.numpy(), overlap.numpy())
        verdict = checks.conclude(
            [checks.training(self.run), nearby, *ahead],
            "On held-out text the model picks the next sentence, and a word's neighbours, better "
            "than chance.",
            "That is about prediction only. To see if the features help with your labels, "
            "run ncekit probe.",
        )
        size = len(vocabulary)
        near = neighbours(vocabulary.words, encoder.words(self.pieces[:size]).numpy())
        metrics = WordMetrics(*self.common_metrics(verdict), near)
        return SentenceVectors(metrics, vocabulary, encoder, self.seed)

    def describe(self) -> dict[str, str]:
        whole = windows.predictable(self.documents.stretches)
        return {
            "Model": f"CPC on text; {self.encoder.table.numel():,} parameters",
            "Words": f"{len(self.vocabulary) - len(SPECIALS):,} with a vector of their own, and "
            f"subwords for all; {self.vocabulary.tokenizer.describe()}",
            "Features": f"{2 * self.encoder.table.shape[1]} for a line",
            "Task": f"predict {self.horizon} ahead in windows of {self.window} sentences; "
            f"negatives: {self.negatives}",
            "Data": f"{self.corpus.describe(self.skips)}; {whole.length.sum():,} sentences in "
            f"{len(whole):,} document{'s' * (len(whole) > 1)}, of which "
            f"{self.held_out.length.sum():,} are held out",
        }

    def _batch(self, part: Stretches, rng: np.random.Generator) -> Batch:
        places = windows.draw(part, self.batch_size, self.window, rng)
        return self.documents.batch(places, self.window, rng)


def _read_sentences(layout: Layout, source: Source, numberer: TokenNumberer) -> Iterator[Ints]:
    """Yield blocks of token numbers, with `END` after each sentence and another after a document.

    A sentence of over `MAX_SENTENCE` words is cut into several.
    """
    ids: list[int] = []
    for sentence in sentences(source, layout):
        words = [] if sentence is None else [n for n in numberer.line(sentence) if n != END]
        for first in range(0, len(words), MAX_SENTENCE):
            ids += [*words[first : first + MAX_SENTENCE], END]
        ids += [END] * (sentence is None)
        if len(ids) > BLOCK:
            yield np.array(ids)
            ids = []
    yield np.array([*ids, END])


def _sizes(settings: CPCSettings) -> tuple[int, int, int]:
    """Return the window and the horizon in sentences, and the number of windows in a step."""
    window = settings.window or max(WINDOW, 2 * (settings.horizon or 0))
    horizon, rows = settings.horizon or min(HORIZON, window - 1), int(settings.batch_size or BATCH)
    too_large = rows * window * horizon > 8 * MAX_SENTENCES
    if window % 1 or horizon % 1 or not 1 <= horizon < window or too_large:
        raise InputError(
            "For text, --window and --horizon count whole sentences. The window must be longer, "
            f"and their product with --batch-size at most {8 * MAX_SENTENCES:,}."
        )
    return int(window), int(horizon), rows


def _split(whole: Stretches, window: int, rng: np.random.Generator) -> tuple[Stretches, Stretches]:
    """Split documents into training and held-out parts, or refuse if they are too few."""
    if len(usable := windows.predictable(whole)):
        training, held_out = windows.hold_out(usable, window, rng)
        if len(training) and len(held_out):
            return training, held_out
    raise InputError(
        "There are too few sentences in a row to both train on and hold out. CPC needs documents "
        "of several sentences, and some thousands in all. For separate lines, use fit word2vec."
    )
