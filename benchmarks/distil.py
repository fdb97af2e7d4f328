"""Students of pretrained teachers: their accuracy with a plain linear probe, size and speed."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from common import budget, header, metrics, parser, row, size, timed

import ncekit
from ncekit.data.kinds import kind_named
from ncekit.evaluation.linear import fit_linear

# For each data set: its kind, the labels' column, and the labels a class to try (0 is all).
SETS = {"digits": ("audio", "digit", (5, 0)), "cifar": ("image", "label", (10, 0))}
MINUTES, DRAWS = 3, size(5, 1)
STREAMED_SECONDS, CHUNK_SECONDS = size(60, 1), 0.1


def accuracies(model: object, folder: Path) -> list[float]:
    """The test part's accuracy for each number of labels, as a mean over draws of them."""
    kind, target, counts = SETS[folder.name]
    table = pl.read_csv(folder / "labels.csv")
    x = model.transform([folder / path for path in table["path"]])
    y, test = table[target].to_numpy(), (table["split"] == "test").to_numpy()

    def score(count: int, seed: int) -> float:
        rng, classes = np.random.default_rng(seed), np.unique(y)
        each = [rng.permutation(np.flatnonzero(~test & (y == name))) for name in classes]
        rows = np.concatenate([numbers[: count or None] for numbers in each])
        probe = fit_linear(x[rows], y[rows], False, kind_named(kind).PENALTY)
        return 100 * np.mean(probe.predict(x[test]) == y[test])

    return [np.mean([score(n, seed) for seed in range(DRAWS if n else 1)]) for n in counts]


def stream_speeds(model: ncekit.CPC) -> dict[str, float]:
    """How many times faster than real time each engine streams, on one thread."""
    import torch

    threads, rate = torch.get_num_threads(), round(model.rate_)
    noise = np.random.default_rng(0).normal(0, 0.1, STREAMED_SECONDS * rate).astype(np.float32)
    chunks, speeds = noise.reshape(-1, round(CHUNK_SECONDS * rate)), {}
    torch.set_num_threads(1)
    for engine in size(("torch", "onnx"), ("torch",)):
        pushes = map(model.stream(engine=engine).push, chunks)
        speeds[engine] = STREAMED_SECONDS / timed(list, pushes)[1]
    torch.set_num_threads(threads)
    return speeds


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--only", nargs="+", choices=SETS, default=list(SETS))
    options.add_argument("--teacher", help="default: the usual pretrained model of each kind")
    options.add_argument("--steps", type=int, help=f"in place of {MINUTES} minutes")
    options.add_argument("--seed", type=int, default=0)
    options.add_argument("--keep", type=Path, help="a folder to keep the students in")
    arguments, streams = options.parse_args(), {}
    length = {"steps": arguments.steps} if arguments.steps else {"minutes": MINUTES}
    header(
        "Set", "Model", "Few labels", "All labels", "Parameters", "MB", "Speed", "Steps", "Verdict"
    )
    for name in arguments.only:
        folder, kind = arguments.data / name, SETS[name][0]
        teacher = arguments.teacher or kind_named(kind).PRETRAINED
        student = ncekit.CPC(teacher=teacher, **budget(**length), seed=arguments.seed)
        with tempfile.TemporaryDirectory() as work:
            home = (arguments.keep or Path(work)) / name
            student.fit(folder / "train", output=home, overwrite=True)
            stored = sum(file.stat().st_size for file in home.iterdir())
        found = metrics(student)
        both, run = found["comparison"], [f"{found['run']['steps']:,}", student.verdict_.outcome]
        for title, model, cost, volume, more in (
            (teacher, ncekit.load(teacher), both["teacher"], None, ["", ""]),
            ("Student", student, both["student"], stored, run),
        ):
            scores = (f"{value:.1f}" for value in accuracies(model, folder))
            sizes = f"{cost['parameters']:,}", f"{(volume or 4 * cost['parameters']) / 1e6:.1f}"
            speed = f"{cost['speed']:,.0f}{both['speed_unit']}"
            row(f"`{name}`", title, *scores, *sizes, speed, *more)
        if kind == "audio":
            streams = stream_speeds(student)
    if streams:
        header(f"A stream in chunks of {CHUNK_SECONDS} s, on one thread", "Times real time")
        for engine, speed in streams.items():
            row(engine, f"{speed:,.0f}")


if __name__ == "__main__":
    main()
