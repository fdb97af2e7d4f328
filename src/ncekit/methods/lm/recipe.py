"""The recipe of a language model."""

import math
import time
from dataclasses import dataclass, replace

import numpy as np
import torch

from ncekit.data.recordings import Floats, Ints
from ncekit.data.text.corpus import Corpus
from ncekit.data.text.vocabulary import END
from ncekit.methods.lm import verdict
from ncekit.methods.lm.initialisation import initialise_from_counts
from ncekit.methods.lm.modules import LanguageNetwork, LanguageObjective
from ncekit.methods.lm.network import TrainedLanguageModel, sample
from ncekit.methods.settings import LanguageSettings
from ncekit.nn.nce_linear import NCELinear
from ncekit.training.corpus import read_lines, vocabulary_rule
from ncekit.training.gradient import Batch
from ncekit.training.loop import Budget
from ncekit.training.recipe import Recipe, count_parameters
from ncekit.training.sparse import SparseTask

BATCH, WINDOW, NUM_NOISE, NOISE_POWER = 32, 20, 512, 0.75
LEARNING_RATE, TABLE_RATE, MAX_DROPOUT, DROPOUT_PASSES = 3e-3, 1.3, 0.45, 7.0
# Word vectors fade over a few passes, so their decay follows the size of the text.
DECAY_A_PASS, TABLE_DECAY, OTHER_DECAY = 22.0, (0.03, 0.15), 10 / 3
PASSES, MIN_STEPS, MAX_STEPS, PATIENCE = 6, 300, 8000, 6
READ_A_MINUTE, MIN_READ, COUNTING_MINUTES = 3_000_000, 5_000_000, 0.5
PARTS, MAX_HELD_OUT, COUNTED_TOKENS = 8, 12_288, 2_000_000
# Scores that a validation, and the closing evaluation, may compute.
VALIDATION_SCORES, JUDGED_SCORES = 2e7, 1e9


