"""Series: probes on `activity` and `ucr`, and the speed of reading.

MiniRocket's columns need `pip install aeon`, and are left empty without it.
"""

import statistics
import sys
import tempfile
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from common import budget, header, metrics, parser, row, size, some, timed
from sklearn.linear_model import RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ncekit
from ncekit.data.recordings import Skips

NAMES = ("Summary statistics", "Untrained", "Trained", "`rocket`", "aeon's MiniRocket")
WINDOW = 2.56
FEW, DRAWS, ROWS = size((10, 20, 10**6), (2, 1, 500))


def ridge() -> object:
    return make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(-3, 3, 10)))


def probed(model: ncekit.CPC, labels: object, target: str, **options: object) -> list[float]:
    result = ncekit.probe(model, labels, target, **options)
    rocket = ncekit.probe("rocket", labels, target).value
    return [result.baselines["classic"], result.baselines["untrained"], result.value, rocket]


def by_ridge(sets: list[np.ndarray], y: np.ndarray, known: np.ndarray, test: np.ndarray) -> list:
    return [ridge().fit(x[known], y[known]).score(x[test], y[test]) for x in sets]


def minirocket(cases: list[np.ndarray], test: np.ndarray) -> list[np.ndarray]:
    """Its features, if it is installed. It needs one length, so short cases are padded."""
    if not find_spec("aeon"):
        print("MiniRocket is left out, since aeon isn't installed.", file=sys.stderr)
        return []
    from aeon.transformations.collection.convolution_based import MiniRocket

    length = max(map(len, cases))
    x = np.stack([np.pad(case.T, ((0, 0), (0, length - len(case))), "edge") for case in cases])
    return [MiniRocket(random_state=0, n_jobs=2).fit(x[~test]).transform(x)]


def show(name: str, accuracies: list[float]) -> None:
    row(name, *(f"{100 * x:.1f}" for x in accuracies), *["–"] * (len(NAMES) - len(accuracies)))


def cut_into_windows(folder: Path) -> pd.DataFrame:
    """A table of labels with a row for each whole window of each labelled stretch."""
    table = pd.read_csv(folder / "labels.csv")
    counts = ((table["end"] - table["start"]) / WINDOW + 1e-9).astype(int)
    table = table.loc[table.index.repeat(counts)]
    start = (table["start"] + WINDOW * table.groupby(level=0).cumcount()).round(6)
    paths = [str(folder / path) for path in table["path"]]
    return table.assign(path=paths, start=start, end=start + WINDOW).reset_index(drop=True)


def activity(folder: Path) -> None:
    model, windows = ncekit.CPC(**budget(minutes=1)).fit(folder / "train"), cut_into_windows(folder)
    y, test = windows["activity"].to_numpy(), (windows["split"] == "test").to_numpy()
    logs = {x: pd.read_csv(x).drop(columns="time").to_numpy("f4") for x in set(windows["path"])}
    cases = [logs[x.path][round(50 * x.start) : round(50 * x.end)] for x in windows.itertuples()]
    rival, rng = minirocket(cases, test), np.random.default_rng(0)

    def accuracies(known: np.ndarray) -> list[float]:
        labels = pd.concat([windows.iloc[known], windows[test]])
        return probed(model, labels, "activity") + by_ridge(rival, y, known, test)

    pools = [np.flatnonzero(~test & (y == name)) for name in np.unique(y)]
    draws = [np.concatenate([rng.choice(x, FEW, False) for x in pools]) for _ in range(DRAWS)]
    header("`activity`", *NAMES)
    show(f"All labels, {metrics(model)['run']['steps']:,} steps", accuracies(np.flatnonzero(~test)))
    show(f"{FEW} windows a class", list(np.mean([accuracies(few) for few in draws], 0)))


def read_cases(path: Path) -> list[tuple[np.ndarray, str]]:
    """Each case of a .ts file as (time, channels), with its label."""
    lines = path.read_text(encoding="utf-8").partition("@data")[2].split()
    return [
        (np.array([channel.split(",") for channel in channels], "f4").T, label)
        for *channels, label in (line.split(":") for line in lines)
    ]


def ucr(folder: Path) -> None:
    header("`ucr`", *NAMES)
    table = []
    for path in sorted(folder.glob("*_TRAIN.ts")):
        files = {"train": path, "test": path.with_name(path.name.replace("TRAIN", "TEST"))}
        rows = [
            (str(file), number, split, *case)
            for split, file in files.items()
            for number, case in enumerate(read_cases(file))
        ]
        labels = pd.DataFrame(rows, columns=["path", "recording", "split", "case", "label"])
        cases, test = list(labels.pop("case")), (labels["split"] == "test").to_numpy()
        model = ncekit.CPC(**budget(minutes=0.5)).fit(path)
        rival = by_ridge(minirocket(cases, test), labels["label"].to_numpy(), ~test, test)
        table.append(probed(model, labels, "label", estimator=ridge()) + rival)
        show(path.name.removesuffix("_TRAIN.ts"), table[-1])
    show("Mean", list(np.mean(table, 0)))


def reading(_: Path) -> None:
    """From the file to mended rows, beside polars, which leaves dates as text."""
    header("A million rows of six channels", "polars, s", "ncekit", "Ratio")
    values, steps = np.random.default_rng(0).normal(size=(ROWS, 6)).round(3), np.arange(ROWS)
    dates = np.datetime64("2024-01-01", "ms") + steps * np.timedelta64(20, "ms")
    for name, times in (("Seconds", steps / 50), ("Dates", dates)):
        frame = pl.DataFrame(values).with_columns(time=times)
        fitted = ncekit.CPC(**budget(steps=1)).fit(frame[:5000])._fitted
        with tempfile.TemporaryDirectory() as work:
            frame.write_csv(path := Path(work) / "log.csv")
            rounds = [
                (
                    timed(pl.read_csv, path)[1],
                    timed(fitted.index, path, Skips(True))[1],
                )
                for _ in some(range(9))
            ]
        theirs, own = map(statistics.median, zip(*rounds, strict=True))
        row(name, f"{theirs:.2f}", f"{own:.2f}", f"{own / theirs:.1f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ncekit.InputWarning)
    parts = {part.__name__: part for part in (activity, ucr, reading)}
    options = parser(__doc__)
    options.add_argument("--only", choices=parts)
    arguments = options.parse_args()
    for name in [arguments.only] if arguments.only else parts:
        parts[name](arguments.data / name)
