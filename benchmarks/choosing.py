"""The time and memory that a probe takes to choose a layer, and to propagate labels.

The features are generated, so no time goes to an encoder. They have ten classes of twenty
overlapping clusters each. Memory is the process's peak so far, so the rows go from small to large.
"""

import argparse
import resource
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pandas as pd
from common import header, row, size

import ncekit
from ncekit.encoders.base import Part, TextEncoder
from ncekit.evaluation.scores import ClassicMetrics

CLASSES, CLUSTERS, LATENT, WIDTH = size(10, 2), 200, 32, size(768, 8)
RNG = np.random.default_rng(0)
CENTRES = RNG.normal(size=(CLASSES, LATENT))[np.arange(CLUSTERS) % CLASSES] * 0.6
CENTRES += RNG.normal(size=CENTRES.shape) * 0.5
MIXING = RNG.normal(size=(LATENT, WIDTH)).astype(np.float32)


@dataclass(frozen=True)
class Generated(TextEncoder):
    """Gives the line "item number n" a point of cluster n. A higher layer has less noise."""

    INSIDE, is_pretrained, title = "tf-idf", True, "generated features"
    has_user_code = True  # So that the cache plays no part.
    layers: tuple[int, ...]

    @property
    def width(self) -> int:
        return WIDTH * len(self.layers)

    def vectors(self, lines: Iterable[str]) -> Iterator[np.ndarray]:
        numbers = (int(line.split()[-1]) for line in lines)
        while some := list(islice(numbers, 1000)):
            noise = np.stack([np.random.default_rng(n).normal(size=LATENT) for n in some])
            centres = CENTRES[np.array(some) % CLUSTERS]
            points = [(centres + noise * (1.4 - x / 10)).astype("f4") @ MIXING for x in self.layers]
            jitter = np.random.default_rng(some[0]).standard_normal((len(some), self.width), "f4")
            yield np.hstack(points) + jitter

    def parts(self) -> list[Part]:
        return [
            Part(f"layer {x}", replace(self, layers=(x,)), slice(n * WIDTH, (n + 1) * WIDTH))
            for n, x in enumerate(self.layers)
        ]


def lines(numbers: Iterable[int]) -> list[str]:
    return [f"item number {n}" for n in numbers]


def measure(labels: int, layers: int, unlabelled: int) -> None:
    encoder = Generated(ClassicMetrics.of("", {}), tuple(range(6 - layers, 6)))
    table = pd.DataFrame({"text": lines(range(labels)), "label": np.arange(labels) % CLASSES})
    began = time.process_time()
    result = ncekit.probe(
        SimpleNamespace(_source=lambda: encoder), table, unlabelled=lines(range(unlabelled)) or None
    )
    seconds, new = time.process_time() - began, np.arange(10**6, 10**6 + size(2000, 20))
    accuracy = (result.classifier.predict(lines(new)) == new % CLASSES).mean()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    kept = [result.layer, result.propagation and f"propagation {result.propagation.outcome}"]
    counts = f"{labels:,}", layers, f"{unlabelled:,}"
    row(
        *counts,
        ", ".join(filter(None, kept)),
        f"{100 * accuracy:.1f}",
        f"{seconds:.0f}",
        f"{peak / 1e9:.1f}",
    )


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    header("Labels", "Layers", "Unlabelled", "Kept", "Accuracy on new items", "CPU seconds", "GB")
    full = [(50, 1, 0), (50, 1, 10_000), (50, 5, 10_000), (10_000, 5, 0), (50, 1, 100_000)]
    for case in size(full, [(8, 2, 40)]):
        measure(*case)


if __name__ == "__main__":
    main()
