"""An encoder of sentences, the objective that trains it, and its form in a model folder."""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np
import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.nn import functional as F

from ncekit.data.recordings import Ints
from ncekit.data.text.tokens import Tokenizer, TokenNumberer, subword_ids
from ncekit.losses import info_nce
from ncekit.methods.words import Lookup, WordMetrics, WordSumEncoder, hashed_vectors, sentence_sums
from ncekit.nn.cpc_loss import CPCLoss
from ncekit.nn.recurrent import Recurrent
from ncekit.outputs import folder
from ncekit.training.corpus import stored_vocabulary
from ncekit.training.task import Tensors

# A sentence is the sum of its words, beside a sum in which its first few count most.
FADINGS = (1.0, 0.7)
CONTEXT, INITIAL_SCALE, WORD_DROPOUT, WORD_WEIGHT, WORD_BATCH = 128, 0.5, 0.1, 3.0, 128


class SentenceEncoder(nn.Module):
    """A table of word and subword vectors. A word's vector is its pieces' sum, normalised."""

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.table = nn.Parameter(table)

    @classmethod
    def new(cls, rows: int, width: int, seed: int) -> "SentenceEncoder":
        """Make an untrained encoder, which the same seed always reproduces."""
        return cls(INITIAL_SCALE * hashed_vectors(np.arange(rows), width, seed))

    def words(self, pieces: Tensor) -> Tensor:
        """Return word vectors. `pieces` has each word's row, then its subwords' rows, then −1."""
        real = pieces >= 0
        counts = real.sum(1)
        subwords = counts - real[:, 0].long()
        weights = subwords.clamp(min=1).rsqrt()[:, None].repeat(1, real.shape[1])
        weights[:, 0] = 1
        rows, which = pieces[real].long().unique(return_inverse=True)
        table = F.embedding(rows, self.table, sparse=True)
        totals = F.embedding_bag(
            which, table, counts.cumsum(0) - counts, mode="sum", per_sample_weights=weights[real]
        )
        return F.layer_norm(totals, totals.shape[1:])


