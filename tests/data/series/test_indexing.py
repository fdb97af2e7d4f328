"""Logs as people have them give the clean log's rows."""

import numpy as np
import pandas as pd
import pytest

from ncekit import InputError, InputWarning
from ncekit.data.options import ReadOptions, TableOptions
from ncekit.data.recordings import Log, Skips
from ncekit.data.series import indexing, logs, sources

pytestmark = pytest.mark.filterwarnings("ignore::ncekit.InputWarning")
N = 400
STEPS = np.arange(N)
VALUES = np.stack([np.sin(STEPS / 20), 1000 + np.cos(STEPS / 15)], 1).round(6)
CLEAN = pd.DataFrame({"time": STEPS / 10, "a": VALUES[:, 0], "b": VALUES[:, 1]})
DATES = pd.date_range("2024-03-11 23:00", periods=N, freq="10min")


def read(data, **settings):
    found = sources.find(data, TableOptions())
    roles = indexing.choose_roles(found, ReadOptions(**settings))
    parts = indexing.read(found, roles, 1.0, Skips(strict=True))
    return roles, indexing.spill_to_disk(x.recording for x in parts)


def saved(tmp_path, frame, **options):
    frame.to_csv(tmp_path / "log.csv", index=False, **options)
    return tmp_path / "log.csv"


def regular(recording, rate):
    runs = logs.runs(recording.log, rate, 1)
    return np.concatenate(
        [x for a, b in runs for x in logs.samples(recording.log, rate, a, b, 0, 1)]
    )


FORMS = {
    "clean": lambda x: x,
    "shuffled": lambda x: x.sample(frac=1, random_state=0),
    "newest first": lambda x: x[::-1],
    "some rows twice": lambda x: pd.concat([x, x[50:60]]),
    "every row twice": lambda x: x.loc[x.index.repeat(2)],
    "milliseconds": lambda x: x.assign(time=100 * STEPS).rename(columns={"time": "Time (ms)"}),
    "since 1970": lambda x: x.assign(time=1.7e9 + x.time),
    "ms since 1970": lambda x: x.assign(time=1_700_000_000_000 + 100 * STEPS),
    "ns since 1970": lambda x: x.assign(time=17 * 10**17 + 10**8 * STEPS),
    "unnamed clock": lambda x: x.rename(columns={"time": "x"}),
    "time last": lambda x: x[["a", "b", "time"]],
    "coarse clock": lambda x: x.assign(time=STEPS // 10),
    "minutes and seconds": lambda x: x.assign(time=[f"00:{t:04.1f}" for t in x.time]),
    "over midnight": lambda x: x.assign(
        time=(
            pd.Timestamp("2024-01-01 23:59:50") + pd.to_timedelta(x.time, "s").dt.round("ms")
        ).dt.strftime("%H:%M:%S.%f")
    ),
    "text label": lambda x: x.assign(what=np.where(STEPS < 99, "sit", "run")),
    "coded label": lambda x: x.assign(y=STEPS // 100),
    "named label": lambda x: x.assign(label=STEPS % 3),
    "counter": lambda x: x.assign(n=STEPS),
    "a lost row": lambda x: x.drop(77),
    "an empty row": lambda x: x.assign(a=x.a.mask(STEPS == 9), b=x.b.mask(STEPS == 9)),
}


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_forms_read_as_the_clean_log(form, tmp_path):
    for data in (frame := FORMS[form](CLEAN), saved(tmp_path, frame)):
        roles, [recording] = read(data)
        assert (roles.channels, logs.usual_rate([recording])) == (["a", "b"], 10)
        np.testing.assert_allclose(regular(recording, 10), VALUES, atol=3e-3)


@pytest.mark.parametrize(
    "units", ["s,bar,l/min,", "(s),(x),(y),", "sec,m/s^2,°C,-", ",-,-,", "s,Deg C,mV,\n,Avg,Smp,"]
)
def test_rows_of_units_are_neither_names_nor_data(units, tmp_path):
    path = saved(tmp_path, CLEAN.assign(device="pump"))
    path.write_text(path.read_text().replace("\n", f"\n{units}\n", 1), encoding="utf-8")
    roles, [recording] = read(path)
    assert (roles.time, roles.channels) == (("time",), ["a", "b"])
    np.testing.assert_array_equal(recording.log.values, VALUES)


def test_names_that_look_like_units_stay_names_under_a_title(tmp_path):
    path = saved(tmp_path, CLEAN.set_axis(["time", "V", "A"], axis=1))
    path.write_text(f"Bench test,May\n{path.read_text()}")
    assert read(path)[0].channels == ["V", "A"]


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M:%S %p",
        "%d.%m.%Y %H:%M:%S,%f",
        "%d-%b-%Y %H:%M:%S",
        "%B %d, %Y %I:%M %p",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%Y%m%d %H:%M:%S",
        "%Y%m%dT%H%M%S",
        "%Y%m%d%H%M%S",
        "%d/%m/%Y|%H:%M",
        "%Y-%m-%d|%H:%M:%S",
    ],
)
def test_dates_in_any_spelling(spelling, tmp_path):
    parts = dict(zip(("Date", "Time"), map(DATES.strftime, spelling.split("|")), strict=False))
    _, [recording] = read(saved(tmp_path, pd.DataFrame(parts | {"a": VALUES[:, 0]})))
    assert recording.origin == DATES[0].timestamp()
    np.testing.assert_array_equal(recording.log.times, 600 * STEPS)


