"""Finding and counting events in real field recordings: `finch` song and `bats`.

The scores are worked out here from the events that a user gets, and not by the probe.
"""

import os
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from common import TINY, header, parser, row, size, timed
from scale import cost

import ncekit

COMMON, SCANNED_HOURS, SPOKEN_MARKS = 100, size((1, 8), (0.002,)), size(10, 3)


def read_marks(folder: Path) -> pd.DataFrame:
    marks = pd.read_csv(folder / "labels.csv")
    return marks.assign(path=[str(folder / path) for path in marks["path"]])


def find(detector: object, marks: pd.DataFrame) -> pd.DataFrame:
    """All the events in the marks' recordings, with whether its class's threshold keeps each."""
    found = detector.events(list(marks["path"].unique()), threshold=1e-3)
    events = pd.DataFrame(map(vars, found))
    return events.assign(kept=events["probability"] >= events["label"].map(detector.thresholds_))


def hits(events: pd.DataFrame, marks: pd.DataFrame, overlap: float) -> np.ndarray:
    """Each event, in the order given, takes the free mark that it overlaps most."""
    free = {
        key: x[["start", "end"]].to_numpy(copy=True) for key, x in marks.groupby(["path", "label"])
    }
    right = np.zeros(len(events), bool)
    for number, event in enumerate(events.itertuples()):
        if (spans := free.get((event.path, event.label))) is not None:
            shared = np.minimum(spans[:, 1], event.end) - np.maximum(spans[:, 0], event.start)
            joint = np.maximum(spans[:, 1], event.end) - np.minimum(spans[:, 0], event.start)
            best = (shared / joint).argmax()
            if shared[best] > 0 and shared[best] >= overlap * joint[best]:
                right[number], spans[best] = True, (-2, -1)
    return right


def scores(events: pd.DataFrame, marks: pd.DataFrame, overlap: float) -> tuple[str, str]:
    """The mean average precision, and the F1 of the events that are kept."""
    events = events.sort_values("probability", ascending=False)
    right, precisions = hits(events, marks, overlap), []
    for name, count in marks["label"].value_counts().items():
        own = right[events["label"] == name]
        precisions.append((own.cumsum() / np.arange(1, len(own) + 1))[own].sum() / count)
    f1 = 2 * right[events["kept"]].sum() / (events["kept"].sum() + len(marks))
    return f"{np.mean(precisions):.3f}", f"{f1:.3f}"


def detectors(marks: pd.DataFrame, whole_job: bool) -> dict[str, object]:
    """Giving the window's length keeps the head that scores windows."""
    window = (marks["end"] - marks["start"]).groupby(marks["label"]).median().min()
    made = {
        "`probe classic`": lambda: ncekit.probe("classic", marks, background=True),
        "Its windows alone": lambda: ncekit.probe("classic", marks, background=True, window=window),
    }
    if whole_job and not TINY:
        made["`label`"] = lambda: ncekit.label(list(set(marks["path"])), marks, background=True)
    return {name: timed(make) for name, make in made.items()}


def finch(data: Path, work: Path, whole_job: bool) -> None:
    marks = read_marks(data / "finch")
    train, test = (marks[marks["split"] == x].drop(columns="split") for x in ("train", "test"))
    header("`finch`", "Average precision", "F1", "Largest error of a count", "Seconds to learn")
    for name, (result, seconds) in detectors(train, whole_job).items():
        events, true = find(result.classifier, test), test["label"].value_counts()
        counts = events[events["kept"]]["label"].value_counts().reindex(true.index, fill_value=0)
        error = (counts / true - 1)[true >= min(COMMON, true.max())].abs().max()
        row(name, *scores(events, test, 0.5), f"{error:.1%}", f"{seconds:.0f}")
        if not (work / "finch").exists():
            result.classifier.save(work / "finch")


