"""Word2vec's fit, from text to vectors and their verdict."""

import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ncekit import folder
from ncekit.data.recordings import Skips
from ncekit.data.text.corpus import Choice
from ncekit.errors import need_extra
from ncekit.evaluation import checks, words
from ncekit.methods.corpus import by_lines, check_enough, checkpoint_at
from ncekit.methods.word2vec.encoder import WordVectors
from ncekit.settings.tables import TableOptions
from ncekit.settings.text import Word2VecSettings
from ncekit.training.loop import Budget, train

EPOCHS, READ_A_MINUTE, MIN_READ = 5, 30_000_000, 10_000_000


def fit(
    settings: Word2VecSettings, data: Any, checkpoint: Path | None, resume: bool
) -> WordVectors:
    need_extra("word2vec", "word2vec", "numba")
    from ncekit.methods.word2vec.task import VectorTask

    skips, threads = Skips(settings.strict), int(settings.threads or torch.get_num_threads())
    limit = max(MIN_READ, READ_A_MINUTE * (settings.minutes or math.inf))
    choice = Choice(settings.min_count, words_only=True)
    with (
        by_lines(settings, data, skips, choice, limit) as corpus,
        ThreadPoolExecutor(threads) as pool,
    ):
        check_enough(corpus)
        folder.check_vocabulary(corpus.vocabulary.words, int(settings.width))
        task = VectorTask(settings, corpus, pool, threads)
        budget = Budget.of(settings, Budget((settings.epochs or EPOCHS) * task.epoch_steps))
        if settings.epochs:
            steps = min(settings.epochs * task.epoch_steps, budget.steps or math.inf)
            budget = Budget(int(steps), budget.seconds)
        run = train(task, budget, checkpoint_at(checkpoint, settings, corpus), resume)
        unseen = task.thinned(task.read(task.held_out), np.random.default_rng(0))

    inputs, outputs = (task.tensors[name].numpy() for name in ("inputs", "outputs"))
    verdict = checks.conclude(
        [checks.training(run), words.company(unseen, inputs, outputs)],
        "On held-out text the vectors tell a word's true neighbours from others.",
        "Look at the nearest words in the report. To test them on your labels, run ncekit probe.",
    )
    objective = "NCE" if settings.objective == "nce" else "negative sampling"
    about = {
        "Model": f"word2vec, {settings.method} with {objective}; {settings.width} numbers a word",
        "Words": corpus.describe_words(),
        "Data": f"{corpus.describe(skips)}; {run.steps / task.epoch_steps:.3g} epochs",
    }
    hardware = f"cpu, {threads} thread{'s' * (threads > 1)}"
    near = words.neighbours(corpus.vocabulary.words, inputs)
    metrics = words.WordMetrics(about, run, hardware, verdict, skips.paths, near)
    known = torch.from_numpy(corpus.counts > 0)[:, None]
    known[0] = False
    vectors = torch.from_numpy(inputs).where(known, 0)
    return WordVectors(
        metrics, corpus.vocabulary, TableOptions.of(settings), vectors, int(settings.seed)
    )
