"""Trained word vectors: looking them up, and their forms on disk."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Annotated, Self

import numpy as np
import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.nn import functional as F

from ncekit.data.recordings import Ints
from ncekit.data.text.tokens import UNKNOWN, Tokenizer, TokenNumberer
from ncekit.errors import InputError
from ncekit.methods.text import (
    Lookup,
    WordMetrics,
    WordSumEncoder,
    hashed_vectors,
    stored_vocabulary,
)
from ncekit.outputs import folder
from ncekit.outputs.output import Output
from ncekit.settings import Between, check
from ncekit.training.task import Tensors


@dataclass(frozen=True)
class _VectorSpec:
    tokenizer: Tokenizer
    seed: Annotated[int, Meta(ge=0, lt=2**32)]


@dataclass(frozen=True)
class WordVectors(WordSumEncoder):
    """Trained word vectors. A line's embedding is the mean vector of its known words."""

    INSIDE, FADINGS = "vectors", (1.0,)

    table: Tensor
    """Zeros for a special token that the text doesn't have."""
    seed: int

    @property
    def first(self) -> int:
        """The first real word's number. Text with its own <unk> keeps it as one."""
        return UNKNOWN + (not self.table[UNKNOWN].any())

    @property
    def module(self) -> nn.Module:
        module: nn.Module = nn.Embedding.from_pretrained(self.table[self.first :].clone())
        return module

    def before_training(self) -> Self:
        rows, width = self.table.shape
        return replace(self, table=first_vectors(np.arange(rows), width, self.seed))

    def reader(self) -> tuple[TokenNumberer, Lookup]:
        def lookup(ids: Ints) -> Tensor:
            return (
                F.pad(self.table[ids], (0, 1), value=1.0) * torch.from_numpy(ids > UNKNOWN)[:, None]
            )

        return self.vocabulary.numberer(), lookup

    def finish(self, totals: Tensor) -> Tensor:
        return totals[:, 0, :-1] / totals[:, 0, -1:].clamp(min=1)

    def number(self, word: str) -> int:
        """Return a word's row in the table. An unknown word is an error that suggests others."""
        numbers, normal = self.vocabulary.numbers, self.vocabulary.tokenizer.normal(str(word))
        if (number := numbers.get(word, numbers.get(normal, 0))) < self.first:
            close = get_close_matches(normal.lower(), self.vocabulary.words[self.first : 50_000])
            hint = f"Try {' or '.join(map(repr, close))}." if close else "Try a commoner word."
            raise InputError(f"The model has no vector for {word!r}. {hint}")
        return number

    def nearest(
        self, plus: Sequence[str], minus: Sequence[str], count: int
    ) -> list[tuple[str, float]]:
        """Return the other words nearest to the sum of `plus` less `minus`, with their cosines."""
        check("n", count, Annotated[int, Between(1)])
        added, taken = ([self.number(word) for word in words] for words in (plus, minus))
        query = F.normalize(
            self._unit_vectors[added].sum(0) - self._unit_vectors[taken].sum(0), dim=0
        )
        cosines = self._unit_vectors @ query
        cosines[[*range(self.first), *added, *taken]] = -torch.inf
        best = cosines.topk(min(int(count), int(cosines.isfinite().sum())))
        words = (self.vocabulary.words[n] for n in best.indices.tolist())
        return list(zip(words, best.values.tolist(), strict=True))

    def write_vectors(self, output: Output) -> int:
        """Write word2vec's text or binary format, and return the number of words."""
        if (suffix := (path := output.path).suffix.lower()) not in (".vec", ".txt", ".bin"):
            raise InputError(f"{path}: name a file that ends in .vec for text, or .bin for binary.")
        words, rows = self.vocabulary.words[self.first :], self.table[self.first :].numpy()
        if spaced := [word for word in words if word.split() != [word]]:
            raise InputError(
                f"The token {spaced[0]!r} is empty or has a space, which word2vec's formats can't "
                "hold. Join its parts, as in new_york, and fit again."
            )
        form = " ".join(["%.9g"] * rows.shape[1])
        with output.writing() as temporary, temporary.open("wb") as file:
            file.write(b"%d %d\n" % rows.shape)
            for word, row in zip(words, rows.astype("<f4"), strict=True):
                values = (
                    row.tobytes() if suffix == ".bin" else (form % tuple(row.tolist())).encode()
                )
                file.write(word.encode(errors="replace") + b" " + values + b"\n")
        return len(words)

    def layout(self) -> _VectorSpec:
        return _VectorSpec(self.vocabulary.tokenizer, self.seed)

    def weights(self) -> Tensors:
        return {"vectors": self.table}

    @classmethod
    def restore(cls, stored: folder.StoredModel, device: str, **modules: torch.nn.Module) -> Self:
        layout = stored.section("network", _VectorSpec)
        vocabulary = stored_vocabulary(stored, layout.tokenizer)
        table = torch.from_numpy(stored.matrix("vectors", len(vocabulary)))
        return cls(stored.decode_metrics(WordMetrics), vocabulary, table, layout.seed)

    @cached_property
    def _unit_vectors(self) -> Tensor:
        return F.normalize(self.table)


def first_vectors(ids: Ints, width: int, seed: int) -> Tensor:
    """Return these words' initial vectors, which depend only on their numbers and the seed."""
    return hashed_vectors(np.asarray(ids), width, seed) / width
