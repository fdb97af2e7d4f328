"""The accuracy of `label`'s predictions on each test part, beside that of each single source.

`label` gets all of a set's data, and a draw of labels from its training part alone. Its own
training sees no labels, so each set trains once, and the draws share that network.
"""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import soundfile
from common import TINY, header, parser, row, size, some

import ncekit
from ncekit.labelling import inputs

COLUMNS = ("Pretrained", "Trained", "Classic")


@dataclass
class Work:
    """A set's data, and a table of all its labels, with `label` and `split`."""

    name: str
    data: list[Path]
    labels: pd.DataFrame
    sizes: tuple[int | None, ...]
    """The labels a class to draw, or None for all of the training part."""
    tested: Callable[["Work", pd.DataFrame], pd.DataFrame]
    """Joins the predictions, in a column `said`, to the labels of the test part."""


def by_keys(work: Work, said: pd.DataFrame) -> pd.DataFrame:
    keys = [x for x in ("path", "recording", "row") if x in said and x in work.labels]
    test = work.labels[work.labels["split"] == "test"]
    return test.merge(said[[*keys, "said"]], on=keys, how="left", validate="1:1")


def by_window(work: Work, said: pd.DataFrame) -> pd.DataFrame:
    """The predicted windows that lie wholly within a labelled stretch."""
    test = work.labels[work.labels["split"] == "test"]
    pairs = said[["path", "start", "end", "said"]].merge(test, on="path", suffixes=("", "_label"))
    inside = pairs.query("start >= start_label and end <= end_label")
    return inside.drop(columns=["start_label", "end_label"])


def listed(folder: Path, target: str, sizes: tuple, tested: Callable = by_keys) -> Iterator[Work]:
    table = pd.read_csv(folder / "labels.csv").rename(columns={target: "label"})
    table["path"] = [str(folder / path) for path in table["path"]]
    table = table[[x for x in ("path", "start", "end", "label", "split") if x in table]]
    yield Work(f"`{folder.name}`", [folder / "train", folder / "test"], table, sizes, tested)


def sentences(folder: Path) -> Iterator[Work]:
    for path in sorted(folder.glob("*.csv")):
        table = pd.read_csv(path, keep_default_na=False).rename_axis("row").reset_index()
        if "split" not in table:
            fifth = np.random.default_rng(0).permutation(len(table)) < len(table) / 5
            table["split"] = np.where(fifth, "test", "train")
        yield Work(f"`sentences`, {path.stem}", [path], table, (10, None), by_keys)


def ucr(folder: Path) -> Iterator[Work]:
    for path in sorted(folder.glob("*_TRAIN.ts")):
        files = {"train": path, "test": path.with_name(path.name.replace("TRAIN", "TEST"))}
        rows = [
            (str(file), number, int(name) if name.isdigit() else name, split)
            for split, file in files.items()
            for number, case in enumerate(file.read_text("utf-8").partition("@data")[2].split())
            for name in [case.rpartition(":")[2]]
        ]
        table = pd.DataFrame(rows, columns=["path", "recording", "label", "split"])
        name = f"`ucr`, {path.name.removesuffix('_TRAIN.ts')}"
        yield Work(name, list(files.values()), table, (None,), by_keys)


SETS = {
    "digits": lambda folder: listed(folder, "digit", (5, 1)),
    "cifar": lambda folder: listed(folder, "label", (10, None)),
    "sentences": sentences,
    "activity": lambda folder: listed(folder, "activity", (10, None), by_window),
    "ucr": ucr,
}


PARTS = [*SETS, "unfamiliar"]


def draw(work: Work, count: int | None, seed: int) -> pd.DataFrame:
    training = work.labels[work.labels["split"] == "train"]
    if count is None:
        return training
    return training.sample(frac=1, random_state=seed).groupby("label").head(count)


def trial(work: Work, known: pd.DataFrame, options: dict[str, Any], seen: dict) -> tuple:
    """The accuracy of `label`, that of each of its sources alone, and the name of the kept one."""
    with tempfile.TemporaryDirectory() as home:
        output = Path(home) / "labelled"
        result = ncekit.label(work.data, known.drop(columns="split"), output=output, **options)
        said = pd.read_csv(output / "predictions.csv").rename(columns={"label": "said"})
    test = work.tested(work, said)
    labels = pd.concat([known, test.drop(columns="said")])
    unit = {}
    if "start" in said:
        unit = {"per": "window", "window": float((said["end"] - said["start"]).median())}
    names = {"Classic": "classic", "Trained": seen.get("trained"), "Pretrained": seen.get("name")}
    alone = {x: names[x] for x in COLUMNS if names[x]}
    with patch("ncekit.labelling.validation.CURVE_SIZES", ()):
        singles = {x: ncekit.probe(source, labels, **unit).value for x, source in alone.items()}
    return float((test["said"] == test["label"]).mean()), singles, result.kept


