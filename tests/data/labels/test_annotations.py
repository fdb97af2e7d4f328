import csv
import io
import re
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from sounds import write

from ncekit import InputError, InputWarning
from ncekit.data.labels import formats
from ncekit.data.labels.annotations import read_annotations
from ncekit.data.labels.table import LabelRequest
from ncekit.outputs.tables import escape_formulas

pytestmark = pytest.mark.filterwarnings("ignore::ncekit.InputWarning")

TRACK = "1.500000\t2.250000\towl\n\\\t400.000000\t-1.000000\n3.000000\t3.000000\tbarn owl\n"
MARKS = [("a.wav", 1.5, 2.25, "owl"), ("a.wav", 3.0, 3.0, "barn owl")]
HEADER = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)"
VIEWS = (
    f"{HEADER}\tAnnotation\n"
    "1\tWaveform 1\t1\t1.5\t2.25\t400.0\t900.0\t\n"
    "1\tSpectrogram 1\t1\t1.5\t2.25\t400.0\t900.0\towl\n"
    "2\tWaveform 1\t1\t3\t3\t0\t0\tbarn owl\n2\tSpectrogram 1\t1\t3\t3\t0\t0\tbarn owl\n"
)
SEQUENCE = (
    f"{HEADER}\tBegin Path\tFile Offset (s)\tSpecies\tQuality\n"
    "1\tSpectrogram 1\t1\t1.5\t2\t0\t1\tD:\\trip\\a.wav\t1.5\towl\tgood\n"
    "2\tSpectrogram 1\t1\t61.25\t62\t0\t1\tD:\\trip\\b.wav\t1.25\tfox\tpoor\n"
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for name in ("a.wav", "b.wav"):
        write(tmp_path / "trip/sound" / name, np.zeros(10))
    monkeypatch.chdir(tmp_path / "trip")


def save(name, text, encoding="utf-8"):
    Path(name).parent.mkdir(exist_ok=True, parents=True)
    Path(name).write_bytes(text.encode(encoding))
    return name


def marks(source, target="label", **options):
    labels = read_annotations(source, LabelRequest(target, **options), {".wav"})
    names = [labels.files[n].name for n in labels.file]
    return list(zip(names, labels.start, labels.end, labels.values, strict=True))


@pytest.mark.parametrize(
    "change",
    [
        str,
        lambda x: "\ufeff" + x.replace("\n", "\r\n"),
        lambda x: x.replace("\n", "\r"),
        lambda x: x.replace(".", ","),
        lambda x: x.replace("\n", "\n\n"),
        lambda x: "Night of 3 May\n" + x,
        str.rstrip,
    ],
)
@pytest.mark.parametrize("text", [TRACK, VIEWS])
def test_marks_read_alike_however_they_were_saved(text, change):
    assert marks(save("sound/a.txt", change(text))) == MARKS


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", TRACK.replace("-1.000000", "900")),
        ("a.txt", VIEWS),
        ("a.csv", "start,end,call,low,high\n1.5,2.25,owl,400,900\n"),
        ("a.csv", "Start,End,Low,High\n1.5,2.25,400,900\n"),
        ("marks.csv", "path,start,end,label,low,high\na.wav,1.5,2.25,owl,400,900\n"),
    ],
)
def test_a_mark_keeps_its_frequencies(name, text):
    labels = read_annotations(
        save(f"sound/{name}", text), LabelRequest("label", background=True), {".wav"}
    )
    assert [labels.table.numbers(x)[0] for x in ("low", "high")] == [400, 900]
    assert labels.values[0] == ("owl" if "owl" in text else "event")


def test_a_track_may_be_typed_with_spaces():
    assert marks(save("sound/a.txt", "1.5 2.25  owl\n3 barn owl")) == MARKS


def test_a_bad_line_is_named():
    with pytest.raises(InputError, match=r"a\.txt, row 4.*isn't a label"):
        marks(save("sound/a.txt", TRACK + "soon\t5\towl\n"))
    with pytest.raises(InputError, match=r"row 4, column end.*isn't a time"):
        marks(save("sound/a.txt", TRACK + "5\tlater\towl\n"))
    with pytest.raises(InputError, match=r"a\.txt, row 4.*before the start"):
        marks(save("sound/a.txt", TRACK + "6\t5\towl\n"))


def test_one_table_for_several_files_is_timed_within_each():
    expected = [("a.wav", 1.5, 2, "owl"), ("b.wav", 1.25, 2, "fox")]
    assert marks(save("all.txt", SEQUENCE)) == expected
    assert [x[3] for x in marks("all.txt", "quality")] == ["good", "poor"]
    with pytest.raises(InputError, match="add the measurement File Offset"):
        marks(save("all.txt", SEQUENCE.replace("File Offset", "Delta Time")))


@pytest.mark.parametrize(
    "name", ["a.txt", "A.TXT", "a.wav.txt", "a_labels.txt", "a.Table.1.selections.txt"]
)
def test_a_folder_is_matched_by_name(name):
    save(f"marks/{name}", TRACK)
    save("marks/b.txt", VIEWS)
    assert marks("marks") == MARKS + [("b.wav", *x[1:]) for x in MARKS]


