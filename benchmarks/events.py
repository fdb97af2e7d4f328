"""Finding events from a few marks: in `digits` joined into recordings, `activity` and `birds`."""

import os
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from common import budget, header, parser, row, size, some
from field import find, hits, scores

import ncekit

RATE, LEVEL, SUBJECTS, LOOSE = 8000, 0.05, 3, 0.3
CLIPS, MARKS, DRAWS, LATE_SECONDS = size((50, 20, 5, 7200), (12, 5, 1, 10))
SPECIES = 10
COLUMNS = ("Classic", "Untrained", "Trained", "Its worst draw")


def join(folder: Path, work: Path, decibels: float) -> pd.DataFrame:
    """Shuffled clips at one level, with pauses of 0.2 to 1 s, in white noise. Gives their times."""
    rng, rows = np.random.default_rng(0), []
    for split, clips in pd.read_csv(folder / "labels.csv").groupby("split"):
        clips = clips.sample(frac=1, random_state=0)
        (work / split).mkdir()
        for first in range(0, len(clips), CLIPS):
            path, parts = work / split / f"{first}.flac", []
            for clip in clips[first : first + CLIPS].itertuples():
                parts.append(np.zeros(round(RATE * rng.uniform(0.2, 1))))
                sound, start = soundfile.read(folder / clip.path)[0], sum(map(len, parts))
                parts.append(LEVEL * sound / sound.std())
                rows.append(
                    (str(path), start / RATE, (start + len(sound)) / RATE, clip.digit, split)
                )
            sound = np.concatenate([*parts, np.zeros(RATE // 2)])
            sound += rng.normal(0, LEVEL / 10 ** (decibels / 20), len(sound))
            soundfile.write(path, sound.clip(-1, 1), RATE)
    return pd.DataFrame(rows, columns=["path", "start", "end", "label", "split"])


def show(name: str, model: ncekit.CPC, marks: pd.DataFrame, known: list[pd.DataFrame]) -> object:
    """Each of `known` is a draw of training marks. Gives the last one's detector."""
    test, values = marks[marks["split"] == "test"], []
    for own in known:
        result = ncekit.probe(model, pd.concat([own, test]), "label", background=True)
        values.append([result.baselines["classic"], result.baselines["untrained"], result.value])
    row(name, *(f"{x:.3f}" for x in [*np.mean(values, 0), np.min(values, 0)[2]]))
    return result.classifier


def first_marks(marks: pd.DataFrame, work: Path, seed: int) -> pd.DataFrame:
    """As if someone had listened to recordings in turn, and stopped at the last mark."""
    train = marks[marks["split"] == "train"]
    order = np.random.default_rng(seed).permutation(train["path"].unique())
    train = pd.concat(train[train["path"] == path] for path in order)
    own, following = train[:MARKS].copy(), train.iloc[MARKS]
    if following["path"] in set(own["path"]):
        heard = soundfile.read(following["path"], round(RATE * following["start"]))[0]
        soundfile.write(path := work / f"heard-{seed}.flac", heard, RATE)
        own.loc[own["path"] == following["path"], "path"] = str(path)
    return own


def digits(folder: Path, work: Path) -> None:
    header("`digits`, average precision", *COLUMNS)
    for decibels in some((0, 10)):
        (own := work / f"{decibels}").mkdir()
        clips, model = (
            join(folder, own, decibels),
            ncekit.CPC(**budget(minutes=2)).fit(own / "train"),
        )
        sevens = clips[clips["label"] == 7]
        known = [first_marks(sevens, own, seed) for seed in range(DRAWS)]
        detector = show(f"Sevens at {decibels} dB", model, sevens, known)
    late(detector, clips, own)


def late(detector: object, clips: pd.DataFrame, work: Path) -> None:
    """Each test seven, from a recording's very start, and again after over two hours of others."""
    wanted = clips[(clips["label"] == 7) & (clips["split"] == "test")]
    starts = (RATE * (wanted["start"] - 0.2)).round().astype(int).clip(0)
    calls = [
        soundfile.read(x, 2 * RATE, n, fill_value=0)[0]
        for x, n in zip(wanted["path"], starts, strict=True)
    ]
    others = np.concatenate([soundfile.read(x)[0] for x in sorted((work / "train").iterdir())])
    before, between = np.resize(others, LATE_SECONDS * RATE), others[: 10 * RATE]
    long = np.concatenate([before, *(x for call in calls for x in (between, call))], dtype="f4")
    frames = detector.predict_proba([long], per="frame")[50 * LATE_SECONDS :, 1].reshape(
        len(calls), -1
    )
    early = detector.predict_proba(calls, per="frame")[:, 1].reshape(len(calls), -1)
    first, third = early[:, :40].max(1), frames[:, 500:540].max(1)
    same, gaps = (
        (first >= detector.threshold_) == (third >= detector.threshold_),
        abs(first - third),
    )
    header("First second and third hour", "Same label", "Median difference", "Largest")
    row(f"{len(calls)} sevens", same.sum(), f"{np.median(gaps):.3f}", f"{gaps.max():.3f}")


def activity(folder: Path, _: Path) -> None:
    header("`activity`, average precision", *COLUMNS)
    table = pd.read_csv(folder / "labels.csv").rename(columns={"activity": "label"})
    table["path"] = [str(folder / path) for path in table["path"]]
    marks, rng = table[table["label"] == "walking_upstairs"], np.random.default_rng(0)
    subjects = rng.permutation(marks[marks["split"] == "train"]["subject"].unique())
    known = [marks[marks["subject"].isin(x)] for x in subjects.reshape(-1, SUBJECTS)]
    show("Walking upstairs", ncekit.CPC(**budget(minutes=2)).fit(folder / "train"), marks, known)


def birds(folder: Path, _: Path) -> None:
    """The commonest species. It learns from half of their clips, and searches the rest."""
    marks = pd.read_csv(folder / "marks.csv")[["path", "start", "end", "label"]]
    marks = marks[marks["label"].isin(marks["label"].value_counts().index[:SPECIES])]
    marks = marks.assign(path=[str(folder / path) for path in marks["path"]])
    clips = sorted(set(marks["path"]))
    train, test = (marks[marks["path"].isin(clips[n::2])] for n in (0, 1))
    result = ncekit.probe("classic", train, background=True)
    events, true = find(result.classifier, test), test["label"].value_counts()
    common = events.assign(kept=events["probability"] >= common_threshold(result))
    ways = {"One threshold for all": common, "Each class's own": events}
    counts = {}
    header("`birds`", "Average precision", "F1", "Mean F1 of a class", "Mean error of a count")
    for name, found in ways.items():
        kept = found[found["kept"]]
        said, right = (
            x["label"].value_counts().reindex(true.index, fill_value=0)
            for x in (kept, kept[hits(kept, test, LOOSE)])
        )
        f1, error, counts[name] = 2 * right / (said + true), (said / true - 1).abs(), said
        row(name, *scores(found, test, LOOSE), f"{f1.mean():.3f}", f"{error.mean():.0%}")
    header("Species", *true.index)
    for name, numbers in {"Marks": true, **counts}.items():
        row(name, *numbers)


def common_threshold(result: object) -> float:
    """The one with the best F1 over all classes, on the marks that chose each class's own."""
    curve = next(iter(result.detection.tradeoffs.values()))
    marks, recall = sum(x.marks for x in result.classes.values()), np.array(curve.recall)
    alarms = np.array(curve.false_alarms_per_hour) * result.detection.hours
    f1 = 2 * recall / (1 + recall + alarms / marks)
    return curve.thresholds[f1.argmax()] if len(f1) else 0.5


if __name__ == "__main__":
    warnings.simplefilter("ignore", ncekit.InputWarning)
    parts = {part.__name__: part for part in (digits, activity, birds)}
    options = parser(__doc__)
    options.add_argument("--only", choices=parts)
    arguments = options.parse_args()
    with tempfile.TemporaryDirectory() as work:
        os.environ["NCEKIT_CACHE"] = str(Path(work) / "cache")
        for name in [arguments.only] if arguments.only else parts:
            parts[name](arguments.data.resolve() / name, Path(work))
