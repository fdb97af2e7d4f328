"""`label` where classes are uneven: its accuracy beside logistic regression, and its intervals.

Every figure is of the items that had no label. The intervals need many draws, so they run the
learner alone, on the features that `label` kept. ppi-python is the rival there, if it is installed.
"""

import tempfile
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import TINY, header, parser, row, size, some
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.preprocessing import StandardScaler, normalize

import ncekit
from ncekit.data.frames import dense, stack
from ncekit.data.labels.examples import Examples
from ncekit.data.recordings import Skips
from ncekit.data.units import Unit
from ncekit.encoders.store import rows_of
from ncekit.labelling.assessment import CHECK_ITEMS, assess
from ncekit.labelling.label import LabelResult
from ncekit.labelling.learner import Learner
from ncekit.labelling.propagation import Graphs, Pool
from ncekit.labelling.task import choose_variant

SETS = {
    "tiles": "tiles/labels.csv",
    "digits": "digits/labels.csv",
    "cifar": "cifar/labels.csv",
    "banking77": "intents/banking77.csv",
    "trec": "sentences/trec.csv",
}
RANGE, LABELS, MOST = 20, 5, 400
"""Of the thinned classes' sizes; the labels a class; and the most items in a thinned class."""


@dataclass(frozen=True)
class Work:
    """Some items, with the column `label`, and `path` or `text`."""

    table: pd.DataFrame
    options: dict[str, Any]

    @classmethod
    def read(cls, folder: Path, name: str, seed: int, options: dict[str, Any]) -> "Work":
        """Thin the classes, unless they are uneven already."""
        path = folder.absolute() / SETS[name]
        table = pd.read_csv(path, keep_default_na=False).rename(columns={"digit": "label"})
        if "path" in table:
            table["path"] = [str(path.parent / x) for x in table["path"]]
        table = table[["path" if "path" in table else "text", "label"]].astype(str)
        table = table.sample(frac=1, random_state=seed).drop_duplicates(table.columns[0])
        if name != "tiles" and not TINY:
            classes = np.random.default_rng(seed).permutation(table["label"].unique())
            largest = min(MOST, table["label"].value_counts().median())
            sizes = np.maximum(largest * RANGE ** -np.linspace(0, 1, len(classes)), LABELS + 3)
            wanted = table["label"].map(dict(zip(classes, sizes.round(), strict=True)))
            table = table[table.groupby("label").cumcount() < wanted]
        return cls(table.reset_index(drop=True), options)

    @property
    def data(self) -> Any:
        return list(self.table["path"]) if "path" in self.table else self.table[["text"]]

    def by_class(self, order: np.ndarray) -> np.ndarray:
        return self.table.iloc[order].groupby("label").head(LABELS).index.to_numpy()

    def label(self, rows: np.ndarray, output: Path | None = None) -> LabelResult:
        labels = self.table.iloc[rows]
        return ncekit.label(self.data, labels, output=output, overwrite=True, **self.options)

    def fill(self, check: Path) -> None:
        key = self.table.columns[0]
        truth = dict(zip(self.table[key], self.table["label"], strict=True))
        drawn = pd.read_csv(check, keep_default_na=False)
        names = [x if x in truth else x[1:] for x in drawn[key]]  # Less a spreadsheet's apostrophe.
        drawn.assign(label=[truth[x] for x in names]).to_csv(check, index=False)

    def features(self, result: LabelResult) -> tuple[np.ndarray, np.ndarray]:
        """The features that `label` kept, and each item's seconds or characters."""
        encoder = result.classifier._encoder
        recordings = encoder.index(self.data, skips := Skips(strict=True))
        rows = [x.values for x in rows_of(encoder, recordings, skips, Unit())]
        lengths = self.table.get("text", pd.Series(dtype=str)).str.len()
        return stack(rows), np.array([*lengths] or [x.seconds for x in recordings], float)


def scores(truth: np.ndarray, said: np.ndarray) -> list[float]:
    return [np.mean(truth == said), f1_score(truth, said, average="macro")]


def trial(work: Work, result: LabelResult) -> list[list[float]]:
    """Score `label`, and two usual logistic regressions on its features and its labels."""
    found, truth = result.predictions.to_pandas(), work.table["label"].to_numpy(str)
    given, x = found["given"].to_numpy(), work.features(result)[0]
    forms = {1: StandardScaler().fit_transform(dense(x)), 100: normalize(x)}
    rivals = (
        LogisticRegression(C=c, max_iter=1000).fit(z[given], truth[given]).predict(z)
        for c, z in forms.items()
    )
    return [scores(truth[~given], y[~given]) for y in (found["label"].to_numpy(str), *rivals)]


def accuracy(folder: Path, name: str, options: dict[str, Any], draws: int) -> None:
    found = defaultdict(list)
    for seed in range(draws):
        work = Work.read(folder, name, seed, options)
        with tempfile.TemporaryDirectory() as home:
            rows, output = work.by_class(work.table.index), Path(home) / "labelled"
            found[f"{LABELS} a class"].append(trial(work, work.label(rows, output)))
            if name == "tiles":
                work.fill(output / "check.csv")
                found["and the random check"].append(trial(work, work.label(rows, output)))
    for labels, trials in found.items():
        ours, *rivals = np.mean(trials, 0)
        rival = int(np.argmax(rivals, 0)[0])
        worst = min(x[0][0] - x[1 + rival][0] for x in trials)
        cells = (f"{100 * x:.1f} ({100 * y:.1f})" for x, y in (ours, rivals[rival]))
        fewer = 1 - (1 - ours[0]) / max(1 - rivals[rival][0], 1e-9)
        row(f"`{name}`", labels, *cells, f"{fewer:.0%}", f"{100 * worst:+.1f}")


