"""A language model's fit, from text to a trained network and its verdict."""

import math
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ncekit import folder
from ncekit.data.recordings import Floats, Ints, Skips
from ncekit.data.text.corpus import Choice, Corpus
from ncekit.data.text.numbering import END
from ncekit.evaluation import language
from ncekit.methods.corpus import by_lines, check_enough, checkpoint_at
from ncekit.methods.lm.network import TrainedLanguageModel, sample
from ncekit.methods.lm.start import start_from_counts
from ncekit.nn.language import LanguageNetwork, LanguageObjective
from ncekit.nn.nce_linear import NCELinear
from ncekit.settings.text import LanguageSettings
from ncekit.training.gradient import Batch
from ncekit.training.hardware import choose_device, choose_precision, describe, seeded
from ncekit.training.loop import Budget, train
from ncekit.training.sparse import SparseTask

BATCH, WINDOW, NUM_NOISE, NOISE_POWER = 32, 20, 512, 0.75
LEARNING_RATE, TABLE_RATE, MOST_DROPOUT, DROPOUT_PASSES = 3e-3, 1.3, 0.45, 7.0
# Word vectors fade over a few passes, so their decay follows the size of the text.
DECAY_A_PASS, TABLE_DECAY, OTHER_DECAY = 22.0, (0.03, 0.15), 10 / 3
PASSES, MIN_STEPS, MAX_STEPS, PATIENCE = 6, 300, 8000, 6
READ_A_MINUTE, MIN_READ, COUNTING_MINUTES = 3_000_000, 5_000_000, 0.5
PARTS, MAX_HELD_OUT, COUNTED_TOKENS = 8, 12_288, 2_000_000
# Scores that a validation, and the closing evaluation, may compute.
VALIDATION_SCORES, JUDGED_SCORES = 2e7, 1e9


