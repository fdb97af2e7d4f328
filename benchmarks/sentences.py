"""`label` on lines of text, from a few labels or from names alone, beside its rivals.

Accuracy is on the lines that weren't labelled. The method `label` gets numbers for classes, so
that their names play no part. `--methods setfit` needs the `setfit` package.
"""

import os
import tempfile
import time
from collections.abc import Callable
from functools import cache
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import TINY, header, parser, row, size
from sklearn.linear_model import LogisticRegression

import ncekit

ENGLISH = "hf:sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
E5, PROMPT = "intfloat/e5-small-v2", "query: "
# Each set's file, its labels a class, and the model for logistic regression.
SETS = {
    **{name: (f"sentences/{name}.csv", 10, ENGLISH) for name in ("cr", "mr", "subj", "trec")},
    "banking77": ("intents/banking77.csv", 5, ENGLISH),
    "news_de": ("news_de/labels.csv", 10, MULTILINGUAL),
}
Method = Callable[[pd.DataFrame, pd.DataFrame, str], Any]
"""Gives a class for each line of a table, from its labelled rows and a model's name."""


def ours(table: pd.DataFrame, known: pd.DataFrame | None, _: str, **options: Any) -> Any:
    result = ncekit.label(table[["text"]], known, minutes=0, no_pretrained=TINY, **options)
    return result.predictions["label"].to_numpy()


def without_names(table: pd.DataFrame, known: pd.DataFrame, model: str, **options: Any) -> Any:
    names, codes = np.unique(known["label"], return_inverse=True)
    return names[ours(table, known.assign(label=codes), model, **options)]


def logistic(table: pd.DataFrame, known: pd.DataFrame, model: str) -> Any:
    x = features(size(model, "classic"), tuple(table["text"]))
    return LogisticRegression(max_iter=1000).fit(x[known.index], known["label"]).predict(x)


@cache
def features(model: str, lines: tuple[str, ...]) -> Any:
    return ncekit.load(model).transform(list(lines))


def setfit(table: pd.DataFrame, known: pd.DataFrame, _: str) -> Any:
    """SetFit with its defaults, on E5 with its prompt."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(E5)
    rows = Dataset.from_pandas(known.assign(text=PROMPT + known["text"]), preserve_index=False)
    with tempfile.TemporaryDirectory() as home:
        settings = TrainingArguments(
            output_dir=home, save_strategy="no", report_to="none", show_progress_bar=False
        )
        Trainer(model, settings, train_dataset=rows).train()
    return np.asarray(model.predict(list(PROMPT + table["text"]), as_numpy=True))


METHODS: dict[str, Method] = {
    "label": without_names,
    "label-with-names": ours,
    "names-alone": lambda table, known, x: ours(table, None, x, classes=[*known["label"].unique()]),
    "label-e5": lambda *given: without_names(*given, pretrained=f"hf:{E5}"),
    "logistic": logistic,
    "setfit": setfit,
}


def measure(table: pd.DataFrame, count: int, model: str, method: Method, seeds: range) -> list[str]:
    """Return the mean accuracy, its range, and the processor's seconds for the first draw."""
    scores, seconds = [], []
    for seed in seeds:
        known = table.sample(frac=1, random_state=seed).groupby("label").head(count)
        began = time.process_time()
        is_right = table["label"] == method(table, known, model)
        seconds.append(time.process_time() - began)
        scores.append(100 * is_right.drop(known.index).mean())
    return [
        f"{np.mean(scores):.1f}",
        f"{min(scores):.1f} to {max(scores):.1f}",
        f"{seconds[0]:.0f}",
    ]


def main() -> None:
    command = parser(__doc__)
    command.add_argument("--only", nargs="+", choices=SETS, default=size([*SETS], ["trec"]))
    command.add_argument("--methods", nargs="+", choices=METHODS, default=["label", "logistic"])
    command.add_argument("--draws", type=int, default=size(5, 1))
    command.add_argument("--lines", type=int, help="use only so many lines of each set, at random")
    command.add_argument("--cold", action="store_true", help="start with no cached features")
    arguments = command.parse_args()
    header("Set", "Lines", "Method", "Accuracy", "Its range", "Seconds")
    for name in arguments.only:
        file, count, model = SETS[name]
        table = pd.read_csv(arguments.data / file, keep_default_na=False)[["text", "label"]]
        table = table.sample(frac=1, random_state=0)[: arguments.lines].reset_index(drop=True)
        for method in arguments.methods:
            seeds = range(1 if method == "names-alone" else arguments.draws)
            with (
                tempfile.TemporaryDirectory() as empty,
                patch.dict(os.environ, {"NCEKIT_CACHE": empty} if arguments.cold else {}),
            ):
                figures = measure(table, count, model, METHODS[method], seeds)
            row(f"`{name}`", f"{len(table):,}", method, *figures)


if __name__ == "__main__":
    main()
