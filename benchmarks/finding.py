"""What `suggest` and `search` are worth, beside the usual ways to do the same."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from common import header, parser, row, size, timed
from scipy.signal import fftconvolve, spectrogram
from sklearn.cluster import KMeans

import ncekit
from ncekit.evaluation.linear import fit_pretrained

SETS = {
    "digits": ("digit", "hf:openai/whisper-tiny"),
    "cifar": ("label", "hf:facebook/dinov2-small"),
}
ROUND, ROUNDS, DRAWS, MANY = size((10, 5, 5, 150), (3, 2, 1, 7))
HITS, COMMON, EXAMPLES = size((20, 100, 5), (2, 1, 1))
Choose = Callable[[pd.DataFrame], list[str]]


def in_rounds(pool: pd.DataFrame, choose: Choose) -> pd.DataFrame:
    known = pool[:0]
    for _ in range(ROUNDS):
        known = pd.concat([known, pool[pool["path"].isin(choose(known))]])
    return known


def suggesting(source: str, pool: pd.DataFrame) -> Choose:
    def choose(known: pd.DataFrame) -> list[str]:
        labels = known[["path", "label"]] if len(known) else None
        return ncekit.suggest(source, list(pool["path"]), labels, n=ROUND).table["path"].to_pylist()

    return choose


def by_margin(pool: pd.DataFrame, features: np.ndarray) -> Choose:
    """The centres of k-means first, and then the least margins between two classes."""
    standard = (features - features.mean(0)) / (features.std(0) + 1e-6)

    def choose(known: pd.DataFrame) -> list[str]:
        seen = pool["path"].isin(known["path"]).to_numpy()
        if known["label"].nunique() < 2:
            distances = KMeans(ROUND, random_state=len(known)).fit_transform(standard)
            return list(pool["path"].iloc[(distances + 1e9 * seen[:, None]).argmin(0)])
        fitted = fit_pretrained(features[seen], pool["label"][seen].to_numpy(), False)
        second, first = np.sort(fitted.predict_proba(features), 1)[:, -2:].T
        return list(pool["path"].iloc[(first - second + seen).argsort()[:ROUND]])

    return choose


def suggest(data: Path) -> None:
    """Each draw's pool is a random 90% of the training part. `probe` scores on the test part."""
    few = ROUND * ROUNDS
    header("Set", f"{few} suggested", f"{few} by margin", f"{few} random", f"{MANY} random")
    for name, (target, source) in SETS.items():
        source, folder = size(source, "classic"), (data / name).resolve()
        table = pd.read_csv(folder / "labels.csv").rename(columns={target: "label"})
        table = table.assign(path=f"{folder}{os.sep}" + table["path"])[["path", "label", "split"]]
        training, test = (table[table["split"] == x] for x in ("train", "test"))
        scores, features = [], None
        for seed in range(DRAWS):
            pool = training.sample(frac=0.9, random_state=seed)
            chosen = [in_rounds(pool, suggesting(source, pool))]
            if features is None:
                features = pd.DataFrame(ncekit.load(source).fit_transform(training), training.index)
            chosen.append(in_rounds(pool, by_margin(pool, features.loc[pool.index].to_numpy())))
            chosen += [pool[-few:], pool[:MANY]]
            scores.append([ncekit.probe(source, pd.concat([x, test])).value for x in chosen])
        means, spreads = 100 * np.mean(scores, 0), 100 * np.std(scores, 0)
        row(f"`{name}`", *(f"{x:.1f} ± {y:.1f}" for x, y in zip(means, spreads, strict=True)))


def correlate(files: list[str], example: pd.Series) -> pd.DataFrame:
    """Normalised cross-correlation of log spectrograms, as template detectors do it."""

    def picture(file: str) -> tuple[np.ndarray, float]:
        samples, rate = soundfile.read(file, dtype="float32")
        power = spectrogram(samples, rate, "hann", 256, 128)[2]
        return np.log(power + 1e-4 * power.mean()), 128 / rate

    whole, step = picture(example["path"])
    template = whole[:, round(example["start"] / step) : round(example["end"] / step)]
    template, length, hits = template - template.mean(), template.shape[1], []
    for file in files:
        levels, ones = picture(file)[0].astype(float), np.ones(length)
        sums, squares = (np.convolve(x.sum(0), ones, "valid") for x in (levels, levels**2))
        products = fftconvolve(levels, template[::-1, ::-1], "valid")[0]
        scores = products / np.sqrt(squares - sums**2 / template.size + 1e-9)
        for _ in range(HITS + 1):
            best = scores.argmax()
            hits.append((file, best * step, (best + length) * step, scores[best]))
            scores[max(0, best - length + 1) : best + length] = -np.inf
    table = pd.DataFrame(hits, columns=["path", "start", "end", "similarity"])
    return table.sort_values("similarity", ascending=False)


def finch(data: Path) -> None:
    """Examples are from the training songs, and hits from the test songs."""
    marks = pd.read_csv(data / "finch/labels.csv")
    marks["path"] = f"{data / 'finch'}{os.sep}" + marks["path"]
    test = marks[marks["split"] == "test"]
    common = test.groupby("label").filter(lambda x: len(x) >= COMMON)["label"].unique()
    training = marks[(marks["split"] == "train") & marks["label"].isin(common)]
    examples = training.sample(frac=1, random_state=1).groupby("label").head(EXAMPLES)
    files = sorted(set(test["path"]))

    def searching(source: object) -> Callable[[pd.Series], pd.DataFrame]:
        return lambda x: ncekit.search(
            source, files, x["path"], start=x["start"], end=x["end"], n=HITS
        ).table.to_pandas()

    def precision(hits: pd.DataFrame, label: str) -> float:
        hits = hits[:HITS].assign(centre=(hits["start"] + hits["end"]) / 2)
        pairs = hits[["path", "centre"]].merge(test[test["label"] == label])
        return len(pairs.query("start <= centre <= end").drop_duplicates(["path", "start"])) / HITS

    ways = {"`search classic`": searching("classic")}
    ways["Spectrogram cross-correlation"] = lambda x: correlate(files, x)
    for source in size([SETS["digits"][1]], []):
        ways[f"`search {source}`"] = searching(source)
    header(f"`finch`, {len(common)} syllables", f"Top {HITS}", "Worst syllable", "Seconds a search")
    for name, way in ways.items():
        found = [(timed(way, x), x["label"]) for _, x in examples.iterrows()]
        shares = pd.Series([precision(hits, label) for (hits, _), label in found])
        by_class = shares.groupby([label for _, label in found]).mean()
        seconds = np.median([seconds for (_, seconds), _ in found])
        row(name, f"{by_class.mean():.1%}", f"{by_class.min():.0%}", f"{seconds:.2f}")


if __name__ == "__main__":
    parts = {"suggest": suggest, "finch": finch}
    (flags := parser(__doc__)).add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = flags.parse_args()
    warnings.simplefilter("ignore", ncekit.InputWarning)
    for part in arguments.only:
        parts[part](arguments.data)
