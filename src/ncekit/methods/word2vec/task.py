"""Word2vec as a task of the training loop."""

import math
from concurrent.futures import Executor
from functools import lru_cache

import numpy as np
import torch

from ncekit.data.recordings import Ints
from ncekit.data.text.corpus import Corpus
from ncekit.data.text.vocabulary import END
from ncekit.methods.settings import Word2VecSettings
from ncekit.methods.word2vec.encoder import first_vectors
from ncekit.methods.word2vec.kernel import compiled
from ncekit.nn.alias import alias_table
from ncekit.training.task import Diverged, Tensors, snapshot

SEGMENT, SEGMENTS_A_STEP, MAX_HELD_OUT = 512, 256, 48
RATE, LAST_RATE, NOISE_POWER = 0.025, 1e-4, 0.75


class Word2VecTask:
    """Trains on short segments of the corpus, which each epoch takes in a new order."""

    def __init__(
        self, settings: Word2VecSettings, corpus: Corpus, pool: Executor, threads: int
    ) -> None:
        self.settings, self.corpus, self.pool, self.threads = settings, corpus, pool, threads
        self.rate, self.seed = float(settings.learning_rate or RATE), int(settings.seed)
        self.size = int(np.clip(corpus.length // 400, 8, SEGMENT))
        order = np.random.default_rng(self.seed).permutation(-(-corpus.length // self.size))
        held = min(max(1, len(order) // 20), MAX_HELD_OUT)
        self.held_out, self.training = np.split(order, [held])
        self.epoch_steps = min(len(self.training), max(10, len(order) // SEGMENTS_A_STEP))
        self.order = lru_cache(1)(self._epoch_order)

        counts = np.append(0, corpus.counts[1:])
        ratios = (settings.subsample or 1) * counts.sum() / np.maximum(counts, 1)
        self.keep = np.append(np.minimum(np.sqrt(ratios) + ratios, 1), 0)  # The last is for −1.
        q = counts**NOISE_POWER / (counts**NOISE_POWER).sum()
        self.alias, p = alias_table(q), counts * self.keep[:-1] / (counts @ self.keep[:-1])
        inputs = first_vectors(np.arange(len(counts)), int(settings.width), self.seed)
        # NCE's logit is s − log(k q). A bias holds that correction, and starts s as log p.
        bias = np.log((p + 1e-30) / (settings.num_noise * q + 1e-30))
        bias *= settings.objective == "nce"
        self.tensors = {"inputs": inputs, "outputs": 0 * inputs, "bias": torch.tensor(bias).float()}

    def step(self, step: int, progress: float) -> float:
        epoch, turn = divmod(step, self.epoch_steps)
        ids = self.read(self.order(epoch)[turn :: self.epoch_steps])
        rate = self.rate * (1 - progress * (1 - LAST_RATE / RATE))

        def learn(thread: int, share: Ints) -> tuple[float, int]:
            return self._learn(share, rate, np.random.default_rng([self.seed, 1, step, thread]))

        shares = np.array_split(ids, self.threads)
        total, count = np.sum(list(self.pool.map(learn, range(len(shares)), shares)), 0)
        if not (math.isfinite(total) and self.tensors["inputs"][:100].abs().max() < 1e6):
            raise Diverged(
                f"the vectors grew without end. Lower --learning-rate from {self.rate:g}."
            )
        return float(total / max(count, 1))

    def validate(self) -> float:
        if not all(x.isfinite().all() for x in self.tensors.values()):
            return math.nan
        total, count = self._learn(self.read(self.held_out), 0, np.random.default_rng(self.seed))
        return total / max(count, 1)

    def weights(self) -> Tensors:
        return snapshot(self.tensors)

    def load_weights(self, weights: Tensors) -> None:
        for name, tensor in self.tensors.items():
            tensor.copy_(weights[name])

    state, load_state = weights, load_weights

    def read(self, segments: Ints) -> Ints:
        """Return these segments' tokens, with `END` after each, and −1 for a word left out."""
        parts = (self.corpus.read(n * self.size, self.size) for n in segments.tolist())
        return np.concatenate([x for part in parts for x in (part, [END])])

    def subsample(self, ids: Ints, rng: np.random.Generator) -> Ints:
        """Drop occurrences of frequent words at random (Mikolov et al., 2013)."""
        return ids[rng.random(len(ids)) < self.keep[ids]]

    def _learn(self, ids: Ints, rate: float, rng: np.random.Generator) -> tuple[float, int]:
        """Run the kernel on tokens. Return the summed loss of some pairs, and their number."""
        settings, ids, (keep, other) = self.settings, self.subsample(ids, rng), self.alias
        reaches = rng.integers(1, settings.window + 1, len(ids))
        places = rng.random((len(ids), settings.num_noise)) * len(keep)
        slots = places.astype(np.int64)
        noise = np.where(places - slots < keep[slots], slots, other[slots])
        arrays = (tensor.numpy() for tensor in self.tensors.values())
        options = settings.method == "cbow", settings.objective == "nce", np.float32(rate)
        total, count = compiled(int(settings.width))(ids, reaches, noise, *arrays, *options)
        return total, count

    def _epoch_order(self, epoch: int) -> Ints:
        return np.random.default_rng([self.seed, 2, epoch]).permutation(self.training)
