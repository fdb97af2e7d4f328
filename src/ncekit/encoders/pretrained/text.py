"""Feeding lines of any length to a pretrained network."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from ncekit.data.recordings import Floats, Recording
from ncekit.data.text.modality import Text
from ncekit.data.text.sources import Line, whole_lines
from ncekit.encoders.base import TextEncoder
from ncekit.encoders.pretrained import inputs
from ncekit.encoders.pretrained.encoder import PretrainedEncoder
from ncekit.encoders.pretrained.network import TOKENIZER, TextInput
from ncekit.errors import InputError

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

    def embed_sample(self, recordings: Sequence[Recording]) -> float:
        some = [x[:2000] for x in islice(whole_lines(recordings[0].source.lines()), 64)]
        self._embed(some)
        total = sum(len(text) + 8 for x in recordings for text in whole_lines(x.source.lines()))
        return (1 + sum(len(text) + 8 for text in some)) / (1 + total)

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_buffer(self.network.tensors[TOKENIZER].numpy().tobytes())
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer

    @cached_property
    def _prompt(self) -> list[int]:
        """The tokens of the prompt, with the marks before it."""
        if not self.form.prompt:
            return []
        ids, inner = self._encode("")
        return ids[: max(inner, default=-1) + 1]

    def _encode(self, text: str) -> tuple[list[int], list[int]]:
        """Return the tokens of the prompt and the text, and the places of all but the marks."""
        text = (self.form.prompt + text).encode(errors="replace").decode()
        whole = self._tokenizer.encode(text.lower() if self.form.lower_case else text)
        return whole.ids, [n for n, x in enumerate(whole.sequence_ids) if x is not None]

    def _windows(self, text: str) -> list[list[int]]:
        """Return the tokens of each window, with the prompt and the network's marks around them."""
        ids, inner = self._encode(text)
        if len(ids) <= self.form.limit:
            return [ids or [0]]
        start = max(inner[0], sum(x == y for x, y in zip(ids, self._prompt, strict=False)))
        head, body, tail = np.split(ids, [start, inner[-1] + 1])
        if (room := self.form.limit - len(head) - len(tail)) < 1:
            raise InputError(f"{self.card.name}: its prompt leaves no room. Choose another model.")
        return [[*head, *part, *tail] for part in np.array_split(body, -(-len(body) // room))]

    def _embed(self, texts: Sequence[str]) -> Floats:
        windows = [
            (n, torch.tensor(x)) for n, text in enumerate(texts) for x in self._windows(text)
        ]
        windows.sort(key=lambda window: -len(window[1]))
        form, tensors, done = self.form, self.network.tensors, 0
        totals: dict[int, torch.Tensor] = {}
        while done < len(windows):
            size = max(1, BATCH_TOKENS // len(windows[done][1]))
            rows, tokens = zip(*windows[done : (done := done + size)], strict=True)
            mask = pad_sequence([torch.ones_like(x) for x in tokens], batch_first=True)
            layers = self.network(pad_sequence(list(tokens), batch_first=True), mask)
            if not form.pools_prompt:  # A line that adds no token to the prompt keeps the last.
                first = (mask.sum(1, keepdim=True) - 1).clamp(max=len(self._prompt))
                mask *= torch.arange(mask.shape[1]) >= first
            for n, states in zip(self.card.layers, layers, strict=True):
                pooled = inputs.pool_tokens(
                    form, tensors, states, mask, n == len(self.card.widths) - 1
                )
                if n not in totals:
                    totals[n] = torch.zeros(len(texts), pooled.shape[1])
                totals[n].index_add_(0, torch.tensor(rows), pooled)
        if not texts:
            return np.zeros((0, self.width), np.float32)
        counts = torch.tensor([row for row, _ in windows]).bincount()[:, None]
        return torch.cat(
            [inputs.finish_lines(form, x / counts) for x in totals.values()], 1
        ).numpy()