def test_a_name_that_fits_none_or_two_is_refused():
    with pytest.raises(InputError, match=r"no recording named 'c'.*--recordings"):
        marks(save("marks/c.txt", TRACK))
    write(Path("more/a.wav"), np.zeros(10))
    with pytest.raises(InputError, match="could belong to"):
        marks(save("marks/a.txt", TRACK))
    assert marks("marks/a.txt", recordings=Path("more")) == MARKS


def test_twins_are_told_apart_by_their_folders():
    for site in ("north", "south"):
        write(Path(f"sound/{site}/c.wav"), np.zeros(10))
    labels = read_annotations(
        Path(save("marks/south/c.txt", TRACK)).parents[1], LabelRequest("label"), {".wav"}
    )
    assert labels.files == [Path("sound/south/c.wav")]


def test_an_empty_track_is_a_recording_that_holds_nothing_and_notes_are_left_out():
    for name, text in {"a": "1\t2\t\n", "b": "", "notes": "It rained."}.items():
        save(f"marks/{name}.txt", text)
    with pytest.warns(InputWarning, match=r"left out notes\.txt"):
        got = marks("marks", background=True)
    assert got == [("a.wav", 1, 2, "event"), ("b.wav", 0, np.inf, "background")]


BIRDNET = f"{HEADER}\tCommon Name\tSpecies Code\tConfidence\tBegin Path\tFile Offset (s)\n"
BIRDNET_CSV = "Start (s),End (s),Scientific name,Common name,Confidence,File\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.BirdNET.results.txt", "3.0\t6.0\tTyto alba, Barn Owl\t0.8123\n"),
        ("a.csv", "3.0,6.0,Tyto alba, Barn Owl,0.8123\n"),
        ("a.txt", '3,0;6,0;"Tyto alba, Barn Owl";0,8123\n'),
        ("a.BirdNET.results.csv", BIRDNET_CSV + "3.0,6.0,Tyto alba,Barn Owl,0.8,/card/a.wav\n"),
        (
            "a.BirdNET.selection.table.txt",
            BIRDNET + "1\tSpectrogram 1\t1\t3\t6\t0\t15000\tBarn Owl\tbrnowl\t0.8\ta.wav\t3\n",
        ),
        ("a.txt", "onset_ms\toffset_ms\tcall\n3000\t6000\tBarn Owl\n"),
    ],
)
def test_other_programs_marks_are_read_without_their_confidence(name, text):
    [(*place, label)] = marks(Path(save(f"marks/{name}", text)).parent)
    assert (place, label.removeprefix("Tyto alba, ")) == (["a.wav", 3, 6], "Barn Owl")


@pytest.mark.parametrize(
    "options", [{}, {"target": "Species"}, {"group": "path"}, {"group": "Site"}]
)
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("b.txt", ""),
        ("b.txt", "\ufeff\r\n"),
        ("b.txt", "start\tend\tlabel\n"),
        ("b.txt", "0\t3\tnocall\t1.0\n"),
        ("b.Table.1.selections.txt", HEADER),
        ("b.BirdNET.results.csv", BIRDNET_CSV),
        ("b.txt", BIRDNET + "1\tSpectrogram 1\t1\t0\t3\t0\t15000\tnocall\tnocall\t1.0\tb.wav\t0\n"),
    ],
)
def test_every_spelling_of_no_marks_makes_background(name, text, options):
    save("marks/a.txt", f"{HEADER}\tSpecies\tSite\n1\tSpectrogram 1\t1\t1\t2\t0\t9\towl\tbog\n")
    save(f"marks/{name}", text)
    got = [(x[0], x[3]) for x in marks("marks", background=True, **options)]
    assert got == [("a.wav", "owl"), ("b.wav", "background")]
    with pytest.warns(InputWarning, match=r"b\.wav had no marks"):
        assert [x[0] for x in marks("marks", **options)] == ["a.wav"]


@pytest.mark.parametrize(
    "line",
    [
        "1.0s\t2.0s\towl",
        "l.0\t2.0\towl",
        "\t2.0\towl",
        "1.0 2.0s owl",
        "1,5,2,25,owl",
        "#N/A\t2\towl",
    ],
)
def test_a_mistyped_first_mark_is_no_title(line):
    with pytest.raises(InputError, match=r"a\.txt, row 1"):
        marks(save("sound/a.txt", f"{line}\n{TRACK}"))


@pytest.mark.parametrize(
    "name", ["path", "start", "Begin Time (s)", "NA", "007", '"hoo"', "a, b; c", "-ve", "'=x", "#1"]
)
def test_a_name_survives_being_written_for_either_program(name):
    guarded = escape_formulas(np.array([name]))[0]
    cells = dict.fromkeys(formats.HEADER[3:], 1.0) | {formats.FILE: "a.wav", formats.PATH: "a.wav"}
    for text in (
        formats.write_audacity([(1, 1, guarded, None)]),
        formats.write_raven([cells | {"label": guarded}], ["label"]),
    ):
        assert marks(save("sound/a.txt", text)) == [("a.wav", 1, 1, name)]


