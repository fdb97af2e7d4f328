"""Loggers' and spreadsheets' exports give the clean log, and every other row is accounted for."""

import datetime as dt
import itertools
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import xlsxwriter
from seen import assert_numbers, assert_samples, classic, log, rows_named, told

import ncekit
from ncekit import InputError, InputWarning

pytestmark = [
    pytest.mark.filterwarnings("ignore::ncekit.InputWarning"),
    pytest.mark.usefixtures("sketchy"),
]
N = 300
VALUES = np.random.default_rng(0).normal(20, 3, (N, 2)).round(3)
CLOCK = pd.date_range("2024-03-15 12:57", periods=N, freq="s")
LOG = pd.DataFrame({"time": CLOCK, "flow": VALUES[:, 0], "heat": VALUES[:, 1]})
SETTINGS = {
    "none": "",
    "title": "Pump test\n",
    "title as wide as the table": "Pump,May,North\n",
    "pairs": "Model,LX-3\nRate,100\nGain,2\nStart,2024-03-15 12:00:00\n",
    "about time": "Time zone,Paris,summer\n",
    "padded pairs": "Model,LX-3,\nRate,100,\nGain,2,\n,,\n",
    "other separators": "Model: LX-3\nRate=100 Hz; fast\n\n[Data]\n",
    "small table": "Serial,Rate,Gain\n1001,10,2\n\n",
    "by channel": "Channel,1,2\nGain,1.5,2.5\nOffset,0.1,0.2\n",
    "wider": "X1,Weir,Box,1001,v3.2,weir.prg,2002,Seconds\n",
    "comments": "# one, two, three\n# 1,2,3\n#\n",
    "long": "".join(f"Setting {n},{n}\n" for n in range(250)),
}
UNITS = {
    "none": "",
    "brackets": "[UTC],[l/s],[°C]\n",
    "symbols": "TS,L/s,Deg C\n,Avg,Smp\n",
    "formats": "20d,14n,14n\n",
    "dashes": "-,-,-\n",
    "partly": ",,K\n",
    "as numbers": "UTC,1,1e-3\n",
    "gains": "Unit,V,V\nGain,1.5,2.5\nOffset,0,0\n",
    "in words": "EST,gallons,Fahrenheit\n",
    "ruled": "-----,-----,-----\n",
    "gap": "s,m3/h,K\n\n",
}
FOOTERS = ["", "End of data\n", "\nMean,20.1,20.2\nMax,30,31\n", "Total,1,2\n", "# bye\n"]


def written(tmp_path, text, name="a.csv"):
    (tmp_path / name).write_text(text, encoding="utf-8")
    return tmp_path / name


def names_in(found):
    return {*found.time, *found.recording, *found.channels, *found.ignored}


def assert_clean(path, dated=True, **settings):
    found = log(path, **settings)
    assert (found.seconds, found.start) == (pytest.approx(N, abs=2e-3), CLOCK[0] if dated else None)
    assert_samples(path, VALUES, atol=0.02, **settings)


@pytest.mark.parametrize("settings", SETTINGS)
def test_any_settings_units_and_footer_give_the_same_body(settings, tmp_path):
    rng = np.random.default_rng(len(settings))
    for units, rows in zip(UNITS.values(), itertools.cycle(rng.permutation([30, N]))):
        header, body = LOG[:rows].to_csv(index=False).split("\n", 1)
        text = f"{SETTINGS[settings]}{header}\n{units}{body}{rng.choice(FOOTERS)}"
        text = text.replace(",", rng.choice([",", ";", "\t", ", "]))
        with told() as said:
            assert_numbers(written(tmp_path, text), VALUES[:rows], text[:400])
        assert "left out time (text)" in said[-1]
        filled = [line for line in text.splitlines() if line.strip(",;\t -")]
        assert rows_named(said) >= len(filled) - rows - 1, text[:400]


