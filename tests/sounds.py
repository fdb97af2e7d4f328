"""Sounds and files that many tests share."""

import numpy as np
import soundfile

from ncekit.data import synthetic

RATE = synthetic.RATE
TINY = {"width": 32, "batch_size": 8, "device": "cpu", "precision": "fp32"}


def speech(seconds, seed=0):
    rng, words = np.random.default_rng(seed), []
    while sum(map(len, words)) < seconds * RATE:
        words.append(synthetic.say(rng.choice(synthetic.WORDS), 140, 1.0, rng))
    return np.concatenate(words)[: round(seconds * RATE)].astype(np.float32)


def write(path, samples, rate=RATE, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, **options)
    return path


def cut_in_half(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