class SentenceObjective(nn.Module):
    """CPC's loss over sentences, plus InfoNCE between nearby words.

    A corpus has twenty times as many words as sentences, and from sentences alone the encoder
    learns little more than who wrote them.
    """

    pieces: Tensor

    def __init__(self, encoder: SentenceEncoder, pieces: Tensor, loss: CPCLoss) -> None:
        super().__init__()
        width = encoder.table.shape[1]
        self.encoder, self.loss = encoder, loss
        self.register_buffer("pieces", pieces, persistent=False)
        self.project = nn.Linear(len(FADINGS) * width, CONTEXT)
        self.context = Recurrent(nn.LSTM, CONTEXT, CONTEXT, 0, 1)
        self.neighbour = nn.Linear(width, width, bias=False)
        nn.init.normal_(self.neighbour.weight, std=0.01 / width**0.5)

    def forward(self, ids: Tensor, lengths: Tensor, documents: Tensor, pairs: Tensor) -> Tensor:
        """Return the loss of a batch of windows of sentences.

        The tokens `ids` fill sentences of `lengths` (windows, time), and `pairs` are the positions
        of nearby words among them.
        """
        words, which = self._words(ids)
        latents = self._latents(words, which, lengths)
        contexts = self.context(latents)[0]
        used = self.loss._if_used(documents)
        loss: Tensor = self.loss(contexts, latents, mask=lengths > 0, recordings=used)
        if size := min(WORD_BATCH, pairs.shape[1]):
            first, second = which[pairs[:, : pairs.shape[1] // size * size]].view(2, -1, size)
            queries, keys = F.embedding(first, self.neighbour(words)), F.embedding(second, words)
            loss = loss + WORD_WEIGHT * info_nce(queries, keys, symmetric=True)
        return loss

    def forecast(self, ids: Tensor, lengths: Tensor) -> Tensor:
        """Score each window's prediction against each one's last sentence, (windows, windows)."""
        latents, rows = self._latents(*self._words(ids), lengths), torch.arange(len(lengths))
        last = (lengths > 0).sum(1) - 1
        queries = self.loss._predict(self.context(latents)[0][rows, last - 1])[:, 0]
        return queries @ latents[rows, last].T

    def overlap(self, ids: Tensor, lengths: Tensor) -> Tensor:
        """Score the same pairs as `forecast` by their shared words. Rare words count most."""
        words, which = self._words(ids)
        words = words * (len(ids) / which.bincount()).log()[:, None]
        totals = sentence_sums(words, which, lengths.flatten(), [1.0]).view(*lengths.shape, -1)
        keys = totals[torch.arange(len(lengths)), (lengths > 0).sum(1) - 1]
        return F.normalize(totals.sum(1) - keys) @ F.normalize(keys).T

    def _words(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Return the vectors of the distinct tokens, and each token's row among them."""
        distinct, which = ids.unique(return_inverse=True)
        return self.encoder.words(self.pieces[distinct]), which

    def _latents(self, words: Tensor, which: Tensor, lengths: Tensor) -> Tensor:
        words = words * F.dropout(torch.ones_like(words[:, :1]), WORD_DROPOUT, self.training)
        vectors = normalised(sentence_sums(words, which, lengths.flatten(), FADINGS))
        return F.layer_norm(self.project(vectors), [CONTEXT]).view(*lengths.shape, -1)


@dataclass(frozen=True)
class _SentenceSpec:
    tokenizer: Tokenizer
    buckets: Annotated[int, Meta(ge=1)]
    seed: Annotated[int, Meta(ge=0, lt=2**32)]


@dataclass(frozen=True)
class SentenceVectors(WordSumEncoder):
    """Embeds a line from its words' subwords, and the vectors of the words in the vocabulary."""

    INSIDE, FADINGS = "sentences", FADINGS

    encoder: SentenceEncoder
    seed: int

    @property
    def buckets(self) -> int:
        return len(self.encoder.table) - len(self.vocabulary)

    @property
    def module(self) -> SentenceEncoder:
        return self.encoder

    def before_training(self) -> Self:
        rows, width = self.encoder.table.shape
        return replace(self, encoder=SentenceEncoder.new(rows, width, self.seed))

    def reader(self) -> tuple[TokenNumberer, Lookup]:
        words, numbers = [""], dict[str, int]()

        def number(word: str) -> int:
            if numbers.setdefault(word, len(words)) == len(words):
                words.append(word)
            return numbers[word]

        def lookup(ids: Ints) -> Tensor:
            pieces = subword_ids([words[n] for n in ids], self.vocabulary.numbers, self.buckets)
            return self.encoder.words(torch.from_numpy(pieces))

        return TokenNumberer(self.vocabulary.tokenizer, number), lookup

    def finish(self, totals: Tensor) -> Tensor:
        return normalised(totals)

    def layout(self) -> _SentenceSpec:
        return _SentenceSpec(self.vocabulary.tokenizer, self.buckets, self.seed)

    def weights(self) -> Tensors:
        return {"table": self.encoder.table.detach()}

    @classmethod
    def restore(cls, stored: folder.StoredModel, device: str, **modules: torch.nn.Module) -> Self:
        layout = stored.section("network", _SentenceSpec)
        vocabulary = stored_vocabulary(stored, layout.tokenizer)
        encoder = SentenceEncoder(stored.matrix("table", len(vocabulary) + layout.buckets))
        return cls(stored.findings(WordMetrics), vocabulary, encoder, layout.seed)


def normalised(totals: Tensor) -> Tensor:
    """Normalise each of a sentence's `sentence_sums`, and join them into one vector."""
    return F.layer_norm(totals, totals.shape[2:]).flatten(1)
