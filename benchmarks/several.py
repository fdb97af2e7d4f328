"""Mean average precision of `label` with several classes an item, on the items left unlabelled.

The rival is one logistic regression a class on a pretrained model's features, at its best of three
penalties. Only classes that the whole set has at least ten of are scored.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from common import TINY, header, parser, row, size
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score

import ncekit

# Each set's table, the labels to draw, and the rival's model.
SETS = {
    "banking_several": (
        "intents/banking_several.csv",
        200,
        "hf:sentence-transformers/all-MiniLM-L6-v2",
    ),
    "birds": ("birds/labels.csv", 220, "hf:openai/whisper-tiny"),
}
MIN_ITEMS = 10


def mean_average_precision(truth: pd.DataFrame, scores: pd.DataFrame) -> float:
    """A class that has no scores, since no label had it, is scored as a guess."""
    names = [name for name in truth if truth[name].any()]
    scores = scores.reindex(columns=names, fill_value=0)
    return 100 * average_precision_score(truth[names], scores)


def rival(features: np.ndarray, truth: pd.DataFrame, known: np.ndarray) -> list[float]:
    """Score the regressions for each penalty, on standardised features."""
    x = (features - features[known].mean(0)) / (features[known].std(0) + 1e-9)
    learnable, found = [name for name in truth if truth[name][known].nunique() > 1], []
    for c in (0.01, 0.1, 1):
        model, scores = LogisticRegression(C=c, max_iter=1000), {}
        for name in learnable:
            scores[name] = model.fit(x[known], truth[name][known]).decision_function(x[~known])
        found.append(mean_average_precision(truth[~known], pd.DataFrame(scores)))
    return found


def measure(name: str, folder: Path, seeds: range, minutes: float) -> None:
    file, count, model = SETS[name]
    table = pd.read_csv(folder / file, keep_default_na=False)
    if "path" in table:
        table["path"] = [str((folder / file).parent / path) for path in table["path"]]
    truth = table["label"].str.get_dummies(";").drop(columns="none", errors="ignore")
    truth, data = truth.loc[:, truth.sum() >= MIN_ITEMS], table.iloc[:, 0].tolist()
    features = ncekit.load(size(model, "classic")).fit_transform(data)
    ours, rivals, stated, covered = [], [], [], []
    for seed in seeds:
        known = np.random.default_rng(seed).permutation(len(table)) < size(count, 20)
        result = ncekit.label(data, table[known], minutes=minutes, no_pretrained=TINY)
        found = result.predictions.to_pandas()[~known].filter(regex="^p_")
        ours.append(mean_average_precision(truth[~known], found.rename(columns=lambda x: x[2:])))
        rivals.append(rival(features, truth, known))
        stated.append(f"{100 * result.value:.0f}" if result.value else "none")
        shares = ((result.shares.get(x), share) for x, share in truth.mean().items())
        covered += [x.low <= share <= x.high for x, share in shares if x]
    figures = f"{np.mean(ours):.1f} ± {np.std(ours):.1f}", f"{np.mean(rivals, 0).max():.1f}"
    row(f"`{name}`", count, truth.shape[1], *figures, ", ".join(stated), f"{np.mean(covered):.0%}")


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--only", nargs="+", choices=SETS, default=[*SETS])
    options.add_argument("--minutes", type=float, default=0, help="for `label` to train")
    arguments = options.parse_args()
    header(
        "Set", "Labels", "Classes", "`label`", "Logistic regressions", "Stated", "Shares covered"
    )
    for name in arguments.only:
        measure(name, arguments.data, range(size(5, 1)), arguments.minutes)


if __name__ == "__main__":
    main()
