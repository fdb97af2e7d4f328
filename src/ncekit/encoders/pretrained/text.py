"""Feeding lines of any length to a pretrained network."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from ncekit.data.recordings import Floats, Recording
from ncekit.data.text.sources import Line, whole_lines
from ncekit.encoders.pretrained.encoder import PretrainedEncoder
from ncekit.encoders.pretrained.network import TOKENIZER, TextInput
from ncekit.encoders.text import TextEncoder
from ncekit.errors import need_extra
from ncekit.modalities.text import Text

SORTED_LINES, SORTED_CHARACTERS, BATCH_TOKENS = 1024, 1 << 18, 1024


class CountedText(Text, tag="text"):
    """Text whose lines are counted first, which is quick beside a large network's work."""

    def count_lines(self, recording: Recording) -> int | None:
        is_repeatable = self.fingerprint(recording) is not None
        return sum(1 for _ in whole_lines(recording.source.lines())) if is_repeatable else None


@dataclass(frozen=True)
class PretrainedText(PretrainedEncoder, TextEncoder):
    """A line past the network's limit is cut into windows, whose embeddings are averaged."""

    INSIDE, is_quick = "pretrained text", False

    @property
    def form(self) -> TextInput:
        assert isinstance(self.card.input, TextInput)
        return self.card.input

    @property
    def modality(self) -> Text:
        return CountedText()

    @property
    def parameters(self) -> int:
        return super().parameters - len(self.network.tensors[TOKENIZER])

    def vectors(self, lines: Iterable[Line]) -> Iterator[Floats]:
        texts, size = [], 0
        for text in whole_lines(lines):
            texts.append(text)
            if (size := size + len(text)) > SORTED_CHARACTERS or len(texts) == SORTED_LINES:
                yield self._embed(texts)
                texts, size = [], 0
        yield self._embed(texts)

    def rehearse(self, recordings: Sequence[Recording]) -> float:
        some = [x[:2000] for x in islice(whole_lines(recordings[0].source.lines()), 64)]
        self._embed(some)
        total = sum(len(text) + 8 for x in recordings for text in whole_lines(x.source.lines()))
        return (1 + sum(len(text) + 8 for text in some)) / (1 + total)

    @cached_property
    def _tokenizer(self) -> Any:
        need_extra("pretrained", self.card.name, "tokenizers")
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_buffer(self.network.tensors[TOKENIZER].numpy().tobytes())
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer

    def _windows(self, text: str) -> list[list[int]]:
        """Return the tokens of each window, with the network's own marks around them."""
        whole = self._tokenizer.encode(text.encode(errors="replace").decode())
        ids, inner = whole.ids, [n for n, x in enumerate(whole.sequence_ids) if x is not None]
        if len(ids) <= self.form.limit:
            return [ids or [0]]
        head, body, tail = np.split(ids, [inner[0], inner[-1] + 1])
        count = -(-len(body) // (self.form.limit - len(head) - len(tail)))
        return [[*head, *part, *tail] for part in np.array_split(body, count)]

    def _embed(self, texts: Sequence[str]) -> Floats:
        windows = [
            (n, torch.tensor(x)) for n, text in enumerate(texts) for x in self._windows(text)
        ]
        windows.sort(key=lambda window: -len(window[1]))
        totals, done = torch.zeros(len(texts), self.width), 0
        while done < len(windows):
            size = max(1, BATCH_TOKENS // len(windows[done][1]))
            rows, tokens = zip(*windows[done : (done := done + size)], strict=True)
            mask = pad_sequence([torch.ones_like(x) for x in tokens], batch_first=True)
            layers = self.network(pad_sequence(list(tokens), batch_first=True), mask)
            pooled = torch.cat([self._pool(states, mask) for states in layers], 1)
            totals.index_add_(0, torch.tensor(rows), pooled)
        counts = np.bincount([row for row, _ in windows], minlength=len(texts))
        means = totals / torch.from_numpy(counts)[:, None]
        if self.form.unit_length:
            parts = means.split([self.card.widths[n] for n in self.card.layers], 1)
            means = torch.cat([F.normalize(x) for x in parts], 1)
        return means.numpy()

    def _pool(self, states: Tensor, mask: Tensor) -> Tensor:
        if states.ndim == 2:
            return states
        match self.form.pooling:
            case "cls":
                return states[:, 0]
            case "lasttoken":
                return states[torch.arange(len(states)), mask.sum(1) - 1]
            case "max":
                return states.masked_fill(mask[..., None] == 0, -torch.inf).amax(1)
        return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