@pytest.mark.parametrize("spelling", ["%Y-%m-%d %H:%M:%S%z", "%d %b %Y %H:%M %z", None])
def test_a_change_of_summer_time_is_no_gap(spelling, tmp_path):
    dates = pd.date_range("2024-03-30", periods=N, freq="10min", tz="Europe/Paris")
    frame = pd.DataFrame({"a": VALUES[:, 0]}, dates)
    data = saved(tmp_path, frame.assign(when=dates.strftime(spelling))) if spelling else frame
    _, [recording] = read(data)
    assert recording.origin == dates[0].timestamp()
    np.testing.assert_array_equal(recording.log.times, 600 * STEPS)


def test_an_unclear_day_and_month_need_a_flag(tmp_path):
    path = saved(tmp_path, CLEAN.assign(time=DATES.strftime("%d/%m/%Y %H:%M"))[:100])
    with pytest.raises(InputError, match=r"row 2, column time: '11/03/2024.*--date-order"):
        read(path)
    assert read(path, date_order="day-first")[1][0].origin == DATES[0].timestamp()


@pytest.mark.parametrize("cell", ["2024-13-45 10:00", "soon"])
def test_a_bad_date_is_named(cell, tmp_path):
    times = [*DATES.strftime("%Y-%m-%d %H:%M")]
    times[300] = cell
    with pytest.raises(InputError, match=f"row 302, column time: '{cell}' isn't a date"):
        read(saved(tmp_path, CLEAN.assign(time=times)))


def test_jitter_is_interpolated_and_said():
    times = STEPS / 10 + np.random.default_rng(0).uniform(-0.04, 0.04, N) * (STEPS > 0)
    with pytest.warns(InputWarning, match="uneven steps"):
        _, [recording] = read(pd.DataFrame({"t": times, "a": np.sin(times)}))
    assert logs.usual_rate([recording]) == 10
    np.testing.assert_allclose(regular(recording, 10)[:-1, 0], np.sin(STEPS / 10)[:-1], atol=5e-3)


def test_a_missing_value_is_never_read_as_zero():
    with pytest.warns(InputWarning, match="3 missing values"):
        _, [recording] = read(CLEAN.assign(b=CLEAN.b.mask(CLEAN.index.isin([0, 50, 51]))))
    assert recording.log.values[[0, 50, 51], 1].tolist() == VALUES[[1, 49, 49], 1].tolist()