def bats(data: Path, work: Path, whole_job: bool) -> None:
    """Each detector learns from eight recordings, and searches the other two."""
    marks = read_marks(data / "bats").drop(columns="split", errors="ignore")
    folds, found = pd.factorize(marks["path"])[0] % size(5, 2), {}
    for fold in np.unique(folds):
        for name, (result, _) in detectors(marks[folds != fold], False).items():
            found.setdefault(name, []).append(find(result.classifier, marks[folds == fold]))
    header("`bats`", "Average precision, any overlap", "F1", "With half in common", "F1")
    for name, parts in found.items():
        row(name, *(x for overlap in (0, 0.5) for x in scores(pd.concat(parts), marks, overlap)))


def spoken(data: Path, work: Path, whole_job: bool) -> None:
    """One digit among the others, marked for three speakers and sought for the other three."""
    clips, rng = (
        read_marks(data / "digits").sample(frac=1, random_state=0),
        np.random.default_rng(0),
    )
    header("A spoken digit, from new speakers", "Digit", "Average precision", "F1")
    for digit in size((2, 5, 9), (7,)):
        rows = []
        for number, (speaker, own) in enumerate(clips.groupby("speaker")):
            wanted, parts, path = own["digit"] == digit, [], work / f"{digit}-{speaker}.flac"
            chosen = [own[wanted][: None if number % 2 else SPOKEN_MARKS], own[~wanted][:200]]
            for clip in pd.concat(chosen).sample(frac=1, random_state=0).itertuples():
                sound, rate = soundfile.read(clip.path)
                parts += [np.zeros(round(rate * rng.uniform(0.1, 0.6))), 0.05 * sound / sound.std()]
                if clip.digit == digit:
                    end = sum(map(len, parts)) / rate
                    rows.append((str(path), end - len(sound) / rate, end, "word", number % 2))
            sound = np.concatenate([*parts, np.zeros(rate)])
            soundfile.write(path, (sound + rng.normal(0, 0.005, len(sound))).clip(-1, 1), rate)
        marks = pd.DataFrame(rows, columns=["path", "start", "end", "label", "tested"])
        train, test = (marks[marks["tested"] == x] for x in (0, 1))
        for name, (result, _) in detectors(train, whole_job).items():
            row(name, digit, *scores(find(result.classifier, test), test, 0.5))


def scan(data: Path, work: Path, whole_job: bool) -> None:
    """The whole command, with the finch's detector, on one long file of its song."""
    if not (work / "finch").exists():
        train = read_marks(data / "finch").query("split == 'train'").drop(columns="split")
        ncekit.probe("classic", train, background=True).classifier.save(work / "finch")
    songs = [soundfile.read(x, dtype="int16") for x in sorted((data / "finch/test").iterdir())]
    song, rate = np.concatenate([x for x, _ in songs]), songs[0][1]
    header("Hours in one file", "Events", "Times real time", "Peak memory, MB")
    for hours in SCANNED_HOURS:
        with soundfile.SoundFile(long := work / "long.wav", "w", rate, 1) as file:
            for first in range(0, total := round(hours * 3600 * rate), len(song)):
                file.write(song[: total - first])
        seconds, peak, _ = cost("predict", work / "finch", long, "-o", events := work / "e.parquet")
        count, speed = len(pd.read_parquet(events)), hours * 3600 / seconds
        row(hours, f"{count:,}", f"{speed:,.0f}", f"{peak:,.0f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ncekit.InputWarning)
    parts = {part.__name__: part for part in (finch, bats, spoken, scan)}
    options = parser(__doc__)
    options.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options.add_argument(
        "--no-label", action="store_true", help="skip the whole job, which is slow"
    )
    arguments = options.parse_args()
    with tempfile.TemporaryDirectory() as work:
        os.environ["NCEKIT_CACHE"] = str(Path(work) / "cache")
        for name in arguments.only:
            parts[name](arguments.data.resolve(), Path(work), not arguments.no_label)
