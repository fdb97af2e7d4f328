"""Encoders of lines of text."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ncekit.data.frames import Block
from ncekit.data.recordings import Floats, Ints, Recording, Skips
from ncekit.data.text.modality import Text
from ncekit.data.text.sources import Line
from ncekit.data.text.vocabulary import END, TokenNumberer, Vocabulary
from ncekit.encoders.base import Encoder
from ncekit.methods.sentences.network import sentence_sums
from ncekit.methods.word_checks import WordMetrics

Lookup = Callable[[Ints], Tensor]


@dataclass(frozen=True)
class TextEncoder(Encoder):
    is_quick = True

    @property
    def modality(self) -> Text:
        return Text()

    @property
    def width(self) -> int:
        return int(next(self.vectors([])).shape[1])

    def vectors(self, lines: Iterable[Line]) -> Iterator[Any]:
        """Give a row for every line, however long, and for blank ones too, in one piece or more."""
        raise NotImplementedError

    def blocks(self, recordings: Sequence[Recording], skips: Skips) -> Iterator[Block]:
        return self.modality.blocks(recordings, skips, lambda source: self.vectors(source.lines()))


@dataclass(frozen=True)
class WordSumEncoder(TextEncoder):
    """Embeds a line by weighted sums of its words' vectors."""

    FADINGS: ClassVar[tuple[float, ...]]
    """For each sum, a word's weight over that of the word before."""
    METRICS = WordMetrics

    vocabulary: Vocabulary

    def words(self) -> list[str]:
        return self.vocabulary.words

    def reader(self) -> tuple[TokenNumberer, Lookup]:
        """Return the maps from text to numbers, and from those to word vectors."""
        raise NotImplementedError

    def finish(self, totals: Tensor) -> Tensor:
        """Turn the sums, (lines, fadings, width), to embeddings."""
        raise NotImplementedError

    @torch.no_grad()
    def vectors(self, lines: Iterable[Line]) -> Iterator[Floats]:
        numberer, lookup = self.reader()
        done = earlier = 0
        carried: Tensor | float = 0.0
        for block in numberer.blocks(lines):
            ids, rows = block.ids[block.ids != END], block.rows[block.ids != END] - done
            lengths = np.bincount(rows, minlength=block.lines - done + 1)
            distinct, which = np.unique(ids, return_inverse=True)
            given = torch.from_numpy(which), torch.from_numpy(lengths)
            totals = sentence_sums(lookup(distinct), *given, self.FADINGS, earlier)
            totals[0] += carried
            earlier = int(lengths[-1]) + earlier * (len(lengths) == 1)
            carried, done = totals[-1], block.lines
            yield self.finish(totals[:-1]).numpy()
