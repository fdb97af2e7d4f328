"""A damaged table gives its clean twin's values in every other row, or a message with the row."""

import itertools
import os
import re

import numpy as np
import pytest

from ncekit import InputError
from ncekit.data.tables import numeric, read_table

pytestmark = pytest.mark.filterwarnings("ignore::ncekit.InputWarning")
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
    path, rng = tmp_path / "a.csv", np.random.default_rng(0)
    for _ in range(TRIALS):
        lines = text.splitlines()[: rng.choice([30, 300])]
        path.write_text("\n".join(lines) + "\n")
        clean = read_table(path, quiet=True)
        names = [name for name, why in numeric.choose_columns(clean, [], []).items() if not why]
        line = damage(lines, max(";, ", key=lines[0].count), rng)
        path.write_text("\n".join(lines) + "\n")
        try:
            table = read_table(path, quiet=True)
            values = numeric.matrix(table, names)
        except InputError as error:
            assert re.search(rf"row {line}\b", str(error)), lines[line - 1]
            continue
        assert table.header == clean.header, lines[line - 1]
        expected = numeric.matrix(clean, names)[clean.lines != line]
        np.testing.assert_array_equal(values[table.lines != line], expected, lines[line - 1])
        told = {*table.lines, *itertools.chain(*table.notes.values())}
        assert line in told or lines[line - 1] == lines[0] or not lines[line - 1].strip(" ,;-")


@pytest.mark.parametrize("name", REAL)
def test_public_tables(name, data, tmp_path):
    check((data / name).read_text(), tmp_path)


def test_a_generated_table(tmp_path):
    rows = np.random.default_rng(0).normal(20, 3, (300, 2))
    body = "".join(f"pump {n % 3};{a:.3f};{b:.1f}\n" for n, (a, b) in enumerate(rows))
    check("name;flow;heat\n" + body, tmp_path)