def measure(work: Work, options: dict[str, Any], draws: int, sizes: list[str] | None) -> None:
    seen: dict[str, Any] = {}

    def train_once(*arguments: Any, train: Callable = inputs.train) -> Any:
        if "trained" not in seen:
            encoder = train(*arguments)
            seen["trained"] = SimpleNamespace(_source=lambda: encoder)
        return seen["trained"]._source()

    def noting(name: str, *arguments: Any, open_encoder: Callable = inputs.open_encoder) -> Any:
        source = open_encoder(name, *arguments)
        seen["name"] = name
        return source

    with ExitStack() as stack:
        stack.enter_context(patch.object(inputs, "train", train_once))
        stack.enter_context(patch.object(inputs, "open_encoder", noting))
        for count in some(x for x in work.sizes if not sizes or str(x or "all") in sizes):
            known = (draw(work, count, seed) for seed in range(draws if count else 1))
            values, singles, kept = zip(
                *(trial(work, x, options, seen) for x in known), strict=True
            )
            means = pd.DataFrame(singles).mean()
            row(
                work.name,
                count or "all",
                f"{100 * np.mean(values):.1f}",
                f"{100 * min(values):.1f} to {100 * max(values):.1f}" if len(values) > 1 else "–",
                *(f"{100 * means[x]:.1f}" if x in means else "–" for x in COLUMNS),
                ", ".join(f"{name} ({n})" for name, n in Counter(kept).most_common()),
            )


def write_noise(folder: Path, rng: np.random.Generator) -> None:
    """Silence, white and brown noise, and tones, as long as spoken digits and at their rate."""
    for number in range(size(80, 4)):
        times = np.arange(rng.integers(2500, 6000)) / 8000
        white = rng.normal(0, 10 ** rng.uniform(-2.5, -1), len(times))
        tone = 0.2 * np.sin(2 * np.pi * rng.uniform(200, 3000) * times)
        sound = [white / 1000, white, white.cumsum() / 30, tone][number % 4]
        soundfile.write(folder / f"{number}.wav", sound, 8000)


def unfamiliar(folder: Path, no_pretrained: bool, draws: int) -> None:
    """The share flagged of the test part and of noise, when three digits have no label."""
    header("Labels a class", "Labelled digits", "Digits with no label", "Noise and silence")
    [work] = listed(folder, "digit", ())
    digits = work.labels.set_index("path")["label"]
    with tempfile.TemporaryDirectory() as noise:
        write_noise(Path(noise), np.random.default_rng(0))
        for count in some(size((1, 2, 5, 10, 20, 100), (3,))):
            shares = []
            for seed in range(draws):
                absent = np.random.default_rng(seed).permutation(digits.unique())[: size(3, 0)]
                known = draw(work, count, seed).drop(columns="split")
                known = known[~known["label"].isin(absent)]
                result = ncekit.label(
                    [folder / "test", noise], known, minutes=0, no_pretrained=no_pretrained
                )
                said = result.predictions.to_pandas()
                truth = said["path"].map(digits)
                kinds = truth.notna() & ~truth.isin(absent), truth.isin(absent), truth.isna()
                shares.append([said["unfamiliar"][x].sum() / max(1, x.sum()) for x in kinds])
            row(count, *(f"{100 * x:.0f}%" for x in np.mean(shares, 0)))


def main() -> None:
    command = parser(__doc__)
    command.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    command.add_argument("--labels", nargs="+", help="only these sizes, such as 10 or all")
    command.add_argument("--draws", type=int, default=size(5, 1))
    command.add_argument("--minutes", type=float, default=size(1, 0.001))
    command.add_argument("--no-pretrained", action="store_true", default=TINY)
    arguments = command.parse_args()
    options = {"minutes": arguments.minutes, "no_pretrained": arguments.no_pretrained}
    if sets := [name for name in arguments.only if name in SETS]:
        header("Work", "Labels a class", "`label`", "Its range", *COLUMNS, "Kept")
    for name in sets:
        for work in SETS[name](arguments.data.absolute() / name):
            measure(work, options, arguments.draws, arguments.labels)
    if "unfamiliar" in arguments.only:
        unfamiliar(arguments.data.absolute() / "digits", arguments.no_pretrained, arguments.draws)


if __name__ == "__main__":
    main()
