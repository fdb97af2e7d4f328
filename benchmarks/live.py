"""`stream()` on each engine, and exported graphs, on one core in chunks of 100 ms."""

import json
import os
import tempfile
import warnings
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime
import pandas as pd
import soundfile
import soxr
import torch
from common import budget, header, parser, row, size, some, timed

import ncekit

ENGINES = ("torch", "onnx")
ROUNDS, SECONDS = size((5, 60), (1, 1))


def streamed(stream: object, sound: np.ndarray, rate: int) -> np.ndarray:
    rows = [stream.push(sound[n : n + rate // 10]) for n in range(0, len(sound), rate // 10)]
    return np.concatenate([*rows, stream.flush()])


def in_onnx(session: onnxruntime.InferenceSession, sound: np.ndarray) -> np.ndarray:
    about = json.loads(session.get_modelmeta().custom_metadata_map["ncekit"])
    sound, step, rows = np.pad(sound, (about["lead"], 0)), about["rate"] // 10, []
    state, length = (
        np.zeros(session.get_inputs()[1].shape, "f4"),
        step + about["span"] - about["hop"],
    )
    for n in range(0, len(sound) - length, step):
        own, state = session.run(None, {"samples": sound[n : n + length], "state": state})
        rows.append(own)
    return np.concatenate(rows)[about.get("lag", 0) :]


def judged(expected: np.ndarray, *call: object) -> list[str]:
    rounds = [timed(*call) for _ in range(ROUNDS)]
    got, seconds = rounds[0][0], np.median([seconds for _, seconds in rounds])
    return [f"{len(expected) / 50 / seconds:,.0f}", f"{abs(got - expected[: len(got)]).max():.0e}"]


def main(folder: Path, work: Path) -> None:
    files = sorted(folder.rglob("*.flac"))[:: size(14, 1)]
    speech, options = (
        np.concatenate([soundfile.read(x)[0] for x in files]),
        onnxruntime.SessionOptions(),
    )
    options.intra_op_num_threads = 1
    torch.set_num_threads(1)
    ways = [*(f"`stream()` on {engine}" for engine in ENGINES), "The ONNX file"]
    header("Times real time", *(x for way in ways for x in (way, "Difference")), "MB")
    for rate in some((8000, 16_000, 48_000)):
        soundfile.write(path := work / "a.wav", soxr.resample(speech, 16_000, rate), rate)
        sound, model = (
            soundfile.read(path, SECONDS * rate, dtype="float32")[0],
            ncekit.CPC(**budget(steps=100)).fit(path),
        )
        starts = size(np.arange(5, 100, 10.0), np.arange(1, 20, 2.0))
        marks = pd.DataFrame(
            {"path": str(path), "start": starts, "end": starts + 0.5, "label": "x"}
        )
        detector = ncekit.probe(model, marks, "label", background=True).classifier
        for name, own, whole in (
            ("Model", model, model.transform),
            ("Detector", detector, detector.predict_proba),
        ):
            expected, weight = whole([sound], per="frame"), own.export(work / "a.onnx").bytes
            session = onnxruntime.InferenceSession(work / "a.onnx", options)
            calls = [(streamed, own.stream(engine=engine), sound, rate) for engine in ENGINES]
            calls.append((in_onnx, session, sound))
            cells = [cell for call in calls for cell in judged(expected, *call)]
            row(f"{name}, {rate // 1000} kHz", *cells, f"{weight / 1e6:.1f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ncekit.InputWarning)
    with tempfile.TemporaryDirectory() as name:
        os.environ["NCEKIT_CACHE"] = name
        main(parser(__doc__).parse_args().data / "librispeech", Path(name))
