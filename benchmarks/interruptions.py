"""Kills each command of the main job at random moments, and checks what is left on disk.

`kills.py` measures how much work a kill loses.
"""

import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import TINY, header, parser, row, run_tiny, size, timed

import ncekit


class Job(NamedTuple):
    arguments: list
    output: str
    read: Callable[[Path], np.ndarray | None]
    """Returns None if the output is absent, and fails if it is there but not whole."""
    again: str = "--resume"


def table(column: str) -> Callable[[Path], np.ndarray | None]:
    return lambda path: np.vstack(pd.read_parquet(path)[column]) if path.exists() else None


def labelled(folder: Path) -> np.ndarray | None:
    if not folder.exists():
        return None
    ncekit.load(folder / "classifier")
    assert (folder / "report.html").read_text(encoding="utf-8").rstrip().endswith("</html>")
    return pd.read_csv(folder / "predictions.csv")["probability"].to_numpy()


def student(folder: Path) -> np.ndarray | None:
    is_there = (folder / "config.json").exists() or (folder / ".next").exists()
    return ncekit.load(folder).transform([np.sin(np.arange(8000))]) if is_there else None


def run(arguments: list, seconds: float | None = None) -> bool:
    """Return whether it ended by itself."""
    if TINY:
        run_tiny(*arguments)
        return True
    command = [sys.executable, "-m", "ncekit", *map(str, arguments)]
    try:
        subprocess.run(command, capture_output=True, timeout=seconds, check=True)
    except subprocess.TimeoutExpired:
        return False
    return True


def trial(name: str, job: Job, work: Path, kills: int) -> None:
    """Each run goes on from what the killed one before it left. Kills come after the start-up."""
    rng, output = random.Random(0), work / job.output
    command = [*job.arguments, "-o", output, job.again]

    def clear() -> None:
        shutil.rmtree(work / "cache", ignore_errors=True)
        shutil.rmtree(output) if output.is_dir() else output.unlink(missing_ok=True)

    start_up = size(timed(run, ["cache"])[1], 0)
    whole, expected, differences, killed = timed(run, command)[1], job.read(output), [0.0], 0
    clear()
    while killed < kills or (kills and job.read(output) is None):
        killed += not run(command, rng.uniform(start_up, whole) if killed < kills else None)
        if (found := job.read(output)) is not None:
            differences.append(np.abs(found - expected).max())
            if killed < kills:
                clear()
    row(f"`{name}`", f"{whole:.0f}", killed, len(differences) - 1, f"{max(differences):.1g}")


def jobs(data: Path, work: Path) -> dict[str, Job]:
    sounds, songs, labels = data / "digits/test", data / "finch/test", work / "labels.csv"
    known = pd.read_csv(data / "digits/labels.csv").query("split == 'test'")[:: size(6, 1)]
    known.assign(path=[data / "digits" / x for x in known["path"]])[["path", "digit"]].to_csv(
        labels
    )
    marks = pd.read_csv(data / "finch/labels.csv").query("split == 'train'").drop(columns="split")
    marks["path"] = [str(data / "finch" / x) for x in marks["path"]]
    ncekit.probe("classic", marks, background=True, window=0.08).classifier.save(work / "detector")
    teacher = ["--teacher", "classic", "--steps", 150, "--width", 32]
    quick = ["--labels", labels, "--target", "digit", "--minutes", 0, "--no-pretrained"]
    return {
        "label": Job(["label", sounds, *quick], "labelled", labelled, "--overwrite"),
        "embed": Job(["embed", "classic", data / "digits/train"], "e.parquet", table("embedding")),
        "predict": Job(["predict", work / "detector", songs], "p.parquet", table("probability")),
        "count": Job(["count", work / "detector", songs], "c.parquet", table("count")),
        "fit --teacher": Job(["fit", "cpc", sounds, *teacher], "student", student),
    }


if __name__ == "__main__":
    (options := parser(__doc__)).add_argument("--kills", type=int, default=size(20, 0))
    given = options.parse_args()
    header("Command", "Unbroken, s", "Kills", "Runs finished", "Most difference")
    with (
        tempfile.TemporaryDirectory() as name,
        patch.dict(os.environ, NCEKIT_CACHE=f"{name}/cache"),
    ):
        for title, job in jobs(given.data.resolve(), Path(name)).items():
            trial(title, job, Path(name), given.kills)
