"""Series: probes on `activity` and `ucr`, anomalies in `nab`, and the speed of reading.

MiniRocket's columns need `pip install aeon`, and are left empty without it.
"""

import statistics
import tempfile
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from common import header, parser, row, timed
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import RidgeClassifierCV
from sklearn.metrics import average_precision_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ncekit
from ncekit.data.frames import read_blocks
from ncekit.data.labels import Request
from ncekit.data.pooling import rows_of
from ncekit.data.recordings import Skips
from ncekit.data.series.cases import read_ts
from ncekit.evaluation.linear import fit_linear
from ncekit.labelling.examples import gather, make_examples
from ncekit.settings.units import Unit

NAMES = ("Summary statistics", "Untrained", "Trained", "MiniRocket")
WINDOW, FEW, DRAWS = 2.56, 10, 20


def ridge(x: np.ndarray, y: np.ndarray) -> object:
    return make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(-3, 3, 10))).fit(x, y)


def streams(model: ncekit.CPC, recordings: list) -> list:
    """The classic, untrained and trained features, each with its reader."""
    fitted, skips = model._fitted, Skips(strict=True)
    domain, classic = fitted.plan.domain, fitted.plan.domain.classic()
    networks = [(fitted.blocks(recordings, skips, "c", x), domain) for x in (False, True)]
    return [(read_blocks(classic, recordings, skips, "Reading"), classic), *networks]


def minirocket(cases: list[np.ndarray], test: np.ndarray) -> list[np.ndarray]:
    """Its features, if it is installed. It needs one length, so short cases are padded."""
    if not find_spec("aeon"):
        return []
    from aeon.transformations.collection.convolution_based import MiniRocket

    length = max(map(len, cases))
    x = np.stack([np.pad(case.T, ((0, 0), (0, length - len(case))), "edge") for case in cases])
    return [MiniRocket(random_state=0, n_jobs=2).fit(x[~test]).transform(x)]


def show(name: str, accuracies: list[float]) -> None:
    row(name, *(f"{100 * x:.1f}" for x in accuracies), *["–"] * (len(NAMES) - len(accuracies)))


def activity(folder: Path) -> None:
    model, unit = ncekit.CPC(minutes=1).fit(folder / "train"), Unit("window", WINDOW, WINDOW)
    domain, table = model._fitted.plan.domain, folder / "labels.csv"
    labels, recordings = domain.labelled(table, Request("activity"), Skips(True))
    rows = make_examples(labels, recordings, unit, domain, 1)
    y, test, rng = rows.values, rows.test, np.random.default_rng(0)
    sets = [
        (gather(x, rows, unit, reader.frame_seconds), False)
        for x, reader in streams(model, recordings)
    ]
    places = zip(
        rows.recording, *(np.round(50 * x).astype(int) for x in (rows.start, rows.end)), strict=True
    )
    sets += [
        (x, True) for x in minirocket([recordings[n].log.values[a:b] for n, a, b in places], test)
    ]

    def accuracy(x: np.ndarray, by_ridge: bool, known: np.ndarray) -> float:
        probe = ridge(x[known], y[known]) if by_ridge else fit_linear(x[known], y[known], False)
        return np.mean(probe.predict(x[test]) == y[test])

    pools = [np.flatnonzero(~test & (y == name)) for name in np.unique(y)]
    draws = [np.concatenate([rng.choice(x, FEW, False) for x in pools]) for _ in range(DRAWS)]
    header("`activity`", *NAMES)
    show(
        f"All labels, {model._fitted.metrics.run.steps:,} steps",
        [accuracy(*x, ~test) for x in sets],
    )
    show(f"{FEW} windows a class", [np.mean([accuracy(*x, few) for few in draws]) for x in sets])


