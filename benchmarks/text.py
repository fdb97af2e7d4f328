"""Text: the output layer, perplexity on `ptb`, word2vec beside gensim, and sentence features."""

import statistics
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from common import TINY, budget, header, metrics, parser, row, run_tiny, size, some, timed
from gensim.models import KeyedVectors
from gensim.utils import simple_preprocess
from torch import nn

import ncekit
from ncekit.nn import NCELinear

WIDTH, ROWS = size((256, 1024), (16, 8))
GENSIM = """
import sys
from gensim.models import Word2Vec
Word2Vec(corpus_file=sys.argv[1], sg=1, workers=2).wv.save_word2vec_format(sys.argv[2], binary=True)
"""


def step_time(module: nn.Module, loss: Callable, rounds: int) -> float:
    optimiser = torch.optim.SGD(module.parameters(), 0.01)

    def step() -> None:
        optimiser.zero_grad()
        loss(torch.randn(ROWS, WIDTH, requires_grad=True)).backward()
        optimiser.step()

    return 1000 * statistics.median([timed(step)[1] for _ in range(1 + size(rounds, 1))][1:])


def layer(*_: Path) -> None:
    """Forward, backward and SGD's update, on targets that follow Zipf's law."""
    header("Classes", "Full softmax, ms", "Adaptive", "`NCELinear`, 100 noise", "1,000 noise")
    for classes in some((10**4, 10**5, 10**6)):
        counts = 1 / torch.arange(1, classes + 1.0)
        y, full = counts.multinomial(ROWS, True), nn.Linear(WIDTH, classes)
        cutoffs = [x for x in (2000, 10_000, 50_000, 250_000) if x < classes]
        adaptive = nn.AdaptiveLogSoftmaxWithLoss(WIDTH, classes, cutoffs)
        times = [
            step_time(full, lambda x, m=full, y=y: nn.functional.cross_entropy(m(x), y), 2),
            step_time(adaptive, lambda x, m=adaptive, y=y: m(x, y).loss, 5),
        ]
        for noise in (100, 1000):
            own = NCELinear(WIDTH, classes, counts, noise, sparse=True)
            times.append(step_time(own, partial(own, targets=y), 50))
        row(f"{classes:,}", *(f"{x:,.1f}" for x in times))


def perplexity(data: Path, _: Path, runs: tuple = (("ranking", 3), ("binary", 3))) -> None:
    header("`ptb`", "Steps", "Validation", "Test", "Mean log Z, as trained")
    for objective, minutes in runs:
        model = ncekit.LanguageModel(objective=objective, **budget(minutes=minutes)).fit(
            data / "ptb/train.txt"
        )
        scores = (f"{model.perplexity(data / f'ptb/{x}.txt'):.1f}" for x in ("valid", "test"))
        found = metrics(model)
        row(
            f"{objective}, {minutes} min",
            f"{found['run']['steps']:,}",
            *scores,
            f"{found['log_z']['mean'] + found['log_z']['shift']:.2f}",
        )


def long(data: Path, work: Path) -> None:
    perplexity(data, work, (("ranking", 30),))


def python(*arguments: object) -> None:
    subprocess.run([sys.executable, *arguments], capture_output=True, check=True)


def word2vec(data: Path, work: Path) -> None:
    """gensim is given its text already tokenised, and that time isn't counted."""
    texts = (path.read_text("utf-8") for path in sorted((data / "prose").iterdir()))
    blocks = (x for text in texts for x in text.split("\n\n" if text.count("\n\n") > 50 else "\n"))
    lines = (" ".join(simple_preprocess(block, min_len=1, max_len=99)) for block in blocks)
    (work / "corpus.txt").write_text("\n".join(lines), "utf-8")
    files = work / "corpus.txt", work / "gensim.bin"
    fit = "fit", "word2vec", data / "prose", "-o", work / "vectors"
    commands = {
        "gensim": partial(python, "-c", GENSIM, *files),
        "ncekit": partial(run_tiny, *fit) if TINY else partial(python, "-m", "ncekit", *fit),
    }
    header("`prose`", "Seconds", "WordSim-353", "SimLex-999", "Analogies")
    for name, command in commands.items():
        seconds = timed(command)[1]
        if name == "ncekit":
            ncekit.load(work / "vectors").export(work / "ncekit.bin")
        vectors, tests = (
            KeyedVectors.load_word2vec_format(work / f"{name}.bin", binary=True),
            data / "word_eval",
        )
        scores = [
            vectors.evaluate_word_pairs(tests / x)[1][0]
            for x in ("wordsim353.tsv", "simlex999.txt")
        ]
        scores.append(vectors.evaluate_word_analogies(tests / "questions-words.txt", 10_000)[0])
        row(name, f"{seconds:.1f}", *(f"{x:.3f}" for x in scores))


def sentences(data: Path, _: Path) -> None:
    models = [
        x.fit(data / "prose")
        for x in (ncekit.CPC(**budget(minutes=5)), ncekit.Word2Vec(**budget()))
    ]
    header("Accuracy", "TF-IDF", "Mean word vectors", "Untrained", "CPC")
    table = {}
    for name in some(("mr", "cr", "subj", "trec")):
        own, mean = (ncekit.probe(x, data / f"sentences/{name}.csv", "label") for x in models)
        table[name] = [own.baselines["classic"], mean.value, own.baselines["untrained"], own.value]
    for name, values in (table | {"Mean": np.mean(list(table.values()), 0)}).items():
        row(name, *(f"{100 * x:.1f}" for x in values))


if __name__ == "__main__":
    warnings.simplefilter("ignore", ncekit.InputWarning)
    parts = {part.__name__: part for part in (layer, perplexity, word2vec, sentences, long)}
    options = parser(__doc__)
    options.add_argument("--only", choices=parts, nargs="+", default=list(parts)[:-1])
    arguments = options.parse_args()
    with tempfile.TemporaryDirectory() as work:
        for name in arguments.only:
            parts[name](arguments.data, Path(work))