@dataclass(frozen=True)
class Parts:
    """The corpus in equal parts, of which each ends with held-out tokens."""

    corpus: Corpus
    size: int
    held: int

    @classmethod
    def of(cls, corpus: Corpus) -> "Parts":
        most = min(MAX_HELD_OUT, JUDGED_SCORES / len(corpus.vocabulary), corpus.length / 10)
        return cls(corpus, corpus.length // PARTS, max(2, int(most / PARTS)))

    @property
    def window(self) -> int:
        return min(WINDOW, self.size - self.held - 1)

    @property
    def windows(self) -> int:
        return PARTS * ((self.size - self.held - 1) // self.window)

    def batch(self, step: int, rows: int) -> Ints:
        """Each row goes on where it ended, so that its state carries over."""
        numbers = (np.arange(rows) * self.windows // rows + step) % self.windows
        part, place = np.divmod(numbers, self.windows // PARTS)
        firsts = (part * self.size + place * self.window).tolist()
        return np.stack([self.corpus.read(first, self.window + 1) for first in firsts])

    def starts(self, count: int) -> Ints:
        """Of each part's training tokens, up to `count`."""
        count = min(count, self.size - self.held)
        return np.stack([self.corpus.read(n * self.size, count) for n in range(PARTS)])

    def held_out(self) -> Ints:
        ends = range(self.size, PARTS * self.size + 1, self.size)
        return np.stack([self.corpus.read(end - self.held, self.held) for end in ends])


def fit(
    settings: LanguageSettings, data: Any, checkpoint: Path | None, resume: bool
) -> TrainedLanguageModel:
    device, skips = choose_device(settings.device), Skips(settings.strict)
    precision, rows = (
        choose_precision(settings.precision, device),
        int(settings.batch_size or BATCH),
    )
    steps = settings.steps or (math.inf if settings.minutes else MAX_STEPS)
    usable = min(steps * rows * WINDOW, READ_A_MINUTE * (settings.minutes or math.inf))
    with by_lines(
        settings, data, skips, Choice(settings.min_count), max(MIN_READ, usable)
    ) as corpus:
        check_enough(corpus)
        folder.check_vocabulary(corpus.vocabulary.words, int(settings.width))
        parts, words = Parts.of(corpus), len(corpus.vocabulary)
        unseen, noise = parts.held_out(), int(settings.num_noise or NUM_NOISE)
        counts = corpus.counts - np.bincount(unseen.ravel(), minlength=words)
        with seeded(int(settings.seed)) as rng:
            head = NCELinear(
                int(settings.width),
                words,
                counts,
                noise,
                objective=settings.objective,
                power=NOISE_POWER,
                sparse=settings.objective != "softmax",
            )
            network = LanguageNetwork(head)
        known, began = parts.starts(COUNTED_TOKENS // PARTS), time.monotonic()
        if words > 4 * settings.width and (settings.minutes or math.inf) >= COUNTING_MINUTES:
            start_from_counts(head.weight, known, rng)
        counting = time.monotonic() - began

        def batch(step: int, _: np.random.Generator) -> Batch:
            # There is nothing to memorise until the text comes round again.
            repeats = max(0, step * rows / parts.windows - 1)
            usual = MOST_DROPOUT * -math.expm1(-repeats / DROPOUT_PASSES)
            dropout = usual if settings.dropout is None else settings.dropout
            return [torch.from_numpy(parts.batch(step, rows)), torch.tensor(float(dropout))]

        length, rate = max(32, int(VALIDATION_SCORES / words / PARTS)), settings.learning_rate
        decay = float(np.clip(DECAY_A_PASS * rows / parts.windows, *TABLE_DECAY))
        task = SparseTask(
            LanguageObjective(network, rows),
            batch,
            [[torch.from_numpy(unseen[:, :length]), torch.tensor(0.0)]],
            tables=list(zip(head.parameters(), (decay, 0.0), strict=True)),
            table_rate=TABLE_RATE,
            learning_rate=float(rate or LEARNING_RATE),
            weight_decay=OTHER_DECAY * decay,
            seed=int(settings.seed),
            device=device,
            precision=precision,
        )
        planned = min(max(PASSES * parts.windows // rows, MIN_STEPS), MAX_STEPS)
        budget = Budget.of(settings, Budget(planned, patience=PATIENCE))
        budget = replace(budget, seconds=budget.seconds and max(1e-3, budget.seconds - counting))
        run = train(task, budget, checkpoint_at(checkpoint, settings, corpus), resume)
        run.seconds += counting
        recalled, own_log_z, _ = _scored(network.eval(), parts.starts(length))
        # Dropout leaves the scores a little high once it is off. No probability moves with them.
        shift = float(own_log_z.mean()) if settings.objective == "binary" else None
        if shift and head.bias is not None:
            head.bias.data -= shift
        logs, log_z, ends = _scored(network, unseen)
        evidence = language.Evidence(
            tokens=unseen,
            logs=logs,
            log_z=log_z,
            ends=ends,
            training=float(recalled.mean()),
            counts=counts,
            known=known,
            shift=shift,
            run=run,
        )

    sampled = f", with {noise:,} noise words" * (settings.objective != "softmax")
    about = {
        "Model": f"an LSTM of {settings.width} with tied word vectors; "
        f"{sum(p.numel() for p in network.parameters()):,} parameters",
        "Objective": settings.objective
        + " NCE" * (settings.objective in ("ranking", "binary"))
        + sampled,
        "Words": corpus.describe_words(),
        "Data": f"{corpus.describe(skips)}; held out {unseen.size:,}, and made "
        f"{run.steps * rows / parts.windows:.3g} passes over the rest",
    }
    samples = sample(network, corpus.vocabulary, 5, 0)
    metrics = language.judge(evidence, about, describe(device, precision), skips.paths, samples)
    return TrainedLanguageModel(corpus.vocabulary, network, metrics)


@torch.no_grad()
def _scored(network: LanguageNetwork, tokens: Ints) -> list[Floats]:
    """After a row's first token: each log-probability, log Z, and the chance of a line end."""
    ids, head = torch.from_numpy(tokens).to(network.head.weight.device), network.head
    log_z = head.log_z(hidden := network(ids[:, :-1])[0])
    logs, ends = (head.score(hidden, x) - log_z for x in (ids[:, 1:], 0 * ids[:, 1:] + END))
    return [x.cpu().numpy() for x in (logs, log_z, ends.exp())]
