"""Small files that stand for huge ones are refused before they are unpacked."""

import gzip
import json
import shutil
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import xlsxwriter
from seen import log
from sounds import write
from stored import STORED

import ncekit
from ncekit import InputError

pytestmark = pytest.mark.filterwarnings("ignore::ncekit.InputWarning")


def workbook(path, far, sheet=0, value=1):
    with xlsxwriter.Workbook(path) as book:
        sheets = [book.add_worksheet() for _ in range(2)]
        sheets[0].write_column("A1", ["x", 1, 2])
        sheets[sheet].write(far, value, book.add_format({"bold": True}))
    return path


def test_a_far_cell_counts_only_if_it_is_filled_and_on_the_sheet_that_is_read(tmp_path):
    with pytest.raises(InputError, match="reaches to XFD1048576"):
        log(workbook(tmp_path / "a.xlsx", "XFD1048576"))
    for options in ({"sheet": 1}, {"value": None}):
        assert log(workbook(tmp_path / "a.xlsx", "XFD1048576", **options)).rows == 2


def test_packed_tables_are_measured_unpacked(tmp_path, shrink):
    shrink("unpacked tables")
    with zipfile.ZipFile(workbook(tmp_path / "a.xlsx", "A4"), "a", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/more.xml", bytes(10**6))
    table = pa.table({"x": np.zeros(10**5)})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet", use_dictionary=False)
    for name in ("a.xlsx", "a.parquet"):
        with pytest.raises(InputError, match="when unpacked"):
            log(tmp_path / name)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1," * 20_000 + "1\n", "20,001 columns"),
        ("1" * 2_000_000, "a line of over"),
        (",".join(f"c{n}" for n in range(16_000)) + "\n" + "1\n" * 20_000, "cells"),
    ],
    ids=["columns", "line", "cells"],
)
def test_text_tables(text, message, tmp_path):
    (path := tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        log(path, header_row=1 if message == "cells" else None)


def test_a_wide_table_within_the_limits_is_read(tmp_path):
    rows = np.random.default_rng(0).random((2, 8000))
    np.savetxt(path := tmp_path / "a.csv", rows, delimiter=",")
    found = log(path, columns="7999")
    assert (found.rows, found.channels) == (2, ["7999"])


def test_ragged_cases_count_as_padded(tmp_path):
    (path := tmp_path / "a.ts").write_text("@data\n" + "1," * 30_000 + "1" + ":1" * 10_000)
    with pytest.raises(InputError, match="cells"):
        log(path)


def test_an_array_cant_claim_more_than_it_holds(tmp_path):
    with (path := tmp_path / "a.npy").open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**11, 2)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(InputError, match="isn't a whole"):
        ncekit.fit_noise(path)


def test_text_that_unpacks_without_end(tmp_path):
    (path := tmp_path / "a.gz").write_bytes(gzip.compress(b"word " * 10**7))
    assert "200 times its size" in ncekit.inspect(path).causes[str(path)]


@pytest.mark.parametrize("rate", [1, 800_000])
def test_a_rate_that_no_sound_has(rate, tmp_path):
    with pytest.raises(InputError, match="isn't from 100 to 768,000"):
        ncekit.load(STORED / "format-1/cpc").transform(write(tmp_path / "a.wav", np.zeros(9), rate))


def test_a_huge_file_in_a_model(tmp_path):
    config = shutil.copytree(STORED / "format-1/lm", tmp_path / "m") / "config.json"
    config.write_text(json.dumps({"more": "x" * 17 * 10**6}))
    with pytest.raises(InputError, match="over the limit of 16 MB"):
        ncekit.load(config.parent)
