from pathlib import Path

import numpy as np
import pytest
from sounds import write

from ncekit import InputError, InputWarning
from ncekit.data.annotations.reading import read
from ncekit.data.labels import Request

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
    labels = read(source, Request(target, **options), {".wav"})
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
    labels = read(Path(save("marks/south/c.txt", TRACK)).parents[1], Request("label"), {".wav"})
    assert labels.files == [Path("sound/south/c.wav")]


def test_an_empty_track_is_a_recording_that_holds_nothing_and_notes_are_left_out():
    for name, text in {"a": "1\t2\t\n", "b": "", "notes": "It rained."}.items():
        save(f"marks/{name}.txt", text)
    with pytest.warns(InputWarning, match=r"left out notes\.txt"):
        got = marks("marks", background=True)
    assert got == [("a.wav", 1, 2, "event"), ("b.wav", 0, np.inf, "background")]
