"""Kills `fit` and `embed` at random moments, and checks what is left and what is lost."""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from common import TINY, budget, header, parser, row, run_tiny, size
from safetensors import safe_open

import ncekit


def start(*arguments: object) -> subprocess.Popen:
    command = [sys.executable, "-m", "ncekit", *map(str, arguments), "--resume"]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL)


def finish(*arguments: object) -> None:
    if TINY:
        run_tiny(*arguments, "--resume")
    else:
        assert start(*arguments).wait() == 0


def trial(
    arguments: list, output: Path, saved: Callable[[Path], int], result: Callable, kills: int
) -> None:
    """`saved` gives how much of the work is safe, and `result` reads an output, if it is whole.

    A kill loses the time since that last grew, or since the process began.
    """
    began = time.monotonic()
    finish(*arguments, "-o", output)
    whole, expected = time.monotonic() - began, result(output)
    rng, lost, differences, got, seen = random.Random(0), [], [], None, False
    while len(lost) < kills or (lost and got is None):
        target = output.with_stem(f"{output.stem}-{len(differences)}")
        safe, process = saved(target), start(*arguments, "-o", target)
        grew = time.monotonic()
        end = grew + (rng.uniform(0, min(whole, 20)) if len(lost) < kills else 1e9)
        while process.poll() is None and time.monotonic() < end:
            time.sleep(0.1)
            if (now := saved(target)) != safe:
                safe, grew, seen = now, time.monotonic(), True
        if process.poll() is None:
            process.kill()
            lost.append(time.monotonic() - grew)
        else:
            assert process.returncode == 0
        process.wait()
        if (got := result(target)) is not None:
            differences.append(np.abs(got - expected).max())
    assert seen or not lost, "No saved work was ever seen. Has its file moved?"
    cells = (
        len(lost),
        f"{max(lost, default=0):.1f}",
        len(differences),
        f"{max(differences, default=0):.1g}",
    )
    row(f"`{arguments[0]}`", f"{whole:.0f}", *cells)


def steps(model: Path) -> int:
    try:
        with safe_open(model / "checkpoint.safetensors", "np") as file:
            return json.loads(file.metadata()["standing"])["run"]["steps"]
    except FileNotFoundError:
        return -1


def weights(model: Path) -> np.ndarray | None:
    if not (model / "config.json").exists():
        return None
    return np.concatenate([x.ravel() for x in ncekit.load(model).module_.state_dict().values()])


def entries(output: Path) -> int:
    try:
        return (output.with_name(f".{output.name}.partial") / "journal.jsonl").stat().st_size
    except FileNotFoundError:
        return -1


def embeddings(output: Path) -> np.ndarray | None:
    return np.load(output)["embedding"] if output.exists() else None


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--kills", type=int, default=size(25, 0), help="of each command")
    options.add_argument("--only", choices=["fit", "embed"], nargs="+", default=["fit", "embed"])
    given = options.parse_args()
    header("Command", "Unbroken, s", "Kills", "Most lost, s", "Runs finished", "Most difference")
    speech = given.data / "librispeech"
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        if "fit" in given.only:
            fit = ["fit", "cpc", speech / "test", "--steps", 600]
            trial(fit, work / "fitted", steps, weights, given.kills)
        if "embed" in given.only:
            ncekit.CPC(**budget(steps=1)).fit(speech / "test").save(work / "model")
            embed = ["embed", work / "model", *[speech] * 5]
            trial(embed, work / "features.npz", entries, embeddings, given.kills)
