"""Wall time, and peak memory and disk, of whole commands. Needs Linux or macOS."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import soundfile
from common import header, parser, row


def measure(name: str, hours: float | None, *arguments: object) -> None:
    began = time.perf_counter()
    command = [sys.executable, "-m", "ncekit", *map(str, arguments)]
    process, free = subprocess.Popen(command, stdout=subprocess.DEVNULL), [free_space()]
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        time.sleep(0.05)
        free.append(free_space())
    _, status, usage = ended
    seconds = time.perf_counter() - began
    if status:
        sys.exit(f"Failed: {command}")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    speed = f"{3600 * hours / seconds:,.0f}" if hours else ""
    row(name, f"{seconds:.1f}", speed, f"{megabytes:,.0f}", f"{(free[0] - min(free)) / 1e6:,.0f}")


def free_space() -> int:
    return shutil.disk_usage(tempfile.gettempdir()).free


def main() -> None:
    source = parser(__doc__).parse_args().data.resolve() / "librispeech"
    files = sorted(source.rglob("*.flac"))
    hours = sum(soundfile.info(file).duration for file in files) / 3600
    header("Command", "Seconds", "Times real time", "Peak MB", "Peak MB on disk")
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        for copy in range(51):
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
        measure("`demo`", None, "demo", "-o", work / "demo")


if __name__ == "__main__":
    main()
