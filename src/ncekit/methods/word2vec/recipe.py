"""The recipe of word2vec."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from ncekit.errors import need_extra
from ncekit.methods.settings import Word2VecSettings
from ncekit.methods.word2vec.encoder import WordVectors
from ncekit.methods.words import WordMetrics, check_neighbours, neighbours
from ncekit.outputs import verdict as checks
from ncekit.training.corpus import read_lines, vocabulary_rule
from ncekit.training.loop import Budget
from ncekit.training.recipe import Recipe
from ncekit.training.task import Task

EPOCHS, READ_A_MINUTE, MIN_READ = 5, 30_000_000, 10_000_000


class Word2VecRecipe(Recipe[Word2VecSettings, WordVectors]):
    """Skip-gram or CBOW, trained by compiled threads that share one table of vectors."""

    def read(self) -> None:
        need_extra("word2vec", "word2vec", "numba")
        limit = max(MIN_READ, READ_A_MINUTE * (self.settings.minutes or math.inf))
        self.corpus = read_lines(
            self, vocabulary_rule(self, self.settings.min_count, words_only=True), limit
        )

    def build_task(self) -> Task:
        from ncekit.methods.word2vec.task import Word2VecTask

        threads = int(self.settings.threads or torch.get_num_threads())
        pool = self.enter(ThreadPoolExecutor(threads))
        self.task = Word2VecTask(self.settings, self.corpus, pool, threads)
        return self.task

    def usual_budget(self) -> Budget:
        return Budget((self.settings.epochs or EPOCHS) * self.task.epoch_steps)

    def budget(self) -> Budget:
        """Stop after `epochs` too, if they are given beside steps or minutes."""
        budget, epoch_steps = super().budget(), (self.settings.epochs or 0) * self.task.epoch_steps
        steps = min(filter(None, [budget.steps, epoch_steps]), default=None)
        return Budget(steps, budget.seconds)

    def data_identity(self) -> str:
        return self.corpus.identity

    def assess(self) -> WordVectors:
        task, vocabulary = self.task, self.corpus.vocabulary
        unseen = task.subsample(task.read(task.held_out), np.random.default_rng(0))
        inputs, outputs = (task.tensors[name].numpy() for name in ("inputs", "outputs"))
        verdict = checks.conclude(
            [checks.training(self.run), check_neighbours(unseen, inputs, outputs)],
            "On held-out text the vectors tell a word's true neighbours from others.",
            "Look at the nearest words in the report. To test them on your labels, "
            "run ncekit probe.",
        )
        near = neighbours(vocabulary.words, inputs)
        metrics = WordMetrics(*self.common_metrics(verdict), near)
        known = torch.from_numpy(self.corpus.counts > 0)[:, None]
        known[0] = False
        vectors = torch.from_numpy(inputs).where(known, 0)
        return WordVectors(metrics, vocabulary, vectors, self.seed)

    def describe(self) -> dict[str, str]:
        settings, epochs = self.settings, self.run.steps / self.task.epoch_steps
        loss = "NCE" if settings.objective == "nce" else "negative sampling"
        return {
            "Model": f"word2vec, {settings.method} with {loss}; {settings.width} numbers a word",
            "Words": self.corpus.describe_words(),
            "Data": f"{self.corpus.describe(self.skips)}; {epochs:.3g} epochs",
        }

    def describe_hardware(self) -> str:
        return f"cpu, {self.task.threads} thread{'s' * (self.task.threads > 1)}"