def ucr(folder: Path) -> None:
    header("`ucr`", *NAMES)
    table = []
    for path in sorted(folder.glob("*_TRAIN.ts")):
        model = ncekit.CPC(minutes=0.5).fit(path)
        known, new = (
            read_ts(x, "utf-8") for x in (path, path.with_name(path.name.replace("TRAIN", "TEST")))
        )
        cases, y = known.values + new.values, np.array(known.labels + new.labels)
        recordings, test = (
            model._fitted.index(cases, Skips(True)),
            np.arange(len(y)) >= len(known.values),
        )
        sets = [
            np.concatenate([rows.values for rows in rows_of(blocks, recordings, Unit(), reader)])
            for blocks, reader in streams(model, recordings)
        ]
        sets += minirocket(cases, test)
        table.append([ridge(x[~test], y[~test]).score(x[test], y[test]) for x in sets])
        show(path.name.removesuffix("_TRAIN.ts"), table[-1])
    show("Mean", list(np.mean(table, 0)))


def nab(folder: Path) -> None:
    """Each is fitted on the whole series, with no labels. Rivals get their best length."""
    windows, lengths = (
        pd.read_csv(folder / "anomalies.csv", parse_dates=["start", "end"]),
        (1, 8, 32, 128, 512),
    )
    names, ours, rivals = [], [], []
    for path, own in windows.groupby("path"):
        series = pd.read_csv(folder / path, parse_dates=["timestamp"])
        times, x = series["timestamp"], series["value"]
        truth = np.any([times.between(a, b) for a, b in zip(own.start, own.end, strict=True)], 0)
        with tempfile.TemporaryDirectory() as work:
            ncekit.CPC().fit(folder / path).write_surprise(folder / path, Path(work) / "s.parquet")
            scores = pd.read_parquet(Path(work) / "s.parquet")
        seconds = (times - times.min()).dt.total_seconds()
        found = np.interp(seconds, scores["time"], scores["surprise"])
        z, forest = [], []
        for length in lengths:
            past = x.shift().rolling(4 * length, min_periods=2)
            z.append(((x - past.mean()) / (past.std() + 1e-9)).abs().fillna(0))
            lags = np.lib.stride_tricks.sliding_window_view(
                np.pad(x, (length - 1, 0), "edge"), length
            )
            forest.append(-IsolationForest(random_state=0).fit(lags).score_samples(lags))
        names.append(Path(path).stem)
        ours.append([truth.mean(), average_precision_score(truth, found)])
        rivals.append([[average_precision_score(truth, s) for s in kind] for kind in (z, forest)])
    a, b = np.mean(rivals, 0).argmax(1)
    header(
        "`nab`",
        "Chance",
        f"z-score over {4 * lengths[a]:,}",
        f"Isolation forest on {lengths[b]}",
        "ncekit",
    )
    table = [
        [chance, z[a], forest[b], own]
        for (chance, own), (z, forest) in zip(ours, rivals, strict=True)
    ]
    for name, figures in zip([*names, "Mean"], [*table, np.mean(table, 0)], strict=True):
        row(name, *(f"{x:.3f}" for x in figures))


def reading(_: Path) -> None:
    """From the file to mended rows, beside polars, which leaves dates as text."""
    header("A million rows of six channels", "polars, s", "ncekit", "Ratio")
    values, steps = np.random.default_rng(0).normal(size=(10**6, 6)).round(3), np.arange(10**6)
    dates = np.datetime64("2024-01-01", "ms") + steps * np.timedelta64(20, "ms")
    for name, times in (("Seconds", steps / 50), ("Dates", dates)):
        frame = pl.DataFrame(values).with_columns(time=times)
        fitted = ncekit.CPC(steps=1).fit(frame[:5000])._fitted
        with tempfile.TemporaryDirectory() as work:
            frame.write_csv(path := Path(work) / "log.csv")
            rounds = [
                (
                    timed(pl.read_csv, path)[1],
                    timed(fitted.index, path, Skips(True))[1],
                )
                for _ in range(9)
            ]
        theirs, own = map(statistics.median, zip(*rounds, strict=True))
        row(name, f"{theirs:.2f}", f"{own:.2f}", f"{own / theirs:.1f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ncekit.InputWarning)
    parts = {part.__name__: part for part in (activity, ucr, nab, reading)}
    options = parser(__doc__)
    options.add_argument("--only", choices=parts)
    arguments = options.parse_args()
    for name in [arguments.only] if arguments.only else parts:
        parts[name](arguments.data / name)