@pytest.mark.parametrize("settings", ["pairs", "other separators", "long"])
def test_settings_are_as_wide_as_a_table_of_two_columns(settings, tmp_path):
    body = "".join(f"{n / 10},{x}\n" for n, x in enumerate(VALUES[:, 0]))
    found = log(written(tmp_path, f"{SETTINGS[settings]}time,flow\ns,bar\n{body}"))
    assert (found.time, found.channels, found.rows) == (["time"], ["flow"], N)


@pytest.mark.parametrize("name", ["a.dat", "a.lvm", "a.001", "a.xls", "a"])
def test_the_extension_makes_no_difference(name, tmp_path):
    assert_clean(written(tmp_path, LOG.to_csv(index=False, sep="\t"), name))
    assert_samples(tmp_path, VALUES)


@pytest.mark.parametrize(
    "text", ["# {}\n", "#{}\n", "# about\n# {}\n", "% {}\n", "# {}\n# s kg kg\n", "{}\n# a b c\n"]
)
@pytest.mark.parametrize("separator", ", \t")
def test_a_header_may_be_commented_out(text, separator, tmp_path):
    head = text.replace("a b c", separator.join("abc")).replace(
        "s kg kg", f"s{separator}kg{separator}kg"
    )
    body = "".join(separator.join(map(str, [n, *row])) + "\n" for n, row in enumerate(VALUES))
    found = log(written(tmp_path, head.format(separator.join(LOG)) + body))
    assert (found.channels, found.seconds) == (["flow", "heat"], N)


@pytest.mark.parametrize(
    "names",
    [
        "country,2019,2020",
        "country,2020,2019",
        "country,area,2020",
        "id,101,205",
        "country,2020-01-31,2020-02-29",
        "2018,2019,2020",
        "400,402.5,405",
    ],
)
def test_numbers_may_name_columns(names, tmp_path):
    first = [f"Land {n}" for n in range(N)] if names[0] == "c" else VALUES[:, 0] + 1
    body = pd.DataFrame(VALUES, first).to_csv(header=False)
    found = log(written(tmp_path, f"Some figures\n{names}\n{body}"))
    assert (names_in(found), found.rows) == ({*names.split(",")}, N)


@pytest.mark.parametrize("first", ["0,0,0", "0,20,21", "2019,20.5,19", "0,1013,5", "NA,NA,NA"])
def test_a_first_row_of_round_numbers_is_data(first, tmp_path):
    body = pd.DataFrame(VALUES, 1 + np.arange(N) / 2).to_csv(header=False)
    assert log(written(tmp_path, f"{first}\n{body}")).rows == N + 1


@pytest.mark.parametrize("width", [1, 2])
def test_a_start_time_and_rate_above_bare_numbers_need_the_header_row(width, tmp_path):
    np.savetxt(
        path := tmp_path / "a.csv", [[1.7e9] * width, [4] * width, *VALUES[:, :width]], "%f", ","
    )
    with pytest.raises(InputError, match=r"row 1: .*--header-row"):
        log(path)
    assert (log(path, header_row=2).rows, log(path, header_row=0).rows) == (N, N + 2)
    classic(path, header_row=2).save(tmp_path / "model")
    assert len(ncekit.load(tmp_path / "model").transform(path, per="frame")) == N


def test_a_models_columns_choose_between_two_rows_of_names(tmp_path):
    path = written(tmp_path, LOG.to_csv(index=False).replace("\n", "\nZeit,Fluss,Hitze\n", 1))
    assert log(path).channels == ["flow", "heat"]
    assert_samples(path, VALUES, header_row=1)
    german = classic(LOG.set_axis(["Zeit", "Fluss", "Hitze"], axis=1))
    np.testing.assert_array_equal(german.transform(path), german.transform(VALUES))


@pytest.mark.parametrize("rows", [20, N])
def test_a_hash_begins_a_comment_unless_the_row_is_full(rows, tmp_path):
    tags = np.random.default_rng(0).choice(["#12", "# 12", "#", "#N/A", "plain"], rows)
    text = pd.DataFrame(VALUES[:rows], pd.Index(tags, name="tag"), ["a", "b"]).to_csv()
    with told() as said:
        path = written(tmp_path, text.replace("\n", "\n# note\n# a, b, c, d\n", 3))
        assert_numbers(path, VALUES[:rows])
    assert rows_named(x for x in said[0].split(";") if "kept" not in x) == 6


