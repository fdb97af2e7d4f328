"""Whole `fit`, `embed` and `probe` commands, and reading, alone or beside another checkout.

The checkouts take turns, so that a busy moment falls on both alike, and every run has a new
process and an empty cache.
"""

import compileall
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import soundfile
from common import TINY, header, parser, row, run_tiny, size, timed

SOURCE = Path(__file__).resolve().parents[1] / "src"
ROWS, SECONDS = size((10**6, 3600), (1000, 10))
# For each data set: its method, the steps of a fit, and the arguments of a probe.
WORK = {
    "digits": ("cpc", 300, ["labels.csv", "--target", "digit"]),
    "activity": (
        "cpc",
        300,
        ["labels.csv", "--target", "activity", "--per", "window", "--window", 2.56],
    ),
    "cifar": ("simclr", 100, ["."]),
}
Command = tuple[str | None, list]
"""Its row's name, or None if it only prepares for the next, and its arguments."""


def main_job(name: str, data: Path) -> Iterator[Command]:
    folder, (method, steps, (labels, *options)) = data / name, WORK[name]
    fit = ["fit", method, folder / "train", "-o", "model", "--steps", steps]
    yield f"`{name}`, `fit {method}`, {steps} steps", fit
    yield f"`{name}`, `embed`", ["embed", "model", folder / "train", folder / "test", "-o", "e.npz"]
    yield f"`{name}`, `probe`", ["probe", "model", folder / labels, *options]


def reading(name: str, long: Path, short: Path) -> Iterator[Command]:
    """The network is so narrow that `embed` spends its time on the file."""
    yield None, ["fit", "cpc", short, "-o", "model", "--steps", 1, "--width", 8]
    yield f"{name}, `embed` at width 8", ["embed", "model", long, "-o", "e.npz"]


def table(inputs: Path) -> Iterator[Command]:
    values = np.random.default_rng(0).normal(size=(ROWS, 6)).cumsum(0).round(3)
    times = np.datetime64("2024-01-01", "ms") + np.arange(ROWS) * np.timedelta64(20, "ms")
    log = pl.DataFrame(values).with_columns(time=times)
    log.write_csv(long := inputs / "long.csv")
    log[:5000].write_csv(short := inputs / "short.csv")
    return reading(f"A CSV of {ROWS:,} dated rows", long, short)


def sound(data: Path, inputs: Path) -> Iterator[Command]:
    files = sorted((data / "librispeech").rglob("*.flac"))
    speech = np.concatenate([soundfile.read(file, dtype="int16")[0] for file in files])
    soundfile.write(long := inputs / "long.flac", np.resize(speech, SECONDS * 16_000), 16_000)
    soundfile.write(short := inputs / "short.flac", speech[: 30 * 16_000], 16_000)
    return reading(f"A FLAC of {SECONDS:,} s", long, short)


def run(source: Path, folder: Path, arguments: list) -> tuple[float, float]:
    """Run a command in `folder` with the ncekit in `source`. Gives its wall and CPU seconds."""

    def used() -> float:
        return sum(resource.getrusage(size(resource.RUSAGE_CHILDREN, resource.RUSAGE_SELF))[:2])

    with tempfile.TemporaryDirectory() as cache, chdir(folder):
        environment = os.environ | {"PYTHONPATH": str(source), "NCEKIT_CACHE": cache}
        command, before = [sys.executable, "-m", "ncekit", *map(str, arguments)], used()
        if TINY:
            return timed(run_tiny, *arguments)[1], used() - before
        done, seconds = timed(subprocess.run, command, env=environment, capture_output=True)
    if done.returncode:
        sys.exit(f"Failed with {source}: {arguments}\n{done.stderr.decode(errors='replace')}")
    return seconds, used() - before


def compare(commands: list[Command], sources: list[Path], rounds: int, work: Path) -> None:
    """Print each command's medians. The sources go first in turn, each with models of its own."""
    times = np.zeros((len(commands), len(sources), rounds, 2))
    for turn in range(rounds):
        folders = [Path(tempfile.mkdtemp(dir=work)) for _ in sources]
        for number, (_, arguments) in enumerate(commands):
            for side in np.roll(range(len(sources)), turn):
                times[number, side, turn] = run(sources[side], folders[side], arguments)
    for (name, _), sides in zip(commands, times, strict=True):
        if name is not None:
            medians = np.median(sides, 1)
            cells = [f"{np.median(x):.1f} ({x.min():.1f} to {x.max():.1f})" for x in sides[..., 0]]
            changes = [f"{x - 1:+.1%}" for other in medians[1:] for x in medians[0] / other]
            row(name, *cells, *changes)


def main() -> None:
    parts = [*WORK, "table", "sound"]
    options = parser(__doc__)
    options.add_argument("--beside", type=Path, metavar="SRC", help="another checkout's src folder")
    options.add_argument("--rounds", type=int, default=size(3, 1))
    options.add_argument("--only", choices=parts, nargs="+", default=parts)
    given = options.parse_args()
    if given.beside and not (given.beside / "ncekit/__init__.py").exists():
        options.error(f"{given.beside} has no ncekit in it. Name a checkout's src folder.")
    data, sources = (
        given.data.resolve(),
        [SOURCE, *([given.beside.resolve()] if given.beside else [])],
    )
    for source in size(sources, []):  # Or the first run alone would pay for compiling.
        compileall.compile_dir(source, quiet=1)
    beside = ["The other checkout", "Change", "Change in CPU time"] if given.beside else []
    header("Command", "Seconds, median (range)", *beside)
    for part in given.only:
        with tempfile.TemporaryDirectory() as name:
            work = Path(name)
            makers = {"table": partial(table, work), "sound": partial(sound, data, work)}
            commands = makers.get(part, partial(main_job, part, data))()
            compare(list(commands), sources, given.rounds, work)


if __name__ == "__main__":
    main()
