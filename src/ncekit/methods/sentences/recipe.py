"""CPC's fit on text, from documents to a sentence encoder and its verdict."""

import copy
import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ncekit import folder, processes
from ncekit.data import windows
from ncekit.data.cache import Stretches
from ncekit.data.recordings import Skips
from ncekit.data.text import sources
from ncekit.data.text.corpus import Choice, read_corpus
from ncekit.data.text.subwords import pieces_of
from ncekit.data.text.tokens import Tokenizer
from ncekit.data.text.vocabulary import SPECIALS, Vocabulary
from ncekit.errors import InputError
from ncekit.evaluation import checks, words
from ncekit.methods.corpus import checkpoint_at
from ncekit.methods.sentences.documents import Documents, read
from ncekit.methods.sentences.encoder import SentenceVectors
from ncekit.nn.cpc_loss import CPCLoss
from ncekit.nn.sentences import CONTEXT, SentenceEncoder, SentenceObjective
from ncekit.settings.cpc import CPCSettings
from ncekit.settings.tables import TableOptions
from ncekit.training.hardware import choose_device, choose_precision, describe, seeded
from ncekit.training.loop import Budget, train
from ncekit.training.sparse import SparseTask

WIDTH, WINDOW, HORIZON, BATCH, NUM_NOISE, MAX_SENTENCES = 384, 12, 3, 32, 256, 1 << 14
LEARNING_RATE, TABLE_RATE, WEIGHT_DECAY = 2e-3, 15.0, 0.1
OWN_VECTOR, BUCKETS, MAX_OWN = 5, (256, 1 << 17), 200_000
PASSES, MIN_STEPS, MAX_STEPS = 8, 150, 2000
READ_A_MINUTE, MIN_READ, JUDGED = 5_000_000, 10_000_000, 256


def fit(settings: CPCSettings, data: Any, checkpoint: Path | None, resume: bool) -> SentenceVectors:
    device, skips = choose_device(settings.device), Skips(settings.strict)
    precision, seed = choose_precision(settings.precision, device), int(settings.seed)
    window, horizon, rows = _sizes(settings)
    if processes.current().size > 1:
        raise InputError("Text trains in one process. Run this without torchrun.")
    found = sources.find(data, TableOptions.of(settings))
    # Subwords cope with any token, so text in any form can be read the same way.
    spaces = settings.tokens == "spaces"
    tokenizer = Tokenizer(spaces, not (spaces or settings.keep_case))
    limit = max(MIN_READ, READ_A_MINUTE * (settings.minutes or (settings.steps or MAX_STEPS) / 500))
    reader = partial(read, settings.layout)
    with (
        read_corpus(found, tokenizer, reader, skips, Choice(1), limit) as corpus,
        seeded(seed) as rng,
    ):
        documents = Documents.of(corpus)
        training, held_out = _split(documents, window, rng)
        own = len(SPECIALS) + min(
            MAX_OWN, int((corpus.counts[len(SPECIALS) :] >= OWN_VECTOR).sum())
        )
        vocabulary = Vocabulary(tokenizer, corpus.vocabulary.words[:own])
        folder.check_vocabulary(vocabulary.words, int(settings.width or WIDTH) // 2)
        buckets = int(np.clip(len(corpus.vocabulary), *BUCKETS))
        pieces = torch.from_numpy(pieces_of(corpus.vocabulary.words, vocabulary.numbers, buckets))
        encoder = SentenceEncoder.new(own + buckets, int(settings.width or WIDTH) // 2, seed)
        negatives = settings.negatives_from or "batch"
        noise = settings.num_noise or (NUM_NOISE if negatives in ("batch", "recording") else None)
        loss = CPCLoss(CONTEXT, CONTEXT, horizon, negatives_from=negatives, num_noise=noise)
        objective = SentenceObjective(encoder, pieces, loss)
        untrained, judged = copy.deepcopy(objective), windows.tile(held_out, JUDGED, window, rng)

        task = SparseTask(
            objective,
            lambda _, rng: documents.batch(windows.draw(training, rows, window, rng), window, rng),
            [
                documents.batch(windows.draw(held_out, rows, window, rng), window, rng)
                for _ in range(3)
            ],
            tables=[(encoder.table, 0.0)],
            table_rate=TABLE_RATE,
            learning_rate=float(settings.learning_rate or LEARNING_RATE),
            weight_decay=WEIGHT_DECAY,
            seed=seed,
            device=device,
            precision=precision,
        )
        planned = math.ceil(PASSES * training.length.sum() / (rows * window))
        budget = Budget.of(settings, Budget(min(max(planned, MIN_STEPS), MAX_STEPS)))
        run = train(task, budget, checkpoint_at(checkpoint, settings, corpus), resume)

        objective.cpu().eval()
        ids, lengths, *_ = documents.batch(judged, window, rng)
        with torch.no_grad():
            scores = objective.forecast(ids, lengths).numpy()
            overlap = untrained.eval().likeness(ids, lengths).numpy()
            unseen = documents.tokens(judged)
            distinct, unseen = np.unique(np.append(0, unseen), return_inverse=True)
            seen = encoder.words(pieces[distinct])
            company = words.company(unseen, objective.neighbour(seen).numpy(), seen.numpy())
            near = words.neighbours(vocabulary.words, encoder.words(pieces[:own]).numpy())

    verdict = checks.conclude(
        [checks.training(run), company, *words.next_sentence(scores, overlap)],
        "On held-out text the model picks the next sentence, and a word's neighbours, better than "
        "chance.",
        "That is about prediction only. To see if the features help with your labels, "
        "run ncekit probe.",
    )
    whole = windows.usable(documents.stretches)
    about = {
        "Model": f"CPC on text; {encoder.table.numel():,} parameters",
        "Words": f"{own - len(SPECIALS):,} with a vector of their own, and subwords for all; "
        + tokenizer.describe(),
        "Features": f"{2 * encoder.table.shape[1]} for a line",
        "Task": f"predict {horizon} ahead in windows of {window} sentences; negatives: {negatives}",
        "Data": f"{corpus.describe(skips)}; {whole.length.sum():,} sentences in {len(whole):,} "
        f"document{'s' * (len(whole) > 1)}, of which {held_out.length.sum():,} are held out",
    }
    metrics = words.WordMetrics(about, run, describe(device, precision), verdict, skips.paths, near)
    return SentenceVectors(metrics, vocabulary, TableOptions.of(settings), encoder, seed)


def _sizes(settings: CPCSettings) -> tuple[int, int, int]:
    """The window and the horizon in sentences, and the windows in a step."""
    window = settings.window or max(WINDOW, 2 * (settings.horizon or 0))
    horizon, rows = settings.horizon or min(HORIZON, window - 1), int(settings.batch_size or BATCH)
    if (
        window % 1
        or horizon % 1
        or not 1 <= horizon < window
        or rows * window * horizon > 8 * MAX_SENTENCES
    ):
        raise InputError(
            "For text, --window and --horizon count whole sentences. The window must be longer, "
            f"and their product with --batch-size at most {8 * MAX_SENTENCES:,}."
        )
    return int(window), int(horizon), rows


def _split(
    documents: Documents, window: int, rng: np.random.Generator
) -> tuple[Stretches, Stretches]:
    if len(usable := windows.usable(documents.stretches)):
        training, held_out = windows.hold_out(usable, window, rng)
        if len(training) and len(held_out):
            return training, held_out
    raise InputError(
        "There are too few sentences in a row to both train on and hold out. CPC needs documents "
        "of several sentences, and some thousands in all. For separate lines, use fit word2vec."
    )