@dataclass(frozen=True)
class CorpusSplit:
    """The corpus in `PARTS` parts of `size` tokens, each ending with held-out tokens."""

    corpus: Corpus
    size: int
    held_length: int

    @classmethod
    def of(cls, corpus: Corpus) -> "CorpusSplit":
        most = min(MAX_HELD_OUT, JUDGED_SCORES / len(corpus.vocabulary), corpus.length / 10)
        return cls(corpus, corpus.length // PARTS, max(2, int(most / PARTS)))

    @property
    def window(self) -> int:
        """How many tokens a row of a batch predicts."""
        return min(WINDOW, self.size - self.held_length - 1)

    @property
    def windows(self) -> int:
        """How many windows make one pass over the training tokens."""
        return PARTS * ((self.size - self.held_length - 1) // self.window)

    def batch(self, step: int, rows: int) -> Ints:
        """Return tokens (rows, window + 1). Rows continue those of the last step, as states do."""
        numbers = (np.arange(rows) * self.windows // rows + step) % self.windows
        part, place = np.divmod(numbers, self.windows // PARTS)
        firsts = (part * self.size + place * self.window).tolist()
        return np.stack([self.corpus.read(first, self.window + 1) for first in firsts])

    def training(self, count: int) -> Ints:
        """Return up to `count` training tokens from the start of each part, (parts, tokens)."""
        count = min(count, self.size - self.held_length)
        return np.stack([self.corpus.read(n * self.size, count) for n in range(PARTS)])

    def held_out(self) -> Ints:
        """Return the held-out tokens, (parts, tokens)."""
        firsts = self.size * np.arange(1, PARTS + 1) - self.held_length
        return np.stack([self.corpus.read(first, self.held_length) for first in firsts.tolist()])


class LanguageModelRecipe(Recipe[LanguageSettings, TrainedLanguageModel]):
    """An LSTM that predicts each next word, with a sampled loss in place of the softmax."""

    def read(self) -> None:
        self.batch_size = int(self.settings.batch_size or BATCH)
        limit = max(MIN_READ, self.read_limit(self.batch_size * WINDOW, READ_A_MINUTE, MAX_STEPS))
        self.corpus = read_lines(self, vocabulary_rule(self, self.settings.min_count), limit)
        self.split, words = CorpusSplit.of(self.corpus), len(self.corpus.vocabulary)
        self.held_out = self.split.held_out()
        self.counted = self.split.training(COUNTED_TOKENS // PARTS)
        self.counts = self.corpus.counts - np.bincount(self.held_out.ravel(), minlength=words)
        self.scored_length = max(32, int(VALIDATION_SCORES / words / PARTS))

    def build_task(self) -> SparseTask:
        settings, words = self.settings, len(self.counts)
        self.num_noise = int(settings.num_noise or NUM_NOISE)
        sizes, loss = (int(settings.width), words, self.counts), settings.objective
        if loss == "softmax":
            head = NCELinear(*sizes, objective=loss)
        else:
            head = NCELinear(*sizes, self.num_noise, objective=loss, power=NOISE_POWER, sparse=True)
        self.network, began = LanguageNetwork(head), time.monotonic()
        if words > 4 * settings.width and (settings.minutes or math.inf) >= COUNTING_MINUTES:
            initialise_from_counts(head.weight, self.counted, self.rng)
        self.counting_seconds = time.monotonic() - began

        decay = float(np.clip(DECAY_A_PASS * self.batch_size / self.split.windows, *TABLE_DECAY))
        return SparseTask(
            LanguageObjective(self.network, self.batch_size),
            self._batch,
            [[torch.from_numpy(self.held_out[:, : self.scored_length]), torch.tensor(0.0)]],
            tables=list(zip(head.parameters(), (decay, 0.0), strict=True)),
            table_rate=TABLE_RATE,
            **self.task_options(LEARNING_RATE, OTHER_DECAY * decay),
        )

    def usual_budget(self) -> Budget:
        steps = PASSES * self.split.windows // self.batch_size
        return Budget(min(max(steps, MIN_STEPS), MAX_STEPS), patience=PATIENCE)

    def budget(self) -> Budget:
        """Count the time that the first word vectors took as training."""
        seconds = (budget := super().budget()).seconds
        return replace(budget, seconds=seconds and max(1e-3, seconds - self.counting_seconds))

    def data_identity(self) -> str:
        return self.corpus.identity

    def assess(self) -> TrainedLanguageModel:
        network, vocabulary = self.network.eval(), self.corpus.vocabulary
        self.run.seconds += self.counting_seconds
        seen_logs, seen_log_z, _ = _score_tokens(network, self.split.training(self.scored_length))
        # Dropout leaves the scores a little high once it is off. No probability moves with them.
        shift = float(seen_log_z.mean()) if self.settings.objective == "binary" else None
        if shift and network.head.bias is not None:
            network.head.bias.data -= shift
        logs, log_z, ends = _score_tokens(network, self.held_out)
        training = float(seen_logs.mean()), self.counts, self.counted
        evidence = verdict.LMEvidence(self.held_out, logs, log_z, ends, *training, shift, self.run)
        common = self.describe(), self.describe_hardware(), self.skips.paths
        metrics = verdict.make_metrics(evidence, *common, sample(network, vocabulary, 5, 0))
        return TrainedLanguageModel(vocabulary, network, metrics)

    def describe(self) -> dict[str, str]:
        loss, size = self.settings.objective, count_parameters(self.network)
        passes = self.run.steps * self.batch_size / self.split.windows
        noise = f", with {self.num_noise:,} noise words" * (loss != "softmax")
        return {
            "Model": f"an LSTM of {self.settings.width} with tied word vectors; {size}",
            "Objective": loss + " NCE" * (loss in ("ranking", "binary")) + noise,
            "Words": self.corpus.describe_words(),
            "Data": f"{self.corpus.describe(self.skips)}; held out {self.held_out.size:,}, and "
            f"made {passes:.3g} passes over the rest",
        }

    def _batch(self, step: int, _: np.random.Generator) -> Batch:
        """Return a step's tokens and its dropout, which rises once the text comes round again."""
        repeats = max(0, step * self.batch_size / self.split.windows - 1)
        usual = MAX_DROPOUT * -math.expm1(-repeats / DROPOUT_PASSES)
        dropout = float(usual if self.settings.dropout is None else self.settings.dropout)
        return [torch.from_numpy(self.split.batch(step, self.batch_size)), torch.tensor(dropout)]


@torch.no_grad()
def _score_tokens(network: LanguageNetwork, tokens: Ints) -> list[Floats]:
    """Return the log-probability, log Z and chance of a line end at all tokens but the first."""
    ids, head = torch.from_numpy(tokens).to(network.head.weight.device), network.head
    log_z = head.log_z(hidden := network(ids[:, :-1])[0])
    logs, ends = (head.score(hidden, x) - log_z for x in (ids[:, 1:], 0 * ids[:, 1:] + END))
    return [x.cpu().numpy() for x in (logs, log_z, ends.exp())]
