"""Details of photos and slowed sound, beside the usual layers of the same pretrained models.

Every row has the same plain classifier from scikit-learn, so only the features differ.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from common import header, parser, row, size
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, average_precision_score, f1_score, recall_score

from ncekit.data.recordings import Skips
from ncekit.data.units import Unit
from ncekit.encoders.opening import open_encoder
from ncekit.encoders.store import rows_of

SEEDS = range(1000, size(1020, 1001))
A_CLASS, CHECKED, CLIPS, ENOUGH = size((5, 40, 220, 10), (2, 4, 12, 1))


def features(source: str, files: list[Path]) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each layer's rows, in the form that `label` starts from and then in the usual one."""
    opened, skips = open_encoder(source, "cpu"), Skips(strict=True)
    data = opened.read(files, skips)
    forms = {"Default": opened.best_form, "Usual": opened.fit}
    for name, form in forms.items():
        encoder = form(data.modality, data.recordings)
        rows = np.concatenate([x.values for x in rows_of(encoder, data.recordings, skips, Unit())])
        for part in encoder.parts()[: 1 if name == "Default" else size(None, 1)]:
            yield f"{name}: {part.name}", rows[:, part.in_rows(encoder.width, rows.shape[1])]


def scaled(rows: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    rows = rows - rows[labelled].mean(0)
    return rows / rows[labelled].std()


def photos(rows: np.ndarray, classes: np.ndarray, seed: int) -> list[float]:
    """Score a few labels a class, and then those with some more that are drawn at random."""
    order, scores = np.random.default_rng(seed).permutation(len(rows)), []
    is_first = pd.Series(order).groupby(classes[order]).cumcount().to_numpy() < A_CLASS
    order = np.concatenate([order[is_first], order[~is_first]])
    for count in is_first.sum() + np.array([0, CHECKED]):
        labelled, others = np.split(order, [count])
        x, truth = scaled(rows, labelled), classes[others]
        said = LogisticRegression(C=0.1).fit(x[labelled], classes[labelled]).predict(x[others])
        scores += [accuracy_score(truth, said)]
        scores += [score(truth, said, average="macro") for score in (recall_score, f1_score)]
    return scores


def clips(rows: np.ndarray, classes: np.ndarray, seed: int) -> list[float]:
    labelled, others = np.split(np.random.default_rng(seed).permutation(len(rows)), [CLIPS])
    x, known = scaled(rows, labelled), classes[:, classes[others].any(0)]
    said = Ridge(0.1 * x.shape[1]).fit(x[labelled], known[labelled]).predict(x[others])
    return [average_precision_score(known[others], said)]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--images", default="facebook/dinov2-small", help="a name or a folder")
    options.add_argument("--sound", default="openai/whisper-tiny", help="a name or a folder")
    arguments = options.parse_args()

    table = pd.read_csv((home := arguments.data / size("tiles", "cifar")) / "labels.csv")
    names = ("accuracy", "balanced", "macro-F1")
    header("Features of `tiles`", *names, *(f"{x}, with {CHECKED} more" for x in names))
    for name, rows in features(f"hf:{arguments.images}", [home / x for x in table["path"]]):
        scores = np.mean([photos(rows, table["label"].to_numpy(), seed) for seed in SEEDS], 0)
        row(name, *(f"{100 * x:.1f}" for x in scores))

    table = pd.read_csv(
        (home := arguments.data / size("birds", "digits")) / "labels.csv", dtype=str
    )
    species = table.iloc[:, 1].str.get_dummies(";").drop(columns="none", errors="ignore")
    species = species.loc[:, species.sum() >= ENOUGH].to_numpy()
    header("Features of `birds`", f"Mean average precision over {species.shape[1]} species")
    for name, rows in features(f"hf:{arguments.sound}", [home / x for x in table["path"]]):
        row(name, f"{100 * np.mean([clips(rows, species, seed) for seed in SEEDS]):.1f}")


if __name__ == "__main__":
    main()
