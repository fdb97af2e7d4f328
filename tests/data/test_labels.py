import polars as pl
import pytest

from ncekit import InputError, InputWarning
from ncekit.data.labels import Request, read_labels
from ncekit.settings.tables import TableOptions

CLEAN = "path,start,end,bird,split\nin/a.wav,0.5,61.25,wren,train\nin/b b.wav,2,3,mésange,test\n"


@pytest.fixture
def read(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.wav").touch()
    (tmp_path / "in/b b.wav").touch()

    def read(content, name="labels.csv", target="bird", regression=False, encoding="utf-8"):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_labels(
            tmp_path / name, Request(target, None, regression, options=TableOptions(encoding))
        )

    return read


def column(*cells, separator=","):
    return f"path{separator}bird\n" + "".join(f'in/a.wav{separator}"{cell}"\n' for cell in cells)


def assert_clean(labels):
    assert [labels.files[number].name for number in labels.file] == ["a.wav", "b b.wav"]
    assert (labels.start.tolist(), labels.end.tolist()) == ([0.5, 2], [61.25, 3])
    assert (labels.values.tolist(), labels.test.tolist()) == (["wren", "mésange"], [False, True])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").rstrip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " | "),
        CLEAN.replace(",", ", "),
        "sep=;\n" + CLEAN.replace(",", ";").replace("0.5", "0,5").replace("61.25", "61,25"),
        "Birds of the marsh, 2024\n\n" + CLEAN.replace("\n", "\n,,,,\n\n"),
        CLEAN.replace("path,start,end,bird", "Path, START ,End,Bird").replace("test", "Test"),
        CLEAN.replace("in/", ".\\in\\"),
        CLEAN.replace("61.25", "1:01.25").replace(",2,", ",0:00:02,"),
        CLEAN.replace("\n", ",\n"),
        CLEAN + CLEAN.splitlines()[0],
    ],
)
def test_ordinary_forms_read_as_the_clean_one(read, text):
    assert_clean(read(text))


def test_spreadsheets_parquet_and_data_frames_read_alike(read, tmp_path, monkeypatch):
    frame = pl.read_csv(CLEAN.encode())
    frame.write_parquet(tmp_path / "labels.parquet")
    frame.write_excel(tmp_path / "labels.xlsx", position="B3")
    monkeypatch.chdir(tmp_path)
    assert_clean(read(None, "labels.parquet"))
    assert_clean(read(None, "labels.xlsx"))
    assert_clean(read_labels(frame, Request("bird")))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(read, encoding):
    with pytest.raises(InputError, match="--encoding"):
        read(CLEAN.encode(encoding))
    assert_clean(read(CLEAN.encode(encoding), encoding=encoding))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "It is empty"),
        (CLEAN.replace("path", "file"), "column named 'path'.*It begins: file"),
        (CLEAN.replace("bird", "kind"), "no column 'bird'. Choose from: path, start, end, kind"),
        (CLEAN.replace("split", "bird"), "2 columns named"),
        (CLEAN.replace("b b", "c"), "row 3, column path: 'in/c.wav' isn't a file"),
        ("\n" + CLEAN.replace("0.5", "soon"), "row 3, column start: 'soon' isn't a time"),
        (CLEAN.replace("0.5", "70"), "row 2, column end.*before the start"),
        (CLEAN.replace("0.5", "-1"), "negative"),
        (CLEAN.replace("test", "dev"), "row 3, column split: 'dev' must be train or test"),
        (CLEAN.replace("wren", "wren, winter"), "row 2: has 6 cells"),
        (CLEAN.replace("wren", '"wren'), "row 2: a quote is never closed"),
        (column("1,234", "2,500"), "decimal comma or a thousands mark"),
        (column(*(f"{n}.5" for n in range(20)), "3.O"), "row 22.*isn't a number"),
        (column("", ""), "no row has a value"),
    ],
)
def test_a_fault_is_named_with_its_place(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("text", "values", "regression"),
    [
        (column("1", "2.0", "-3"), [1, 2, -3], False),
        (column("1", "2.5", "1e2"), [1, 2.5, 100], True),
        (column("1,234.5", "2,000"), [1234.5, 2000], True),
        (column("1.234,5", "0,25"), [1234.5, 0.25], True),
        (column("1,234", "2", separator=";"), [1.234, 2], True),
        (column("1", "two"), ["1", "two"], False),
        (column("s", "S"), ["s", "S"], False),
    ],
)
def test_whole_numbers_and_text_are_classes(read, text, values, regression):
    labels = read(text)
    assert (labels.values.tolist(), labels.regression) == (values, regression)


def test_blank_labels_and_slips_of_case_are_mended_aloud(read):
    with pytest.warns(InputWarning) as caught:
        labels = read(column("wren", "", "Wren", "wren", "N/A", "owl"))
    assert labels.values.tolist() == ["wren", "wren", "wren", "owl"]
    assert "left out 2 of 6" in str(caught[0].message)
    assert "'Wren' as 'wren'" in str(caught[1].message)