def test_measurements_are_no_names_but_a_column_of_codes_may_be():
    table = f"{HEADER}\tPeak Time Relative\tBegin Hour\tCall\n1\tView 1\t1\t1\t2\t0\t9\t.3\t5\t"
    assert marks(save("sound/a.txt", table), background=True) == [("a.wav", 1, 2, "event")]
    with pytest.raises(InputError, match=r"choose --target from: Call\."):
        marks(save("sound/a.txt", table + "4"))


@pytest.mark.parametrize(
    ("mark", "sound"),
    [("{}", "{}"), ("marks/{}", "audio/{}"), ("{}/marks", "{}/audio"), ("{}/mine", "{}")],
)
def test_marks_keep_to_their_own_site(mark, sound):
    def read_all():
        labels = read_annotations("survey", LabelRequest("label"), {".wav"})
        return sorted((labels.values[n], labels.files[x]) for n, x in enumerate(labels.file))

    sounds = {x: Path("survey", sound.format(x), "c.wav") for x in ("north", "south")}
    for site, path in sounds.items():
        write(path, np.zeros(10))
        save(f"survey/{mark.format(site)}/c.txt", f"1\t2\t{site}\n")
    assert read_all() == list(sounds.items())
    sounds["north"].unlink()
    with pytest.raises(InputError, match=r"north.*c\.txt: has no recording of its own"):
        read_all()
    write(sounds["north"].with_name("d.wav"), np.zeros(10))
    Path(f"survey/{mark.format('south')}/c.txt").unlink()
    with pytest.raises(InputError, match=r"north.*c\.txt.*south.*another folder's"):
        read_all()


def test_two_people_may_mark_one_recording():
    for folder in ("marks/first", "marks/second", "sound"):
        save(f"{folder}/a.txt", TRACK)
    assert marks("marks", background=True) == 2 * MARKS
    Path("marks/second/a.txt").unlink()
    Path("marks/first/a.txt").rename("marks/a.txt")
    assert marks(".", background=True) == 2 * MARKS


def resaved(rows, rng):
    """The marks of a.wav as one of three kinds of file, saved in one of many ways."""
    kind, separator = rng.choice(["track", "raven", "table"]), str(rng.choice(list("\t;,")))
    decimal = "," if separator != "," and rng.random() < 0.4 else "."
    times = [("start", "end"), ("Onset", "Offset"), ("begin_s", "end_s")][rng.integers(3)]
    headers = {"raven": [*HEADER.split("\t"), "Species"], "table": ["path", *times, "label"]}
    grid = [] if kind == "track" else [headers[kind]]
    for number, (start, end, name) in enumerate(rows, 1):
        start, end = (f"{x:.2f}".replace(".", decimal) for x in (start, end))
        name = [name, f" {name} ", unicodedata.normalize("NFD", name)][rng.integers(3)]
        before = {"track": [], "raven": [number, "Spectrogram 1", 1], "table": ["a.wav"]}[kind]
        grid.append([*before, start, end, *[0, 900] * int(kind == "raven"), name])
    text = io.StringIO(newline="")
    text.write(str(rng.choice(["", "\ufeff", "Night survey\n", "\n"])))
    quoting = csv.QUOTE_ALL if rng.random() < 0.3 else csv.QUOTE_MINIMAL
    ending = str(rng.choice(["\n", "\r\n", "\n\n"]))
    csv.writer(text, delimiter=separator, lineterminator=ending, quoting=quoting).writerows(grid)
    return save(f"sound/a.{rng.choice(['txt', 'csv'])}", text.getvalue())


@pytest.mark.parametrize("seed", range(4))
def test_resaved_marks_equal_their_clean_twin_and_a_damaged_time_is_refused(seed):
    rng = np.random.default_rng(seed)
    names = ["mésange", "barn owl", "007", "1.1", "path", "None", "a, b", 'the "hoo"', "x:y"]
    for _ in range(25):
        starts = rng.integers(1, 9000, 6) / 100
        rows = [(x, round(x + 1.25, 2), str(rng.choice(names))) for x in starts.tolist()]
        rows[-1] = (*rows[-1][:2], "wren")
        path = Path(resaved(rows, rng))
        got = [(*x[1:3], unicodedata.normalize("NFC", x[3])) for x in marks(path)]
        assert got == rows, path.read_text()

        text = path.read_bytes().decode()
        times = list(re.finditer(r"(?<=\d[.,]\d)\d(?=\"?[\t;,])", text))
        at = times[rng.integers(len(times))].start()
        save(path, text[:at] + str(rng.choice(list("Olx"))) + text[at + 1 :])
        with pytest.raises(InputError, match=r"row \d"):
            marks(path)
