"""What the benchmarks share: their command line, the data sets' tasks, and Markdown tables."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch

# For each data set: its labels, their column, and the unit that is probed.
TASKS = {
    "digits": ("labels.csv", "digit", "item"),
    "arctic": ("phones.csv", "phone", "frame"),
    "librispeech": ("labels.csv", "speaker", "frame"),
}
T = TypeVar("T")


def parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder that docs/benchmarks.md describes")
    return parser


def timed(work: Callable[..., T], *arguments: object, **options: object) -> tuple[T, float]:
    began = time.perf_counter()
    return work(*arguments, **options), time.perf_counter() - began


def header(*names: str) -> None:
    processor = torch.cpu.get_capabilities()["cpu_name"]
    print(f"\n{processor}, {torch.get_num_threads()} threads, PyTorch {torch.__version__}\n")
    row(*names)
    print("|---" * len(names) + "|")


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