def test_a_long_tables_last_row_that_was_cut_short_is_named(tmp_path):
    with pytest.warns(InputWarning, match=f"row {N + 1} as cut short"):
        assert log(written(tmp_path, LOG.to_csv(index=False)[:-10])).rows == N - 1


def test_a_table_of_text_alone_keeps_its_commas_and_na(tmp_path):
    lines = ["one, two", '"three, ""four"""', "NA", "# five", "text"]
    path = written(tmp_path, "\n".join(["Text", *lines]))
    ncekit.suggest("classic", path, n=5, output=tmp_path / "out.csv")
    found = pd.read_csv(tmp_path / "out.csv", keep_default_na=False)["text"]
    assert set(found) == {"one, two", 'three, "four"', "NA", "# five", "text"}


@pytest.mark.parametrize("form", ["csv", "parquet", "xlsx", "frame"])
@pytest.mark.parametrize("clock", [CLOCK, CLOCK - CLOCK[0], np.arange(N) + 0.5], ids="dts")
def test_an_unnamed_index_is_the_clock_and_its_outer_levels_name_recordings(form, clock, tmp_path):
    one = pd.DataFrame(VALUES, clock, ["flow", "heat"])
    for frame in (one, pd.concat({(a, b): one + b for a in "xy" for b in (1, 2)})):
        data = frame if form == "frame" else tmp_path / f"a.{form}"
        if form == "xlsx":
            frame.to_excel(data)
        elif form != "frame":
            getattr(frame, f"to_{form}")(data)
        parts = [VALUES + b for b in (1, 2, 1, 2)] if frame is not one else VALUES
        assert assert_samples(data, parts, atol=1e-3).rate_ == 1


def test_r_leaves_out_the_name_of_its_row_names(tmp_path):
    text = pd.DataFrame(VALUES, 1 + np.arange(N), ["a", "b"]).to_csv(sep=" ", index_label=False)
    path = written(tmp_path, text)
    assert log(path).channels == ["a", "b"]
    assert_numbers(path, VALUES)


def test_two_rows_of_names_are_joined_where_one_is_not_enough(tmp_path):
    names = pd.MultiIndex.from_product([["acc", "gyro"], ["x", "y"]])
    frame = pd.DataFrame(np.hstack([VALUES, VALUES]), CLOCK.rename("when"), names)
    frame.to_excel(tmp_path / "a.xlsx")  # Each upper name is written once, over merged cells.
    for found in map(log, [written(tmp_path, frame.to_csv()), tmp_path / "a.xlsx"]):
        assert (found.time, found.channels) == (["when"], ["acc x", "acc y", "gyro x", "gyro y"])


def test_a_wide_line_of_settings_with_numbers_is_no_header(tmp_path):
    text = "X1,Weir,Box,1001,v3.2,weir.prg,2002,Seconds\n" + LOG.assign(n=1).to_csv(index=False)
    assert names_in(log(written(tmp_path, text))) == {*LOG, "n"}


def test_settings_beside_the_data_are_neither_keys_nor_in_the_clocks_way(tmp_path):
    side = pd.Series(["Rate", "Gain"])
    assert_samples(LOG.assign(serial=pd.Series([1001]), mean=pd.Series([20.1])), VALUES)
    frame = pd.DataFrame({"a": side, "b": np.arange(N) / 8, "c": VALUES[:, 0]}, range(N))
    found = log(written(tmp_path, frame.to_csv(index=False, header=False)))
    assert (found.time, found.channels) == (["1"], ["2"])


