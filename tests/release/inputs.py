"""Seeded inputs for the release's jobs. They use nothing of ncekit's, so they can't move with it.

A change here changes every recorded result: record them again, from the release.
"""

import csv

import numpy as np
import soundfile
from PIL import Image

RATE = 8000
TOPICS = {
    "sea": ("sailor harbour anchor whale island", "floats drifts sinks rows"),
    "farm": ("farmer tractor barley meadow piglet", "ploughs grazes sows reaps"),
    "school": ("teacher pupil lesson pencil exam", "reads writes counts learns"),
}


def write_all(folder):
    for write in (write_clips, write_fields, write_logs, write_images, write_text, write_points):
        write(folder, np.random.default_rng(0))
    return folder


def write_table(path, header, rows):
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header.split(), *rows])


def write_sound(path, samples, rate=RATE):
    path.parent.mkdir(exist_ok=True)
    soundfile.write(path, np.round(32767 * samples).astype(np.int16), rate)


def glide(seconds, pitch, slope, rate=RATE):
    times = np.arange(round(seconds * rate)) / rate
    return np.sin(2 * np.pi * times * (pitch + slope * times))


def write_clips(folder, rng):
    """Noisy glides of three pitches that overlap, so that no features get them all right."""
    rows, splits = [], []
    for number in range(36):
        kind, rate = number % 3, 2 * RATE if number == 1 else RATE
        pitch = round(600 + 300 * kind + rng.normal(0, 110), 1)
        sound = 0.2 * glide(rng.uniform(0.6, 0.9), pitch, 200, rate)
        name = f"clips/{number:02}.wav"
        write_sound(folder / name, sound + rng.normal(0, 0.03, len(sound)), rate)
        rows.append([name, ("low", "middle", "high")[kind], pitch, f"s{number // 6}"])
        splits.append([*rows[-1][:2], "test" if number >= 24 else "train"])
    write_table(folder / "clips.csv", "path label pitch speaker", rows)
    write_table(folder / "split.csv", "path label split", splits)


def write_fields(folder, rng):
    """Hiss, with faint whistles and hoots of 0.3 s that are marked."""
    rows = []
    for name in ("fields/a.wav", "fields/b.wav"):
        sound = rng.normal(0, 0.03, 20 * RATE)
        for number in range(12):
            start, label = round(0.5 + 1.6 * number + rng.uniform(0, 0.5), 2), number % 2
            call = rng.uniform(0.02, 0.2) * glide(0.3, (1500, 500)[label], 1500)
            sound[round(start * RATE) :][: len(call)] += call
            rows.append([name, start, round(start + 0.3, 2), ("whistle", "hoot")[label]])
        write_sound(folder / name, sound)
    write_table(folder / "marks.csv", "path start end label", rows)


def write_logs(folder, rng):
    """Two channels, a second apart, whose pace changes with a labelled state."""
    marks = []
    for number in range(6):
        state = (np.arange(240) // 60 + number) % 2
        phase = np.cumsum(0.3 + 0.4 * state)
        values = np.c_[np.sin(phase), state / 2] + rng.normal(0, 0.4, (240, 2))
        rows = zip(range(240), *values.round(3).T, np.array(["idle", "busy"])[state], strict=True)
        write_table(folder / f"logs/{number}.csv", "time wave level label", rows)
        np.save(folder / f"logs{number}.npy", values.round(3))
        marks += [[f"logs{number}.npy", t, t + 60, state[t] / 2 + 0.1] for t in range(0, 240, 60)]
    write_table(folder / "levels.csv", "path start end level", marks)
    np.save(folder / "series.npy", values.round(3))


def write_images(folder, rng):
    """Noisy stripes, in a folder for each class and in one array."""
    angle, phase = rng.uniform(0, [np.pi / 2, 7], (40, 2)).T[..., None, None]
    rows, columns = np.mgrid[:32, :32]
    waves = np.sin(0.8 * (rows * np.cos(angle) + columns * np.sin(angle)) + phase)
    pixels = 30 * waves[..., None] + rng.uniform(70, 180, (40, 1, 1, 3))
    pixels = (pixels + rng.normal(0, 20, (40, 32, 32, 1))).clip(0, 255).astype(np.uint8)
    table = []
    for number, turn in enumerate(angle.ravel().round(3)):
        name = f"images/{'flat' if turn < np.pi / 4 else 'steep'}/{number:02}.png"
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[number]).save(folder / name)
        table.append([name, turn, f"site{number % 5}"])
    write_table(folder / "images.csv", "path angle site", table)
    np.save(folder / "stack.npy", pixels[:5])


def write_text(folder, rng):
    """Sentences in the stored models' words, of which two in three are of the sentence's topic."""

    def word(topic, part):
        topic = topic if rng.random() < 2 / 3 else rng.choice(list(TOPICS))
        return rng.choice(TOPICS[topic][part].split())

    def sentence(topic):
        return f"The {word(topic, 0)} {word(topic, 1)} near a {word(topic, 0)}."

    topics = list(TOPICS) * 20
    rows = [[sentence(topic), topic, f"author{n // 10}"] for n, topic in enumerate(topics)]
    write_table(folder / "texts.csv", "text label author", rows)
    lines = [row[0] for row in rows[:5]] + ["A zebra's harbours"]
    (folder / "lines.txt").write_bytes("\n".join([*lines, ""]).encode())
    documents = [" ".join(sentence(topic) for _ in range(12)) for topic in topics]
    (folder / "prose.txt").write_bytes("\n\n".join(documents).encode())


def write_points(folder, rng):
    x = rng.normal(size=300)
    points = np.c_[x, x**2 / 2 + rng.normal(0, 0.5, 300)].round(3)
    np.save(folder / "points.npy", points)
    write_table(folder / "points.csv", "x y", points)
