"""Anomalies in `skab`, `nab` and `ucr_anomaly` beside rivals, and what the alarms promise.

With --models, fitted models are kept in that folder and used again.
"""

import tempfile
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from common import budget, header, parser, row, size, some, timed
from scipy.signal import lfilter
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score
from threadpoolctl import threadpool_limits

import ncekit
from ncekit.monitoring.evidence import SignDistributions
from ncekit.nce.density.energy import RatioObjective

NORMAL_ROWS, LENGTHS, NEAR = size(400, 150), some((1, 4, 8, 16, 32, 64, 128, 512)), 100
SETS = ("skab", "nab", "ucr_anomaly")


@dataclass(frozen=True, eq=False)
class Log:
    name: str
    path: Path
    values: np.ndarray
    truth: np.ndarray
    normal: int | None
    """The rows to train on, after which it is scored. None for all of both."""


@cache
def logs(data: Path, name: str) -> list[Log]:
    found = []
    if name == "nab":
        windows = pd.read_csv(data / "nab/anomalies.csv", parse_dates=["start", "end"])
        for path, own in windows.groupby("path"):
            table = pd.read_csv(data / "nab" / path, parse_dates=["timestamp"])
            ends = zip(own["start"], own["end"], strict=True)
            truth = np.any([table["timestamp"].between(*x) for x in ends], 0)
            found.append(
                Log(Path(path).stem, data / "nab" / path, table[["value"]].values, truth, None)
            )
    for path in sorted((data / name).rglob("*.csv")) if name == "skab" else ():
        table = pd.read_csv(path, sep=";")
        values, truth = table.iloc[:, 1:-2].to_numpy(), table["anomaly"].to_numpy() > 0
        found.append(Log(f"{path.parent.name}-{path.stem}", path, values, truth, NORMAL_ROWS))
    for path in sorted((data / name).glob("*.txt")) if name == "ucr_anomaly" else ():
        values, (normal, first, last) = np.loadtxt(path), map(int, path.stem.split("_")[-3:])
        truth = (np.arange(len(values)) >= first) & (np.arange(len(values)) <= last)
        found.append(Log(path.stem[:3], path, values[:, None], truth, normal))
    return found


def fitted(name: str, data: object, **settings: object) -> ncekit.CPC:
    if not (path := MODELS / name).exists():
        ncekit.CPC(kind="series", **settings).fit(data).save(path)
    return ncekit.load(path)


def model_of(log: Log) -> ncekit.CPC:
    return fitted(log.name, log.path, rows=log.normal and f":{log.normal}", **budget())


def scored(model: ncekit.CPC, data: object, **options: object) -> tuple[pd.DataFrame, object]:
    with tempfile.TemporaryDirectory() as work, patch("ncekit.monitoring.scoring.SurprisePage"):
        result = model.write_surprise(data, path := Path(work) / "s.parquet", per="row", **options)
        return pd.read_parquet(path), result


def measure(log: Log, scores: np.ndarray) -> float:
    """Average precision or, for the UCR archive, whether the highest score is near the anomaly."""
    scores, truth = scores[log.normal :], log.truth[log.normal :]
    if log.path.suffix == ".txt":
        return float(np.abs(np.flatnonzero(truth) - scores.argmax()).min() <= NEAR)
    return average_precision_score(truth, scores)


