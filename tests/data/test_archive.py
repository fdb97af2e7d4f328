import os

import numpy as np
import pytest
from filelock import FileLock
from sounds import speech, write

from ncekit import InputError, InputWarning
from ncekit.data.sound import decoding
from ncekit.encoders import passes

pytestmark = pytest.mark.filterwarnings("ignore::ncekit.InputWarning")


@pytest.fixture
def sounds(tmp_path, monkeypatch):
    """Eight files, of which one is unreadable, in batches of two."""
    monkeypatch.setattr(passes, "BATCH_FILES", 2)
    for number in range(8):
        write(tmp_path / f"in/{number}.wav", speech(0.5 + number / 10, number))
    (tmp_path / "in/1.wav").write_text("not sound")
    return tmp_path / "in"


@pytest.fixture
def reading(monkeypatch):
    """The files that are decoded. One that is in `fatal` stops the run."""
    read, fatal, samples = [], set(), decoding.samples

    def watched(recording, *arguments):
        if (name := recording.source.stem) in fatal:
            fatal.clear()
            raise KeyboardInterrupt
        read.append(name)
        return samples(recording, *arguments)

    monkeypatch.setattr(decoding, "samples", watched)
    return read, fatal


def interrupt(model, sounds, path, reading):
    reading[1].add("5")
    with pytest.raises(KeyboardInterrupt):
        model.embed(sounds, path, per="frame")
    assert not path.exists()
    reading[0].clear()


def assert_same(a, b):
    for name, values in np.load(a).items():
        np.testing.assert_array_equal(np.load(b)[name], values)


@pytest.mark.parametrize("torn", [None, "*.column", "journal.jsonl"])
def test_a_resumed_run_does_the_rest_and_gives_the_same(model, sounds, tmp_path, reading, torn):
    whole = model.embed(sounds, tmp_path / "whole.npz", per="frame")
    assert reading[0] == list("0234567")
    interrupt(model, sounds, path := tmp_path / "out.npz", reading)
    for file in (tmp_path / ".out.npz.partial").glob(torn or "none"):
        os.truncate(file, file.stat().st_size // 2 + 50 * (torn != "*.column"))
    assert model.embed(sounds, path, per="frame", resume=True) == whole
    assert (reading[0] == list("4567")) == (torn is None)
    assert_same(tmp_path / "whole.npz", path)
    assert {x.name for x in tmp_path.iterdir()} == {"in", "out.npz", "whole.npz"}


def test_what_changed_since_is_done_again(model, sounds, tmp_path, reading):
    interrupt(model, sounds, path := tmp_path / "out.npz", reading)
    write(sounds / "3.wav", speech(2))
    with pytest.warns(InputWarning, match="changed"):
        model.embed(sounds, path, per="frame", resume=True)
    assert reading[0] == list("234567")
    path.unlink()
    interrupt(model, sounds, path, reading)
    assert model.embed(sounds, path, resume=True).rows == 7


def test_a_finished_output_is_left_alone(model, sounds, tmp_path, reading):
    model.embed(sounds, path := tmp_path / "out.csv")
    reading[0].clear()
    before = path.stat().st_mtime_ns
    with pytest.warns(InputWarning, match="is finished"):
        model.embed(sounds, path, resume=True)
    assert (path.stat().st_mtime_ns, reading[0]) == (before, [])


def test_two_runs_never_share_an_output(model, sounds, tmp_path):
    with FileLock(tmp_path / ".out.csv.partial/lock"), pytest.raises(InputError, match="another"):
        model.embed(sounds, tmp_path / "out.csv")
