import json
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from plant import plant

import ncekit

pytestmark = pytest.mark.filterwarnings("ignore::ncekit.InputWarning")


def troubled():
    table = plant(1500, 3)
    table.loc[200:240, "flow"] += 5
    table.loc[500:600, "heat"] = 60
    table.loc[1100:1200, "shake"] = np.nan
    return table.drop([50, 300, 301, *range(800, 900)])


def told(alarms):
    return [(x.row, x.start, x.timestamp, x.channels, x.cause, x.recording) for x in alarms]


FORMS = {
    "plain": lambda x: x.to_csv(index=False),
    "Excel": lambda x: (
        "\ufeff" + x.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
    ),
    "other order": lambda x: x.iloc[:, ::-1].assign(note="a b").to_csv(index=False, sep="\t"),
    "a channel less": lambda x: x.drop(columns="current").to_csv(index=False),
    "no clock": lambda x: x.drop(columns="time").to_csv(index=False),
    "seconds": lambda x: x.assign(time=x.index + 7.5).to_csv(index=False, sep=" ", na_rep="NaN"),
    "over midnight": lambda x: x.assign(
        time=(x["time"] - pd.Timedelta("5min")).dt.strftime("%H:%M:%S")
    ).to_csv(index=False),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_alarms_are_those_of_score_in_batches_of_any_size(pump, form):
    model, text = ncekit.load(pump), FORMS[form](troubled())
    Path("a.csv").write_bytes(text.encode())
    expected = told(model.write_surprise("a.csv", "s.csv", false_alarms_per_day=200).alarms)
    lines, rng = text.splitlines(keepends=True), np.random.default_rng(0)
    batches = [
        "".join(x) for x in np.split(lines, np.sort([1, 2, 3, *rng.integers(1400, size=30)]))
    ]
    assert len(expected) > 3 and told(model.watch(batches, false_alarms_per_day=200)) == expected


def test_bad_lines_repeated_headers_and_a_missing_header_change_nothing(pump):
    model, (header, *lines) = ncekit.load(pump), troubled().to_csv(index=False).splitlines()
    expected = told(model.watch(["\n".join([header, *lines])]))
    assert told(model.watch(["\n".join(lines)])) == expected
    junk = ["", "Battery low", lines[5][:25], lines[5] + ",1,2", "\0\xff", '"', header]
    junk += [
        lines[5].replace(",", ",x", 1),
        "yesterday,1,2,3,4",
        ",1,2,3,4",
        lines[5][:20] + "inf,1,1,1",
    ]
    for place, line in zip(range(1300, 0, -110), junk, strict=False):
        lines.insert(place, line)
    with pytest.warns(ncekit.InputWarning, match="Skipped the input"):
        assert told(model.watch(["\n".join(["My logger", header, *lines])])) == expected


def test_each_device_is_followed_by_itself(hasty):
    def log(*tables):
        both = [x.assign(device=name) for name, x in zip("ab", tables, strict=True)]
        return pd.concat(both).sort_values("time", kind="stable").reset_index(drop=True)

    model = ncekit.CPC(steps=1, width=8).fit(log(plant(600), plant(600, 1)))
    new = log(plant(1500, 2), troubled())
    expected = sorted(told(model.write_surprise(new, "s.csv").alarms))
    assert told(model.watch([new.to_csv(index=False)])) == expected and len(expected) >= 3


def test_memory_stays_the_same(pump):
    table, sizes = plant(12_000), []

    def batches():
        for first in range(0, len(table), 1000):
            yield table[first : first + 1000].to_csv(index=False)
            sizes.append(tracemalloc.get_traced_memory()[0])

    model = ncekit.load(pump)
    tracemalloc.start()
    list(model.watch(batches()))
    tracemalloc.stop()
    assert sizes[-1] - sizes[2] < 9000 * 8


def test_input_with_no_row_of_the_model_is_an_error(pump):
    with pytest.raises(ncekit.InputError, match="flow, current"):
        list(ncekit.load(pump).watch(["a,b", "1,2"]))


def test_the_command_tells_of_an_alarm_before_its_input_ends(pump):
    command = [sys.executable, "-m", "ncekit", "watch", str(pump)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(troubled()[:200].to_csv(index=False).encode())
        process.stdin.flush()
        alarm = json.loads(process.stdout.readline())
        process.stdin.close()
    assert (alarm["row"], alarm["timestamp"], alarm["channel"]) == (
        199,
        "2024-05-01 00:03:20",
        "flow",
    )
    assert not process.returncode