@pytest.mark.parametrize("column", ["trial", "Device ID", "which", None])
@pytest.mark.parametrize("interleaved", [False, True])
def test_trials_in_one_table_are_separate_recordings(column, interleaved):
    trials = [CLEAN[: 300 - 20 * n].assign(a=CLEAN.a + n, who=7 + n) for n in range(3)]
    frame = pd.concat(trials).rename(columns={"who": column or "who"})
    if column and interleaved:
        frame = frame.sort_values("time", kind="stable")
    roles, recordings = read(frame if column else frame.drop(columns="who"))
    assert (roles.channels, [x.part for x in recordings]) == (
        ["a", "b"],
        list("789" if column else "012"),
    )
    for trial, recording in zip(trials, recordings, strict=True):
        np.testing.assert_array_equal(recording.log.values, trial[["a", "b"]])


def test_flags_override_each_guess():
    frame = CLEAN.assign(trial=STEPS // 200, valve=STEPS // 100, tick=5 * STEPS)
    with pytest.warns(InputWarning, match=r"valve \(a label or setting"):
        assert read(frame)[0].recording == ("trial",)
    options = {"time": "tick", "time_unit": "min", "recording": "none", "columns": "valve,B"}
    roles, [recording] = read(frame, **options)
    assert (roles.channels, recording.log.step) == (["valve", "b"], 300)
    assert read(CLEAN, time="none", ignore="a")[0].time == ()


def test_a_date_that_never_changes_is_no_time_column():
    roles, [recording] = read(CLEAN.assign(time="2024-03-15"))
    assert (roles.time, recording.seconds) == ((), N)


def test_a_temperature_called_t_is_a_channel():
    assert read(pd.DataFrame({"T": VALUES[:, 1], "response_time": VALUES[:, 0]}))[0].time == ()


@pytest.mark.parametrize("seed", range(10))
def test_runs_cover_the_rows_and_no_long_gap(seed):
    rng = np.random.default_rng(seed)
    ticks = np.cumsum(rng.choice([1, 2, 5, 9, 10**7], 300, p=[0.8, 0.05, 0.05, 0.05, 0.05]))
    log, hop = Log((ticks - ticks[0]) / 8, ticks[:, None] * 1.0, 1 / 8), int(rng.integers(1, 8))
    runs = logs.runs(log, 8, hop)
    assert (np.diff(runs.flatten()) >= 0).all() and np.diff(runs).sum() * hop < 3000
    for first, stop in hop * runs:
        samples = np.concatenate([*logs.samples(log, 8, first, stop, 3, hop)])
        assert len(samples) == stop - first + 3 and np.ptp(samples) < 3000


def test_a_faster_log_is_averaged_down():
    log = Log(np.arange(4000) / 100, (-1.0) ** np.arange(4000)[:, None], 0.01)
    assert np.abs(next(logs.samples(log, 10, 0, 400, 0, 1))).max() < 1e-9


def test_the_ts_format_with_unequal_lengths_and_missing_values(tmp_path):
    head = "\ufeff# about\r\n@problemName x\r\n@classLabel TRUE a b\r\n@DATA\r\n"
    (path := tmp_path / "x.ts").write_text(head + "1,2,3:4,?,6:a\n\n7,8:9,10:b\n", "utf-8")
    _, recordings = read(path)
    assert [x.log.values.tolist() for x in recordings] == [
        [[1, 4], [2, 4], [3, 6]],
        [[7, 9], [8, 10]],
    ]
    for body, message in (
        ("1,x:3,4:a", "line 5"),
        ("1,2:3,4:a\n1,2:b", "line 6"),
        ("", "no cases"),
    ):
        path.write_text(head + body, "utf-8")
        with pytest.raises(InputError, match=message):
            read(path)


def test_logs_past_the_memory_limit_read_the_same(monkeypatch):
    monkeypatch.setattr(indexing, "MEMORY_BYTES", 10_000)
    cases = [VALUES[: 300 + n] + n for n in range(4)]
    for case, recording in zip(cases, read(cases)[1], strict=True):
        np.testing.assert_array_equal(recording.log.values, case)
