"""A damaged table gives its clean twin's values in every other row, or a message with the row."""

import os
import re

import numpy as np
import pytest
from seen import told

import ncekit
from ncekit import InputError

pytestmark = [
    pytest.mark.filterwarnings("ignore::ncekit.InputWarning"),
    pytest.mark.usefixtures("sketchy"),
]
TRIALS = int(os.environ.get("NCEKIT_TRIALS", 40))
REAL = ["skab/valve1/0.csv", "nab/series/nyc_taxi.csv", "tables/titanic.csv", "tables/amacrine.txt"]
CELLS = ["", "NA", "ERR", "1,5", "1.234,5", "# 3", "12:30", "-", "2019", "Total", "1e400", "°C"]
LINES = ["", "# note", "Logger restarted", "-----", "\0\0\0"]


def damage(lines, separator, rng):
    """Change one line that isn't the header, mostly near an end. Gives its number from 1."""
    at = int(rng.choice([1, 2, len(lines) - 1, rng.integers(1, len(lines))]))
    cells = lines[at].split(separator)
    cells[rng.integers(len(cells))] = str(rng.choice(CELLS))
    cut = lines[at][: rng.integers(len(lines[at]))]
    lines[at] = str(rng.choice([separator.join(cells)] * 3 + [cut, lines[0], rng.choice(LINES)]))
    return at + 1


def check(text, tmp_path):
    """A density's score of each row stands for the row's values."""
    path, rng = tmp_path / "a.csv", np.random.default_rng(0)
    path.write_text("\n".join(text.splitlines()[:300]) + "\n")
    model = ncekit.Density(steps=1, width=8, noise="gaussian").fit(path)
    clean = model.score_samples(path)
    for _ in range(TRIALS):
        lines = text.splitlines()[: rng.choice([30, 300])]
        line = damage(lines, max(";, ", key=lines[0].count), rng)
        path.write_text("\n".join(lines) + "\n")
        try:
            with told() as said:
                scores = model.score_samples(path)
        except InputError as error:
            assert re.search(rf"row {line}\b", str(error)), lines[line - 1]
            continue
        if len(scores) == len(lines) - 1:
            scores = np.delete(scores, line - 2)
        elif lines[line - 1] != lines[0] and lines[line - 1].strip(" ,;-"):
            assert re.search(rf"row {line}\b", " ".join(said)), lines[line - 1]
        expected = np.delete(clean[: len(lines) - 1], line - 2)
        np.testing.assert_allclose(scores, expected, 1e-5, 1e-5, err_msg=lines[line - 1])


@pytest.mark.parametrize("name", REAL)
def test_public_tables(name, data, tmp_path):
    check((data / name).read_text(), tmp_path)


def test_a_generated_table(tmp_path):
    rows = np.random.default_rng(0).normal(20, 3, (300, 2))
    body = "".join(f"pump {n % 3};{a:.3f};{b:.1f}\n" for n, (a, b) in enumerate(rows))
    check("name;flow;heat\n" + body, tmp_path)