def rivals(log: Log, length: int) -> dict[str, np.ndarray]:
    """Each takes windows of all the standardised channels, or a mean over so many rows."""
    normal = log.values[: log.normal]
    x = (log.values - normal.mean(0)) / (normal.std(0) + 1e-9)
    padded = np.pad(x, ((length - 1, 0), (0, 0)), "edge").astype("f4")
    windows = np.lib.stride_tricks.sliding_window_view(padded, length, 0).reshape(len(x), -1)
    known = windows[: log.normal]

    def pca(rows: np.ndarray) -> np.ndarray:
        if rows.shape[1] == 1:
            return rows[:, 0] ** 2
        axes = PCA(0.85).fit(rows[: log.normal])
        return np.square(rows - axes.inverse_transform(axes.transform(rows))).sum(1)

    def mean(scores: np.ndarray) -> np.ndarray:
        return pd.Series(scores).rolling(length, min_periods=1).mean().to_numpy()

    bank, nearest = torch.tensor(known[:: (step := 1 + len(known) // 8000)]), []
    for first in range(0, len(x), 2000):
        distances = torch.cdist(torch.tensor(windows[first : first + 2000]), bank)
        apart = torch.arange(first, first + len(distances))[:, None] - step * torch.arange(
            len(bank)
        )
        nearest.append(
            distances.masked_fill(apart.abs() < length, torch.inf).amin(1).clamp(max=1e9)
        )
    means = pd.DataFrame(x).rolling(length, min_periods=1).mean().to_numpy()
    return {
        "PCA of rows": mean(pca(x)),
        "PCA of mean rows": pca(means),
        "PCA of windows": pca(windows),
        "Isolation forest": -IsolationForest(random_state=0).fit(known).score_samples(windows),
        "Nearest subsequence": torch.cat(nearest).numpy(),
    }


def accuracy(data: Path) -> None:
    """For each set, a rival has the length and the form that do best on its labels."""
    names = ("PCA", "Isolation forest", "Nearest subsequence")
    header("Set", "ncekit", *names)
    for name in SETS:
        ours = [
            measure(x, scored(model_of(x), x.path)[0]["surprise"].values) for x in logs(data, name)
        ]
        tried = [
            (rival, length, measure(log, scores))
            for log in logs(data, name)
            for length in LENGTHS
            if 3 * length < (log.normal or len(log.values))
            for rival, scores in rivals(log, length).items()
        ]
        table = pd.DataFrame(tried, columns=["rival", "length", "value"])
        means = table.groupby(["rival", "length"])["value"].sum() / len(ours)
        best = [means[means.index.get_level_values(0).str.startswith(x)].nlargest(1) for x in names]
        each = f" ({', '.join(f'{x:.2f}' for x in ours)})" * (name == "nab")
        cells = (f"{x.iloc[0]:.3f}, over {x.index[0][1]}" for x in best)
        row(f"`{name}`, {len(ours)} files", f"{np.mean(ours):.3f}{each}", *cells)


def ablation(data: Path) -> None:
    """Each model is calibrated again on its normal rows, with some signs left out."""
    evidence = SignDistributions.evidence
    kinds = ("level", "relation", "step", "noise", "shape", "prediction", "context")
    header("Without", *(f"`{name}`" for name in SETS))
    for left in some([(), *((x,) for x in kinds), kinds[-2:], kinds[:-2], ("the learned ratio",)]):

        def fewer(self: object, values: np.ndarray, signs: list, left: tuple = left) -> np.ndarray:
            return evidence(self, values, signs) * [[sign.kind not in left] for sign in signs]

        with ExitStack() as stack:
            stack.enter_context(patch.object(SignDistributions, "evidence", fewer))
            if "the learned ratio" in left:
                stack.enter_context(patch.object(RatioObjective, "_update_average", lambda _: None))
            means = [
                np.mean([measure(x, recalibrated(x)) for x in logs(data, name)]) for name in SETS
            ]
        row(", ".join(left) or "Nothing", *(f"{x:.3f}" for x in means))


def recalibrated(log: Log) -> np.ndarray:
    model = model_of(log).calibrate(log.path, rows=log.normal and f":{log.normal}")
    return scored(model, log.path)[0]["surprise"].to_numpy()


def processes(rows: int, seed: int) -> dict[str, np.ndarray]:
    """Normal data of four channels that doesn't drift."""
    rng, mixing = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(4, 4))
    noise, times = rng.normal(size=(rows + 2000, 4)), np.arange(rows + 2000)[:, None]
    states = (rng.random(len(noise)) < 0.005).cumsum()[:, None] % 2
    found = {
        "White noise": noise,
        "Slow and correlated": lfilter([1], [1, -0.98], noise, axis=0) @ mixing,
        "Cycles in noise": np.sin(times / [7, 11, 23, 50] + seed) + 0.2 * noise,
        "Heavy tails": lfilter([1], [1, -0.7], rng.standard_t(3, noise.shape), axis=0),
        "Two states, in steps": np.round(2 * (states * [4, -3, 2, 0] + noise)),
    }
    return {name: x[2000:] for name, x in found.items()}


def false_alarms(data: Path) -> None:
    """A model's normal data is six hours at 1 Hz. Each of three draws is tested on two days."""
    normal, tested, rates = size((21_600, 172_800, (200, 50, 10)), (600, 600, (1000,)))
    header("Times the promise", *(f"{x} a day" for x in rates))
    for name in some(processes(1, 0)):
        model, counts = fitted(name, processes(normal, 0)[name], **budget(steps=300)), []
        for seed in some(range(3)):
            model = model.calibrate(processes(normal, seed)[name]) if seed else model
            surprise = scored(model, processes(tested, 10 + seed)[name])[0]["surprise"].to_numpy()
            limits = [
                scored(model, np.zeros((9, 4)), false_alarms_per_day=x)[1].threshold for x in rates
            ]
            counts.append([np.sum(np.diff((surprise > x).astype(int)) > 0) for x in limits])
        ratios = np.array(counts) / rates / (tested / 86_400)
        row(name, *(f"{x.min():.2f} to {x.max():.2f}" for x in ratios.T))
    tables = [
        scored(model_of(x), x.path)[0][x.normal : x.truth.argmax()] for x in logs(data, "skab")
    ]
    shares = [x["alarm"].mean() for x in tables if len(x)]
    header("`skab`, by default", "Median", "Mean")
    row(
        "Rows in alarm, from training to the fault",
        f"{np.median(shares):.0%}",
        f"{np.mean(shares):.0%}",
    )


FAULTS: dict[str, Callable[[np.ndarray, float, np.random.Generator], np.ndarray]] = {
    "Offset": lambda x, spread, rng: x + rng.choice([-5, 5]) * spread,
    "Noise": lambda x, spread, rng: x + rng.normal(0, 3 * spread, len(x)),
    "Drift": lambda x, spread, rng: x + np.linspace(0, 10 * spread, len(x)),
    "Stuck": lambda x, spread, rng: np.full_like(x, x[0]),
    "Dead": lambda x, spread, rng: np.full_like(x, np.nan),
}


def normal_stretches(data: Path) -> dict[str, list[tuple[ncekit.CPC, pd.DataFrame, pd.Series]]]:
    """Models, each with normal rows that it hasn't seen, and its channels' deviations."""
    skab = []
    for log in logs(data, "skab"):
        table = pd.read_csv(log.path, sep=";").iloc[:, :-2]
        if log.truth.argmax() >= log.normal + size(150, 0):
            rows = table[log.normal - 50 : log.normal + 150]
            skab.append((model_of(log), rows, table.iloc[: log.normal, 1:].std()))
    model = fitted("activity", data / "activity/train", **budget(minutes=1))
    tests = [pd.read_csv(x) for x in sorted((data / "activity/test").glob("*.csv"))]
    spreads = pd.concat(tests).iloc[:, 1:].std()
    return {"skab": skab, "activity": [(model, x[len(x) // 2 :][:500], spreads) for x in tests]}


def blame(data: Path) -> None:
    """A fault takes the last 60% of a stretch. Its first alarm must name its channel first."""
    rng = np.random.default_rng(0)
    header("Named first", *FAULTS, "All")
    for name, stretches in normal_stretches(data).items():
        right = {fault: [] for fault in FAULTS}
        for model, table, spreads in stretches:
            for fault, change in FAULTS.items():
                for channel in some(rng.permutation(spreads.index)[:3]):
                    values, first = table[channel].to_numpy(float, copy=True), int(0.4 * len(table))
                    values[first:] = change(values[first:], spreads[channel], rng)
                    alarms = scored(model, table.assign(**{channel: values}))[1].alarms
                    named = [x.channel for x in alarms if x.row >= first]
                    right[fault].append(named[:1] == [channel])
        shares = [*map(np.mean, right.values()), np.mean([*right.values()])]
        row(f"`{name}`, {len(right['Dead'])} of each", *(f"{x:.0%}" for x in shares))


def watch(data: Path) -> None:
    log = logs(data, "skab")[0]
    table = pd.concat([pd.read_csv(log.path, sep=";")[: log.normal]] * size(250, 1))
    table["datetime"] = pd.date_range("2020-01-01", periods=len(table), freq="s")
    lines, model = table.to_csv(sep=";", index=False).splitlines(keepends=True), model_of(log)
    torch.set_num_threads(1)
    header("`watch`, 8 channels on one core", "Rows a second")
    for name, count, rows in (
        ("A pipe's 64 kB at a time", 700, len(table)),
        ("Ten lines", 10, 5000),
        ("One line", 1, 500),
    ):
        fed = lines[: rows + 1]
        batches = ("".join(fed[first : first + count]) for first in range(0, len(fed), count))
        with threadpool_limits(1):
            row(name, f"{len(fed) / timed(list, model.watch(batches))[1]:,.0f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ncekit.InputWarning)
    parts = {x.__name__: x for x in (accuracy, ablation, false_alarms, blame, watch)}
    (flags := parser(__doc__)).add_argument("--only", nargs="+", choices=parts, default=parts)
    flags.add_argument("--models", type=Path)
    given = flags.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        MODELS = given.models or Path(scratch)
        for part in given.only:
            parts[part](given.data)
