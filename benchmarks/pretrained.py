"""Whisper's encoder on clips of one second: ncekit beside the usual call, which pads to 30 s."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import numpy as np
import soundfile
import soxr
import torch
import transformers
from common import header, parser, row, size

import ncekit

RATE, CLIPS, BATCH, ROUNDS = 16_000, size(64, 2), 8, size(5, 1)


def one_second(file: Path) -> np.ndarray:
    samples = soxr.resample(*soundfile.read(file, dtype="float32"), RATE)[:RATE]
    return np.pad(samples, (0, RATE - len(samples)))


def cpu_seconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--model", default="openai/whisper-tiny", help="a name or a folder")
    arguments = options.parse_args()
    torch.set_num_threads(1)
    clips = [one_second(x) for x in sorted((arguments.data / "digits/test").glob("*.wav"))[:CLIPS]]
    extract = transformers.WhisperFeatureExtractor.from_pretrained(arguments.model)
    encoder = transformers.WhisperModel.from_pretrained(arguments.model, dtype="float32").encoder
    model = ncekit.load(f"hf:{arguments.model}", device="cpu")

    @torch.inference_mode()
    def padded() -> None:
        for first in range(0, len(clips), BATCH):
            batch = extract(clips[first : first + BATCH], sampling_rate=RATE, return_tensors="pt")
            encoder(batch.input_features).last_hidden_state[:, :50].mean(1)

    def ours() -> None:
        with tempfile.TemporaryDirectory() as empty, patch.dict(os.environ, NCEKIT_CACHE=empty):
            model.transform(clips)

    calls = {"`transformers`, padded": padded, "ncekit, with an empty cache": ours}
    # The two take turns, and the first round only sets things up.
    rounds = [[cpu_seconds(call) for call in calls.values()] for _ in range(1 + ROUNDS)][1:]
    header("Call", "CPU ms a clip", "Range", "Speed")
    usual = statistics.median(seconds for seconds, _ in rounds)
    for name, seconds in zip(calls, np.array(rounds).T, strict=True):
        least, median, most = 1000 * np.quantile(seconds, [0, 0.5, 1]) / len(clips)
        speed = usual / np.median(seconds)
        row(name, f"{median:.1f}", f"{least:.1f} to {most:.1f}", f"{speed:.1f}×")


if __name__ == "__main__":
    main()