def designs(work: Work, sizes: np.ndarray, seed: int) -> Iterator[tuple[str, np.ndarray, int]]:
    """Yield each way to pick labels, their rows, and how many of the last are a random check."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(sizes))
    picked = work.by_class(order)
    yield "By class", picked, 0
    yield "At random", order[: len(picked)], 0
    if np.ptp(sizes):  # The shortest of a random half, so that draws differ.
        short = work.by_class(np.lexsort((sizes, rng.random(len(sizes)) < 0.5)))
        yield "Shortest first", short, 0
        picked = short if seed % 2 else picked
    check = rng.permutation(np.setdiff1d(order, picked))[: size(CHECK_ITEMS, 10)]
    yield "After the check", np.append(picked, check), len(check)


def ppi(said: np.ndarray, truth: np.ndarray, unlabelled: np.ndarray) -> tuple[float, float]:
    from ppi_py import ppi_mean_ci

    with warnings.catch_warnings(action="ignore"):
        ends = ppi_mean_ci(truth.astype(float), said.astype(float), unlabelled.astype(float), 0.05)
    return tuple(np.ravel(ends).clip(0, 1))


def intervals(folder: Path, name: str, options: dict[str, Any], draws: int) -> None:
    work = Work.read(folder, name, 0, options)
    result = work.label(work.by_class(work.table.index))
    encoder, (x, sizes) = result.classifier._encoder, work.features(result)
    truth, found = work.table["label"].to_numpy(str), defaultdict(lambda: ([], []))
    names, pool = np.unique(truth), replace(Pool.of(x, len(truth)), sizes=sizes)
    graph = Graphs(lambda: pool, slice(None), len(names)).whole

    for seed in range(draws):
        for design, rows, checked in designs(work, sizes, seed):
            numbers, free = np.arange(len(rows)), np.setdiff1d(np.arange(len(truth)), rows)
            sampled = numbers >= len(rows) - checked if checked else None
            times = np.zeros(len(rows)), np.ones(len(rows))
            examples = Examples(truth[rows], numbers, numbers, *times, None, None, numbers, sampled)
            pool.given[:], pool.given[rows] = -1, numbers
            learner = Learner(examples, encoder.modality)
            graphs = Graphs(lambda: pool, slice(None), len(names), len(truth))
            vars(graphs)["whole"] = graph  # It depends on no label, so it is built once.
            variants = learner.with_data(learner.layers(encoder, x[rows])[0], graphs)
            chosen = choose_variant(learner, variants)
            fitted, held_out = learner.calibrated(chosen.kept)
            said = assess(learner, chosen, fitted, held_out, truth[rows], sizes[rows])
            accuracies, shares = found[design]
            if said.accuracy is None:
                continue
            unlabelled = fitted.predict_proba(x[free])
            right = np.mean(fitted.classes[unlabelled.argmax(1)] == truth[free])
            accuracies.append((said.accuracy.low, right, said.accuracy.high))
            shares += [(y.low, np.mean(truth == n), y.high) for n, y in said.shares.items()]
            if checked and find_spec("ppi_py"):
                accuracies, shares = found["ppi-python, after the check"]
                tested, known = held_out.shifted[sampled], held_out.truth[sampled]
                low, high = ppi(tested.max(1), tested.argmax(1) == known, unlabelled.max(1))
                accuracies.append((low, right, high))
                for n, each in enumerate(fitted.classes):
                    low, high = ppi(tested[:, n], known == n, unlabelled[:, n])
                    middle = np.mean(truth[free] == each)
                    shares.append(np.array([low, middle, high]) * len(free) / len(truth))

    def cells(triples: list) -> list[str]:
        low, real, high = np.reshape(triples, (-1, 3)).T
        is_in = (low - 1e-9 <= real) & (real <= high + 1e-9)
        return [f"{is_in.mean():.0%}", f"{100 * (high - low).mean():.1f}"] if triples else ["–"] * 2

    for design, (accuracies, shares) in found.items():
        row(
            f"`{name}`",
            design,
            f"{len(accuracies) / draws:.0%}",
            *cells(accuracies),
            *cells(shares),
        )


def main() -> None:
    command = parser(__doc__)
    command.add_argument("--accuracy", nargs="*", choices=SETS, default=[*SETS][:4])
    command.add_argument(
        "--intervals", nargs="*", choices=SETS, default=["tiles", "digits", "trec"]
    )
    command.add_argument("--draws", type=int, default=size(5, 1), help="for accuracy")
    command.add_argument("--trials", type=int, default=size(200, 1), help="for intervals")
    arguments, options = command.parse_args(), {"minutes": 0, "no_pretrained": TINY}
    if arguments.accuracy:
        header("Work", "Labels", "`label`", "Logistic regression", "Fewer errors", "Least lead")
    for name in some(arguments.accuracy):
        accuracy(arguments.data, name, options, arguments.draws)
    if arguments.intervals:
        header("Work", "Labels", "Promised", "Accuracy covered", "Width", "Shares covered", "Width")
    for name in some(arguments.intervals):
        intervals(arguments.data, name, options, arguments.trials)


if __name__ == "__main__":
    main()