@pytest.mark.parametrize("padding", ["", ",,"])
def test_a_loggers_message_among_the_rows_is_named_and_left_out(padding, tmp_path):
    lines = LOG.to_csv(index=False).splitlines(keepends=True)
    lines.insert(100, f"Battery low{padding}\n")
    with pytest.warns(InputWarning, match="row 101 as a line of text"):
        assert_clean(written(tmp_path, "".join(lines)))


@pytest.mark.parametrize("trials", [["1", *[""] * (N - 1)], ["1", "1.0", *["1"] * (N - 2)]])
def test_a_key_may_be_written_once_or_as_a_float(trials, tmp_path):
    frame = pd.concat(
        [LOG.assign(trial=trials), LOG.assign(trial=["2", *[trials[2] and "2"] * (N - 1)])]
    )
    path = written(tmp_path, frame.to_csv(index=False))
    assert_samples(path, [VALUES, VALUES]).embed(path, tmp_path / "out.npz")
    assert list(np.load(tmp_path / "out.npz")["recording"]) == [1, 2]


def test_hours_minutes_and_seconds_may_have_a_column_each(tmp_path):
    frame = LOG.drop(columns="time").assign(hour=CLOCK.hour, min=CLOCK.minute, sec=CLOCK.second)
    assert_clean(written(tmp_path, frame.to_csv(index=False)), dated=False)


def test_a_sign_may_stand_apart_from_its_number(tmp_path):
    assert_clean(written(tmp_path, LOG.to_csv(index=False, float_format="+  %.3f")))


@pytest.mark.parametrize("keys", [("site", "item"), ("site", "item", "size"), ("device", "item")])
@pytest.mark.parametrize("codes", [["NA", "EU", "AS"], [1, 2, 3], [0.5, 1, 1.5]])
def test_a_long_table_has_a_recording_for_each_set_of_keys(keys, codes, tmp_path):
    levels = [codes] * len(keys)
    frame = pd.MultiIndex.from_product([CLOCK[:60], *levels], names=["time", *keys]).to_frame(False)
    rng = np.random.default_rng(0)
    frame = frame.assign(sold=rng.poisson(9, len(frame)), sale=rng.choice(["y", "n"], len(frame)))
    frame.sample(frac=0.9, random_state=0).sort_index().to_parquet(
        tmp_path / "a.parquet", index=False
    )
    found = log(tmp_path / "a.parquet")
    assert (found.recording, found.channels) == (list(keys), ["sold"])
    assert found.recordings == 3 ** len(keys)


