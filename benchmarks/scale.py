"""Wall time, and peak memory and disk, of whole commands. Needs Linux or macOS."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import IO
from unittest.mock import patch

import soundfile
from common import TINY, header, parser, row, run_tiny, size, timed

# A process starts with its parent's peak of memory as its own, so a small one stands between.
BETWEEN = """
import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "ncekit", *sys.argv[1:]], stdout=subprocess.DEVNULL, check=1)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def cost(*arguments: object, feed: IO[str] | None = None) -> tuple[float, float, float]:
    """Seconds, and the peak MB of memory and of disk."""
    if TINY:
        with patch("sys.stdin", feed):
            return timed(run_tiny, *arguments)[1], 0, 0
    began = time.perf_counter()
    command = [sys.executable, "-c", BETWEEN, *map(str, arguments)]
    process, free = subprocess.Popen(command, stdin=feed, stdout=subprocess.PIPE), [free_space()]
    while process.poll() is None:
        time.sleep(0.05)
        free.append(free_space())
    seconds = time.perf_counter() - began
    if process.returncode:
        sys.exit(f"Failed: {arguments}")
    megabytes = int(process.communicate()[0]) / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return seconds, megabytes, (free[0] - min(free)) / 1e6


def measure(name: str, hours: float | None, *arguments: object) -> None:
    seconds, memory, disk = cost(*arguments)
    speed = f"{3600 * hours / seconds:,.0f}" if hours else ""
    row(name, f"{seconds:.1f}", speed, f"{memory:,.0f}", f"{disk:,.0f}")


def free_space() -> int:
    return shutil.disk_usage(tempfile.gettempdir()).free


def sound(data: Path, work: Path) -> None:
    source = data / "librispeech"
    files = sorted(source.rglob("*.flac"))
    hours = sum(soundfile.info(file).duration for file in files) / 3600
    header("Command", "Seconds", "Times real time", "Peak MB", "Peak MB on disk")
    for copy in range(size(51, 1)):
        (work / "archive" / f"{copy:02}").mkdir(parents=True)
        for file in files:
            (work / "archive" / f"{copy:02}" / file.name).symlink_to(file)
    with soundfile.SoundFile(work / "long.flac", "w", 16_000, 1) as long:
        for file in 3 * files:
            long.write(soundfile.read(file, dtype="int16")[0])

    model, ten = work / "model", sorted((work / "archive").iterdir())[:10]
    fit = ("fit", "cpc", "-o", model, "--overwrite", "--minutes")
    measure(
        f"`fit --minutes 0.5 --preset paper`, {hours:.1f} h",
        None,
        *fit,
        0.5,
        source,
        "--preset",
        "paper",
    )
    measure(
        f"`fit --minutes 0.5`, one file of {3 * hours:.1f} h",
        None,
        *fit,
        0.5,
        work / "long.flac",
    )
    measure(f"`fit --minutes 2`, {51 * hours:.0f} h", None, *fit, 2, work / "archive")
    for what, times, inputs, more in (
        (f"{len(files)} files", 1, [source], ["-o", work / "e.npz"]),
        (f"{10 * len(files):,} files", 10, ten, ["-o", work / "e.npz"]),
        ("one file", 3, [work / "long.flac"], ["-o", work / "e.npz"]),
        ("by frame to .npz", 10, ten, ["-o", work / "e.npz", "--per", "frame"]),
        ("by frame to .parquet", 10, ten, ["-o", work / "e.parquet", "--per", "frame"]),
    ):
        measure(
            f"`embed`, {times * hours:.1f} h, {what}",
            times * hours,
            "embed",
            model,
            *inputs,
            *more,
        )
    if not TINY:  # The demo has one size.
        measure("`demo`", None, "demo", "-o", work / "demo")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sound(parser(__doc__).parse_args().data.resolve(), Path(name))
