import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from seen import assert_numbers, log

import ncekit
from ncekit import InputError, InputWarning

pytestmark = pytest.mark.filterwarnings("ignore::ncekit.InputWarning")
NAMES = ["mass", "top speed", "age"]


@pytest.fixture(params=[12, 500], ids=["short", "long"])
def rows(request):
    return np.random.default_rng(0).normal(0, 30, (request.param, 3)).round(2)


def as_text(rows):
    return ",".join(NAMES) + "\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)


@pytest.fixture
def saved(tmp_path):
    def saved(text):
        (tmp_path / "t.csv").write_bytes(text.encode())
        return tmp_path / "t.csv"

    return saved


FORMS = {
    "clean": lambda t: t,
    "windows": lambda t: "\ufeff" + t.replace("\n", "\r\n"),
    "tabs": lambda t: t.replace(",", "\t"),
    "bars": lambda t: t.replace(",", " | "),
    "spaces": lambda t: t.replace(",", "   ").replace("top speed", '"top speed"'),
    "decimal commas": lambda t: t.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": lambda t: t.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": lambda t: (
        '"' + t.replace(",", '","').replace(".", ",").replace("\n", '"\n"')[:-1]
    ),
    "title": lambda t: "Cars, 2024\n\n" + t,
    "padded title": lambda t: "Cars,,\nExported,2024,\n,,\n" + t,
    "comments": lambda t: "# made by hand, twice, in May\n" + t + "# the end\n",
    "commented header": lambda t: "# " + t,
    "bare units": lambda t: t.replace("age\n", "age\nkg,km/h,years\n"),
    "units": lambda t: t.replace("age\n", "age\n(kg),(km/h),(years)\n"),
    "empty rows": lambda t: t.replace("\n", "\n\n,,\n", 3),
    "trailing separators": lambda t: t.replace("\n", ",,\n"),
    "joined": lambda t: t + t.splitlines()[0],
    "accounts": lambda t: re.sub(r"-([\d.]+)", r"(\1)", t),
    "trailing minus": lambda t: re.sub(r"-([\d.]+)", r"\1-", t),
    "currency": lambda t: re.sub(r"\n(?=.)", "\n$", t).replace("age\n", "age\n$,-,-\n"),
    "totals": lambda t: t + "Total,1,2\n",
    "typographic minus": lambda t: t.replace("-", "−"),
}


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_forms_read_as_the_clean_one(saved, rows, form):
    assert_numbers(path := saved(FORMS[form](as_text(rows))), rows)
    assert log(path).channels == NAMES


def test_every_format_reads_alike(rows, tmp_path):
    frame = pl.DataFrame(rows, schema=NAMES)
    frame.write_parquet(tmp_path / "t.parquet")
    frame.write_excel(tmp_path / "t.xlsx", position="B3")
    frame.write_csv(tmp_path / "bare.csv", include_header=False)
    pd.DataFrame(rows).to_csv(tmp_path / "pandas.csv", index=False)
    np.save(tmp_path / "t.npy", rows)
    np.savetxt(tmp_path / "t.txt", rows)
    for source in (*tmp_path.iterdir(), frame, frame.to_pandas(), frame.to_arrow(), rows.tolist()):
        assert_numbers(source, rows, str(source))


@pytest.mark.parametrize("blank", ["", "NA", "NaN", "null", "?", "-", "#N/A"])
def test_a_missing_cell_is_a_gap_in_its_row(saved, rows, blank):
    cells = rows.astype(object)
    cells[0, 1] = cells[5, 0] = blank
    with pytest.warns(InputWarning, match=f"left out 2 of {len(rows)} rows with gaps"):
        assert_numbers(saved(as_text(cells)), np.delete(rows, [0, 5], 0))


