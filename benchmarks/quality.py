"""Probe accuracy on speech, with default settings and training on each `train` folder alone."""

from pathlib import Path

import numpy as np
import polars as pl
from common import TASKS, budget, header, metrics, parser, row, size

import ncekit

MINUTES = {"digits": 1, "arctic": 2, "librispeech": 2}
FEW_LABELS, DRAWS = 5, size(10, 1)


def scores(model: ncekit.CPC, labels: object, target: str, per: str) -> list[float]:
    result = ncekit.probe(model, labels, target, per=per)
    return [result.baselines["classic"], result.baselines["untrained"], result.value]


def few_labels(model: ncekit.CPC, folder: Path) -> np.ndarray:
    """The mean over draws of a few training labels for each digit, on the whole test part."""
    table = pl.read_csv(folder / "labels.csv").with_columns(path=f"{folder}/" + pl.col("path"))
    rank = pl.int_range(pl.len()).over("digit", "split")
    shuffles = (table.sample(fraction=1, shuffle=True, seed=seed) for seed in range(DRAWS))
    draws = (x.filter((pl.col("split") == "test") | (rank < FEW_LABELS)) for x in shuffles)
    return np.mean([scores(model, draw, "digit", "item") for draw in draws], axis=0)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--seed", type=int, default=0)
    arguments = options.parse_args()
    header("Work", "Log-mel", "Untrained", "Trained", "Steps", "Verdict")
    for name, (labels, target, per) in TASKS.items():
        folder = arguments.data / name
        model = ncekit.CPC(**budget(minutes=MINUTES[name]), seed=arguments.seed).fit(
            folder / "train"
        )
        work = f"`{name}`, {target} by {per}, {MINUTES[name]} min"
        results = {work: scores(model, folder / labels, target, per)}
        if name == "digits":
            results[f"The same, {FEW_LABELS} labels a digit"] = few_labels(model, folder)
        steps, verdict = metrics(model)["run"]["steps"], model.verdict_.outcome
        for work, values in results.items():
            row(work, *(f"{100 * value:.1f}" for value in values), f"{steps:,}", verdict)


if __name__ == "__main__":
    main()
