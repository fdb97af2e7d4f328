"""Invented text, with topics and a grammar to learn."""

import numpy as np

TOPICS = {
    "sea": ("sailor harbour anchor whale island", "floats drifts sinks rows"),
    "farm": ("farmer tractor barley meadow piglet", "ploughs grazes sows reaps"),
    "school": ("teacher pupil lesson pencil exam", "reads writes counts learns"),
}


def sentence(topic, rng):
    nouns, verbs = map(str.split, TOPICS[topic])
    return f"The {rng.choice(nouns)} {rng.choice(verbs)} near a {rng.choice(nouns)}."


def documents(count, length=12, seed=0):
    rng = np.random.default_rng(seed)
    return [
        " ".join(sentence(list(TOPICS)[n % 3], rng) for _ in range(length)) for n in range(count)
    ]


def labelled(count, seed=1):
    rng, topics = np.random.default_rng(seed), (list(TOPICS) * count)[:count]
    return {"text": [sentence(topic, rng) for topic in topics], "topic": topics}


def babble(count, seed=0):
    """Words of unequal frequency, in no order."""
    rng = np.random.default_rng(seed)
    return [" ".join(f"w{n % 50}" for n in rng.zipf(1.5, 10)) for _ in range(count)]
