"""A detector of two whistles and recordings for it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from sounds import RATE

import ncekit
from ncekit.labelling.classifier import Classifier

# From `probe classic --background --threshold 0.5`, on 16 such whistles in two recordings.
FOLDER = Path(__file__).parent / "events/counting/detector"
PITCHES = {"owl": 700, "=wren<b>": 2600}
LENGTH = 0.3


def whistles(seconds, calls=(), seed=0):
    """Hiss, with a whistle for each (start, label) of `calls`."""
    sound = np.random.default_rng(seed).normal(0, 0.01, round(seconds * RATE))
    times = np.arange(round(LENGTH * RATE)) / RATE
    for start, label in calls:
        first = round(start * RATE)
        sound[first : first + len(times)] += 0.2 * np.sin(2 * np.pi * PITCHES[label] * times)
    return sound.astype(np.float32)


def detector(**head):
    """The detector, with these fields in its head, and otherwise no tallies and no bands."""
    stored = ncekit.load(FOLDER)
    return Classifier(stored._encoder, replace(stored._head, **head))
