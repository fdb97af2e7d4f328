"""A trained sentence encoder, and its form in a model folder."""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import torch
from msgspec import Meta
from torch import Tensor

from ncekit.data.recordings import Ints
from ncekit.data.text.subwords import subword_ids
from ncekit.data.text.tokens import Tokenizer
from ncekit.data.text.vocabulary import TokenNumberer
from ncekit.methods.sentences.network import FADINGS, SentenceEncoder, normalised
from ncekit.methods.words import Lookup, WordMetrics, WordSumEncoder
from ncekit.outputs import folder
from ncekit.training.corpus import stored_vocabulary
from ncekit.training.task import Tensors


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
