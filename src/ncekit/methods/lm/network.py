"""A recurrent language model: its objective, scoring, sampling, and its form in a model folder."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ncekit.data.options import Layout, TableOptions
from ncekit.data.recordings import Numbers, Recording, Skips
from ncekit.data.text.modality import Text
from ncekit.data.text.sources import Source, is_wrapped, join_tokens
from ncekit.data.text.tokens import END, UNKNOWN, Tokenizer, Vocabulary
from ncekit.encoders.destinations import TableOutput
from ncekit.encoders.passes import Parts, Written, write_rows
from ncekit.errors import warn
from ncekit.methods.lm.verdict import LanguageMetrics
from ncekit.methods.text import stored_vocabulary
from ncekit.nn.nce_linear import NCELinear
from ncekit.nn.recurrent import Recurrent
from ncekit.outputs import folder
from ncekit.outputs.tables import Columns
from ncekit.progress import progress
from ncekit.training.hardware import choose_device, seeded
from ncekit.training.network import StoredNetwork
from ncekit.training.task import Tensors

PIECE, MAX_TOKENS, MAX_SCORES, MANY_UNKNOWN = 8192, 300, 1 << 22, 0.25


class LanguageNetwork(nn.Module):
    """An LSTM from tokens (batch, time) to `head`'s input. Its word vectors are tied to `head`."""

    def __init__(self, head: NCELinear) -> None:
        super().__init__()
        self.head, width = head, head.in_features
        self.context = Recurrent(nn.LSTM, width, width, 0, 1)
        self.output = nn.Sequential(
            nn.Linear(width, width, bias=False), norm := nn.LayerNorm(width)
        )
        nn.init.normal_(head.weight, std=0.8 / width**0.5)
        nn.init.constant_(norm.weight, 0.5)

    def forward(
        self, ids: Tensor, state: Tensor | None = None, dropout: float = 0.0
    ) -> tuple[Tensor, Tensor]:
        """Return the hidden states, and the recurrent state to continue from.

        Dropout removes whole words, and the same channels at every time.
        """
        words = F.embedding(ids, self.head.weight, sparse=self.head.sparse)
        words = F.layer_norm(words, words.shape[2:])
        if dropout:
            words = words * _dropout_mask(words[:, :1], dropout)
            words = words * _dropout_mask(words[..., :1], dropout / 4)
        contexts, after = self.context(words, state)
        if dropout:
            contexts = contexts * _dropout_mask(contexts[:, :1], dropout)
        return self.output(contexts), after

    @torch.no_grad()
    def sample(
        self,
        vocabulary: Vocabulary,
        count: int,
        seed: int,
        prompt: str = "",
        temperature: float = 1.0,
    ) -> list[str]:
        """Draw `count` independent lines that begin with `prompt`, of up to `MAX_TOKENS` each."""
        device, opening = self.head.weight.device, vocabulary.tokenizer.tokens(prompt)
        start = torch.tensor([[END, *vocabulary.numberer().line(prompt)]], device=device)
        lines = [list(opening) for _ in range(count)]
        size = min(max(1, MAX_SCORES // len(vocabulary)), 1024)

        def drawn(hidden: Tensor) -> Tensor:
            sums = (self.head.log_prob(hidden) / temperature).softmax(1).cpu().double().cumsum(1)
            return torch.searchsorted(sums, torch.rand(len(sums), 1) * sums[:, -1:])

        with seeded(seed, 3), progress("Sampling") as update:
            for first in range(0, count, size):
                rows = torch.arange(first, min(first + size, count))
                hidden, state = (x.expand(len(rows), *x.shape[1:]) for x in self(start))
                for _ in range(MAX_TOKENS):
                    ids = drawn(hidden[:, -1])
                    if not len(rows := rows[going := ids[:, 0] != END]):
                        break
                    for row, number in zip(rows.tolist(), ids[going, 0].tolist(), strict=True):
                        lines[row].append(vocabulary.words[number])
                    hidden, state = self(ids[going].to(device), state[going.to(device)])
                update(first / count)
        return list(map(join_tokens, lines))


class LanguageObjective(nn.Module):
    """The loss of the next token. In training, each row continues that row of the last batch."""

    state: Tensor

    def __init__(self, network: LanguageNetwork, batch_size: int) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("state", torch.zeros(batch_size, network.context.state_width))

    def forward(self, ids: Tensor, dropout: Tensor) -> Tensor:
        before = self.state if self.training else None
        hidden, state = self.network(ids[:, :-1], before, float(dropout))
        if self.training:
            self.state = state.detach()
        loss: Tensor = self.network.head(hidden, ids[:, 1:])
        return loss


@dataclass(frozen=True)
class LineScores(Written):
    """What `write_scores` wrote, with totals over the whole text."""

    perplexity: float | None
    tokens: int
    unknown: int
    """How many of the tokens were scored as <unk>."""


@dataclass(frozen=True)
class TrainedLanguageModel(StoredNetwork):
    """A trained LSTM with its vocabulary and metrics, as a model folder holds it."""

    INSIDE, METRICS = "lm", LanguageMetrics

    vocabulary: Vocabulary
    network: LanguageNetwork
    metrics: LanguageMetrics

    @torch.no_grad()
    def sums(self, source: Source, layout: Layout) -> Iterator[Numbers]:
        """Give each line's log-probability, tokens and unknown tokens, as (lines, 3)."""
        state, last, done, carried = None, END, 0, np.zeros(3)
        for block in self.vocabulary.numberer().blocks(source.lines(), is_wrapped(source, layout)):
            ids = torch.tensor(np.append(last, block.ids), device=self.network.head.weight.device)
            logs = np.zeros(len(block.ids))
            for first in range(0, len(logs), PIECE):
                chunk = ids[first : first + PIECE + 1]
                hidden, state = self.network(chunk[None, :-1], state)
                logs[first : first + PIECE] = self.network.head.log_prob(hidden[0], chunk[1:]).cpu()
            values = (logs, np.ones(len(logs)), block.ids == UNKNOWN)
            size = block.lines - done + 1
            sums = np.stack(
                [np.bincount(block.rows - done, x, size) for x in values], 1, dtype=float
            )
            sums[0] += carried
            last, done, carried = int(ids[-1]), block.lines, sums[-1]
            yield sums[:-1]

    def write(
        self, data: Any, options: TableOptions, layout: Layout, output: TableOutput, strict: bool
    ) -> LineScores:
        """Write each line's scores, and return their totals."""
        totals: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))

        def compute(recordings: Sequence[Recording], skips: Skips) -> Parts:
            for block in Text().blocks(recordings, skips, lambda x: self.sums(x, layout)):
                totals[recordings[block.recording].name] += block.values.sum(0)
                rows = {"row": block.first + np.arange(len(block.values))}
                yield block.recording, rows | columns_of(block.values)

        written = write_rows(Text(), options, data, output, compute, None, strict)
        whole = [x for name, x in totals.items() if name not in written.skipped]
        log, tokens, unknown = np.sum(whole, 0).tolist()
        if unknown > MANY_UNKNOWN * tokens:
            warn(
                f"{unknown / tokens:.0%} of the tokens are unknown to the model, which makes the "
                f"perplexity look better. Its text was {self.vocabulary.tokenizer.describe()}."
            )
        perplexity = math.exp(-log / tokens) if tokens else None
        return LineScores(
            **vars(written), perplexity=perplexity, tokens=int(tokens), unknown=int(unknown)
        )

    def layout(self) -> Tokenizer:
        return self.vocabulary.tokenizer

    def words(self) -> list[str]:
        return self.vocabulary.words

    def weights(self) -> Tensors:
        return dict(self.network.state_dict())

    @classmethod
    def restore(cls, stored: folder.StoredModel, device: str, **modules: torch.nn.Module) -> Self:
        vocabulary = stored_vocabulary(stored, stored.section("network", Tokenizer))
        width = stored.matrix("head.weight", len(vocabulary)).shape[1]
        with seeded(0):
            network = LanguageNetwork(NCELinear(width, len(vocabulary)))
        with stored.loading_weights(has_user_modules=False):
            network.load_state_dict(stored.weights)
        return cls(
            vocabulary,
            network.to(choose_device(device)).eval(),
            stored.decode_metrics(LanguageMetrics),
        )


def columns_of(sums: Any) -> Columns:
    """Name the three sums of each line."""
    tokens, unknown = sums[:, 1:].T.astype(np.int64)
    return {"log_probability": sums[:, 0], "tokens": tokens, "unknown": unknown}


def _dropout_mask(like: Tensor, dropout: float) -> Tensor:
    return F.dropout(torch.ones_like(like), dropout)