@pytest.mark.parametrize("row", [0, 1, -1])
@pytest.mark.parametrize("cell", ["1.2.3", "12 kg", "inf"])
def test_a_bad_cell_is_named_by_row_and_column(saved, rows, row, cell):
    cells = rows.astype(object)
    cells[row, 2] = cell
    with pytest.raises(InputError, match=f"row {row % len(rows) + 3}, column age: '{cell}'"):
        ncekit.fit_noise(saved("Title\n" + as_text(cells)))


def test_text_dates_and_ids_are_named_and_left_out(saved, rows):
    frame = pd.DataFrame(rows, columns=NAMES)
    frame = frame.assign(make="saab", day="2024-05-01", car_id=7 * frame.index + 1000)
    with pytest.warns(
        InputWarning, match=r"Unnamed: 0 \(an index.*make \(text.*day \(text.*car_id"
    ):
        assert_numbers(saved(frame.to_csv()), rows)


def test_points_group_thousands_where_commas_are_decimal(saved):
    text = "a;b;c\n" + 3 * "1,5;3;0.125\n1.200;1.500;2.250\n" + "2;4;1.500\n7;9;3.125\n"
    assert_numbers(
        saved(text), [*3 * [[1.5, 3, 0.125], [1200, 1500, 2.25]], [2, 4, 1.5], [7, 9, 3.125]]
    )
    with pytest.raises(InputError, match=r"row 2, column d.*thousands mark"):
        ncekit.fit_noise(saved("a;d\n" + 3 * "1,5;1.500\n2,5;2.250\n"))


def test_one_column_of_decimal_commas_is_one_column(saved):
    assert_numbers(saved("mass\n" + 2 * "1,5\n2,25\n3\n"), 2 * [[1.5], [2.25], [3]])


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "npy"])
def test_a_damaged_file_is_named(tmp_path, suffix):
    (tmp_path / f"t.{suffix}").write_bytes(b"PK\x03\x04 not a table")
    with pytest.raises(InputError, match=f"isn't a whole .{suffix}"):
        ncekit.fit_noise(tmp_path / f"t.{suffix}")


def test_random_damage_gives_numbers_or_a_message(saved, rows):
    rng, whole = np.random.default_rng(0), np.array(list(as_text(rows)))
    for _ in range(40):
        text = whole.copy()
        text[rng.integers(80, size=4)] = rng.choice(list('",;\n\r\t #x\0'), 4)
        try:
            assert ncekit.fit_noise(saved("".join(text)), "gaussian").sample().isfinite().all()
        except InputError as error:
            assert "t.csv" in str(error)


@pytest.mark.parametrize("word", ["offline", "inf", "about 3", "V"])
@pytest.mark.parametrize("title", ["", "Exported,2024-05-09\n"])
def test_a_word_as_a_logs_first_reading_is_not_taken_for_its_header(word, title, tmp_path):
    rows = "".join(f"2024-05-0{day} 9:00,{day}.5\n" for day in range(2, 9))
    (path := tmp_path / "a.csv").write_text(f"{title}when,flow\n2024-05-01 10:00,{word}\n{rows}")
    try:
        found = log(path)
        assert (found.time, found.channels, found.rows) == (["when"], ["flow"], 8)
    except InputError as error:
        assert f"row {2 + bool(title)}, column flow: '{word}'" in str(error)


ODD = {"1.50": 1.5, " 2.5": 2.5, '"1,234.5"': 1234.5, "(4.75)": -4.75, "1e3": 1000}


@pytest.mark.parametrize("cell", [*ODD, "NA", "", "-"])
@pytest.mark.parametrize("column", [0, 2])
def test_a_late_odd_cell_is_read_in_a_long_table_and_in_a_short_one(cell, column, rows, saved):
    cells = rows.astype(object)
    cells[-1, column], rows[-1, column] = cell, ODD.get(cell, np.nan)
    assert_numbers(saved(as_text(cells)), rows)


@pytest.mark.parametrize("header", ["mass,top speed,age", "0,1,2"])
def test_files_joined_end_to_end_gain_no_row(header, rows, saved):
    assert_numbers(saved(2 * as_text(rows).replace(",".join(NAMES), header)), [*rows, *rows])
