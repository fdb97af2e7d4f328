"""The usual pretrained models on one core: PyTorch beside ncekit's graphs, in each precision."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from common import header, parser, row, size

from ncekit.encoders.opening import open_encoder
from ncekit.encoders.pretrained import modules
from ncekit.encoders.pretrained.network import ImageInput, Input, SoundInput

MODELS = [
    "facebook/dinov2-small",
    "intfloat/e5-small-v2",
    "sentence-transformers/all-MiniLM-L6-v2",
    "openai/whisper-tiny",
]
ROUNDS = size(3, 1)


def batch_for(form: Input) -> list[np.ndarray]:
    """Make 5 images, 19 clips of 62 frames or 36 lines of 28 tokens, as ncekit batches them."""
    random = np.random.default_rng(0)
    if isinstance(form, ImageInput):
        return [random.standard_normal((5, 3, form.size, form.size), np.float32)]
    if isinstance(form, SoundInput):
        return [random.standard_normal((19, 62 * form.hop), np.float32)]
    return [random.integers(999, 9999, (36, 28)), np.ones((36, 28), np.int64)]


def cpu_seconds(work: Callable[[], Any]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


@torch.inference_mode()
def measure(name: str) -> None:
    network = open_encoder(f"hf:{name}", "cpu").network
    rounded, batch = network.in_int8(), batch_for(network.card.input)
    calls = [
        lambda: network.module(*map(torch.from_numpy, batch)),
        lambda: modules.run(network.module, "cpu", *batch),
        lambda: network(*batch),
        lambda: rounded(*batch),
    ]
    seconds = np.min([[cpu_seconds(call) for call in calls] for _ in range(ROUNDS)], 0)
    row(name, *(f"{1000 * x / len(batch[0]):.1f}" for x in seconds))


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--models", nargs="+", default=MODELS, help="names or folders")
    arguments = options.parse_args()
    torch.set_num_threads(1)
    header("CPU ms an item", "PyTorch, float32", "bfloat16, if any", "Graph, float32", "int8")
    for name in arguments.models:
        measure(name)


if __name__ == "__main__":
    main()