def test_whole_readings_under_a_coarse_clock_are_no_keys(tmp_path):
    readings = np.random.default_rng(0).integers(30, size=(20_000, 3))
    frame = pd.DataFrame(readings, columns=list("xyz")).assign(time=np.arange(20_000) // 5)
    assert log(written(tmp_path, frame.to_csv(index=False))).channels == list("xyz")


SERIAL = (CLOCK - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)
CLOCKS = {
    "serial": ({"time": SERIAL}, True),
    "rounded serial": ({"time": np.round(SERIAL, 6)}, True),
    "serial day and fraction": ({"Date": SERIAL // 1, "time": SERIAL % 1}, True),
    "fraction of a day": ({"time": np.round(SERIAL % 1, 9)}, False),
    "digits": ({"time": CLOCK.strftime("%Y%m%d%H%M%S")}, True),
    "mm:ss.0": ({"time": CLOCK.strftime("%M:%S.0")}, False),
    "mm:ss": ({"time": CLOCK.strftime("%M:%S")}, False),
    "zone by name": ({"time": CLOCK.strftime("%Y-%m-%d %H:%M:%S CET")}, True),
    "seconds of the day": ({"time": 46620 + np.arange(N)}, False),
}


@pytest.mark.parametrize("clock", CLOCKS)
def test_clocks_as_spreadsheets_save_them(clock, tmp_path):
    columns, dated = CLOCKS[clock]
    assert_clean(written(tmp_path, LOG.assign(**columns).to_csv(index=False)), dated)


@pytest.mark.parametrize(
    ("names", "form", "step"),
    [
        ("YY,MM,DD,hh,mm", "%Y,%m,%d,%H,%M", "10min"),
        ("year,month,day", "%Y,%m,%d", "D"),
        ("Year,DOY,Hour", "%Y,%j,%H", "h"),
        ("Year,Month,Day,Time", "%Y,%m,%d,%H:%M", "6h"),
        ("Date,Hour", "%Y-%m-%d,%H", "h"),
        ("Date,Time", "%d/%m/%Y,%H.%M.%S", "h"),
        ("Date,Time", "%Y%m%d,%H:%M", "h"),
        ("date,time", "%Y-%m-%d,%H%M", "10min"),
        ("date,time", "%Y%m%d,%H%M%S", "20s"),
        ("yyyymmdd", "%Y%m%d", "D"),
        ("time", "%Y%m%d%H", "h"),
        ("timestamp", "%Y%m%d%H%M", "30min"),
    ],
)
def test_a_date_may_be_in_several_columns_or_in_bare_digits(names, form, step, tmp_path):
    clock = pd.date_range("2023-12-30", periods=N, freq=step)
    rows = [f"{moment:{form}},{x}" for moment, x in zip(clock, VALUES[:, 0], strict=True)]
    found = log(written(tmp_path, "\n".join([f"{names},flow", *rows])))
    assert (found.channels, found.start, found.gaps) == (["flow"], clock[0], 0)
    assert found.seconds == pytest.approx(N * (clock[1] - clock[0]).total_seconds())


def test_years_are_a_clock_only_if_they_run_one_way(tmp_path):
    frame = pd.DataFrame({"flow": VALUES[:, 0], "year": 1800 + np.arange(N)})
    for rows, time in ((frame, ["year"]), (frame.sample(frac=1, random_state=0), [])):
        assert log(written(tmp_path, rows.to_csv(index=False))).time == time


def test_a_row_of_units_gives_the_clocks_unit(tmp_path):
    text = LOG.assign(time=1000 * np.arange(N)).to_csv(index=False).replace("\n", "\nms,V,K\n", 1)
    assert_clean(written(tmp_path, text), dated=False)


@pytest.mark.parametrize("mark", "-/.")
def test_a_two_digit_year_that_comes_first_is_found_or_named(mark, tmp_path):
    form = f"%y{mark}%m{mark}%d %H:%M:%S"
    path = written(tmp_path, LOG.to_csv(index=False, date_format=form))
    with pytest.warns(InputWarning, match="as day-first .see --date-order"):
        log(path)
    assert_clean(path, date_order="year-first")
    for step in ("h", "D"):
        clock = pd.date_range("2024-03-15", periods=N, freq=step)
        for spelling in (form, f"%d{mark}%m{mark}%y %H:%M"):
            path = written(
                tmp_path, LOG.assign(time=clock).to_csv(index=False, date_format=spelling)
            )
            assert log(path).start == clock[0]


@pytest.mark.parametrize(
    ("clock", "odd"),
    [
        (CLOCK.strftime("%H:%M:%S"), "00:00:00"),
        (pd.date_range("2024", periods=N, freq="min").strftime("%H:%M"), "02:30.5"),
        (1_710_000_000_000 + 1000 * np.arange(N), 0),
        (CLOCK.strftime("%Y-%m-%d %H:%M:%S"), "1970-01-01 00:00:00"),
        (CLOCK.strftime("%Y-%m-%d %H:%M:%S"), "NA"),
        (CLOCK.strftime("%m/11/%Y %H:%M:%S"), "13/03/2024 12:00:00"),
    ],
)
def test_one_odd_time_leaves_the_others_as_they_were(clock, odd, tmp_path):
    times, found = list(clock), []
    for cell in (clock[150], odd):
        times[150] = cell
        path = written(tmp_path, LOG.assign(time=times).to_csv(index=False))
        try:
            seen = log(path, date_order="month-first")
        except InputError as error:
            assert f"row 152, column time: '{odd}'" in str(error)
            return
        found.append((seen.rate, seen.seconds, seen.start and seen.start.timestamp()))
    np.testing.assert_allclose(*np.array(found, float), rtol=1e-3)


@pytest.mark.parametrize("separator", ";\t,")
@pytest.mark.parametrize("usual", ["{:.3f}", "{:.1f}", "{:,.0f}"])
@pytest.mark.parametrize("odd", ["1,5", "1.5", "1.234,5", "1,234.5", "1,234", "(2)"])
def test_one_odd_number_leaves_the_others_as_they_were(separator, usual, odd, tmp_path):
    cells = [usual.format(x * (100 if "," in usual else 1)) for x in VALUES[:, 0]]
    cells[200] = odd
    # The odd number's row has a gap too, so that it is left out of what is compared.
    frame = LOG.assign(flow=cells, heat=LOG["heat"].drop(200))
    clean = written(tmp_path, frame.drop(200).to_csv(index=False, sep=separator), "clean.csv")
    try:
        assert_numbers(written(tmp_path, frame.to_csv(index=False, sep=separator)), clean)
    except InputError as error:
        assert "thousands mark" in str(error)


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "hh:mm:ss"}) as book:
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return path


def test_a_workbook_keeps_every_digit_and_its_times_of_day(tmp_path):
    for numbers in (1e-30 * VALUES / 7, 1e30 * VALUES / 7):
        assert_numbers(workbook(tmp_path / "a.xlsx", a=[["x", "y"], *numbers]), numbers)
    for clock in (CLOCK.time, [dt.timedelta(seconds=86_300 + n) for n in range(N)]):
        rows = [list(LOG), *zip(clock, *VALUES.T, strict=True)]
        assert_clean(workbook(tmp_path / "a.xlsx", a=rows), dated=False)


def test_dates_that_a_spreadsheet_half_converted_are_refused(tmp_path):
    days = pd.date_range("2024", periods=N).date
    swapped = [dt.date(2024, x.day, x.month) if x.day <= 12 else f"{x:%d/%m/%Y}" for x in days]
    with pytest.raises(InputError, match=r"row 14, .*swapped day and month"):
        log(workbook(tmp_path / "a.xlsx", a=[list(LOG), *zip(swapped, *VALUES.T, strict=True)]))
    one_typed = [*days[:20], "21/01/2024", *days[21:]]
    path = workbook(tmp_path / "a.xlsx", a=[list(LOG), *zip(one_typed, *VALUES.T, strict=True)])
    assert_samples(path, VALUES)


def test_the_sheet_is_found_or_else_asked_for(tmp_path):
    rows, path = [list(LOG), *LOG.values.tolist()], tmp_path / "a.xlsx"
    with pytest.warns(InputWarning, match="read sheet 'Data', not 'About'"):
        assert_clean(workbook(path, Empty=[], About=[["Pump"], ["North site"]], Data=rows))
    workbook(path, Setup=[["Rate", 1], ["Gain", 2], ["Level", 3]], Data=rows)
    with pytest.raises(InputError, match=r"sheet 'Data' has 301.*--sheet"):
        log(path)
    assert_clean(path, sheet="data")
    assert len(classic(LOG).transform(path, per="frame")) == N
    with pytest.raises(InputError, match="one of: Setup, Data"):
        log(path, sheet="Dat")


@pytest.mark.parametrize(
    "kind",
    [pa.timestamp("ns"), pa.timestamp("ns", "Asia/Tokyo"), pa.time64("ns"), pa.duration("ns")],
    ids=str,
)
def test_parquet_times_need_no_pandas(kind, tmp_path):
    nanos = 10**9 * (np.arange(N) + 1_710_507_420 * pa.types.is_timestamp(kind)) + 1
    table = pa.table({"time": pa.array(nanos).cast(kind), "flow": VALUES[:, 0]})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    with warnings.catch_warnings(action="error"):
        found = log(tmp_path / "a.parquet")
    assert (found.seconds, found.rate) == pytest.approx((N, 1), abs=1e-5)
