"""Wall time, and peak memory and disk, of whole commands. Needs Linux or macOS."""

import shutil
import subprocess
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path

import numpy as np
import polars as pl
import soundfile
from common import TINY, header, parser, row, run_tiny, size, timed

# A process starts with its parent's peak of memory as its own, so a small one stands between.
BETWEEN = """
import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "ncekit", *sys.argv[1:]], stdout=subprocess.DEVNULL, check=1)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def cost(*arguments: object) -> tuple[float, float, float]:
    """Seconds, and the peak MB of memory and of disk."""
    if TINY:
        return timed(run_tiny, *arguments)[1], 0, 0
    began = time.perf_counter()
    command = [sys.executable, "-c", BETWEEN, *map(str, arguments)]
    process, free = subprocess.Popen(command, stdout=subprocess.PIPE), [free_space()]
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


def tenfold(name: str, usual: list, larger: list) -> None:
    a, low, _ = first = cost(*usual)
    b, high, _ = first if TINY else cost(*larger)
    row(name, f"{a:.1f}", f"{b:.1f}", f"{low:,.0f}", f"{high:,.0f}")


def both(work: Path, about: str, *commands: str) -> None:
    """In a command, a word that begins with @ is a path within the folder of each size."""
    header(f"{about}, and ten times that", "Seconds", "× 10", "Peak MB", "× 10")
    for command in commands:
        words = command.split()
        lines = ([work / n / x[1:] if x[0] == "@" else x for x in words] for n in ("1", "10"))
        name = " ".join(words[: 1 + (words[0] == "fit")])
        tenfold(f"`{name}`" + f", {words[1][1:]}" * (words[0] == "score"), *lines)


def copies(work: Path, files: list[Path], count: int) -> None:
    """Links to the files in turn, with a label for every eleventh."""
    for times in (1, 10):
        names = [f"in/{n // 1000}/{n}{files[0].suffix}" for n in range(times * count)]
        for name, file in zip(names, cycle(files)):
            (link := work / str(times) / name).parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(file)
        rows = [
            f"{name},{file.parent.name}{file.name[0]}" for name, file in zip(names, cycle(files))
        ]
        (work / str(times) / "labels.csv").write_text(
            "\n".join(["path,label", *rows[:: size(11, 1)]])
        )


def files(data: Path, work: Path) -> None:
    copies(work, sorted((data / "digits/train").rglob("*.*")), size(10_000, 12))
    both(
        work,
        "10,000 spoken digits, and 910 labels",
        "fit cpc @in -o @m --steps 100",
        "embed @m @in -o @e.npz",
        "probe @m @labels.csv -o @c",
        "predict @c @in -o @p.csv",
    )


def images(data: Path, work: Path) -> None:
    copies(work, sorted((data / "cifar/train").rglob("*.jpg")), size(10_000, 12))
    both(work, "10,000 images", "fit simclr @in -o @m --steps 100", "embed @m @in -o @e.npz")


def rows(_: Path, work: Path) -> None:
    for times in (1, 10):
        (work / str(times)).mkdir()
        time_, rng = np.arange(times * size(10**6, 200)) / 50, np.random.default_rng(0)
        waves = {
            x: np.sin(time_ * n) ** n + rng.normal(0, 0.1, len(time_))
            for n, x in enumerate("abc", 1)
        }
        pl.DataFrame({"time": time_} | waves).write_csv(
            work / f"{times}/log.csv", float_precision=4
        )
    both(
        work,
        "A CSV of a million rows",
        "fit cpc @log.csv -o @series --steps 100",
        "embed @series @log.csv -o @e.npz --per window",
        "score @series @log.csv -o @s.parquet",
        "fit density @log.csv -o @density --steps 100 --ignore time --noise mixture",
        "score @density @log.csv -o @s.parquet",
    )


def text(data: Path, work: Path) -> None:
    lines = (data / "ptb/train.txt").read_text().splitlines(keepends=True)
    for times in (1, 10):
        (work / str(times)).mkdir()
        (work / f"{times}/in.txt").write_text("".join(lines[: times * len(lines) // 10]))
    both(
        work,
        "93,000 words",
        "fit cpc @in.txt -o @m --steps 50",
        "embed @m @in.txt -o @e.npz",
        "fit word2vec @in.txt -o @v",
        "fit lm @in.txt -o @lm --steps 50",
        "score @lm @in.txt -o @s.csv",
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (sound, files, rows, images, text)}
    options = parser(__doc__)
    options.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    given = options.parse_args()
    for part in given.only:
        with tempfile.TemporaryDirectory() as name:
            parts[part](given.data.resolve(), Path(name))
