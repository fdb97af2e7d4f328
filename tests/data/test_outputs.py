from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sounds import speech, write

import ncekit
from ncekit import InputError

pytestmark = pytest.mark.filterwarnings("ignore::ncekit.InputWarning")
NAMES = ["a,é.wav", "broken.wav", "=1+1.wav"]


@pytest.fixture
def model(tmp_path, monkeypatch):
    """For three files, of which the second fails only after some of its rows are made."""
    monkeypatch.chdir(tmp_path)
    sounds = [speech(0.2), np.append(speech(2), np.nan), speech(0.2, 1)]
    for name, sound in zip(NAMES, sounds, strict=True):
        write(Path(name), sound, subtype="FLOAT")
    return ncekit.load("classic").fit(NAMES[0])


@pytest.mark.parametrize("suffix", ["npz", "parquet", "csv"])
def test_each_format_holds_the_rows_of_the_recordings_that_were_whole(model, suffix, shrink):
    shrink("blocks of sound")
    shrink("chunks of output")
    written = model.embed(NAMES, path := Path(f"new/out.{suffix}"), per="frame")
    if suffix == "csv":
        table = pl.read_csv(path)
        got = {**table.to_dict(), "embedding": table.select("^embedding_.*$").cast(pl.Float32)}
    else:
        got = np.load(path) if suffix == "npz" else pl.read_parquet(path)
    assert (written.rows, written.recordings, written.skipped) == (20, 2, ["broken.wav"])
    assert list(got["path"]) == NAMES[:1] * 10 + ["'" * (suffix == "csv") + NAMES[2]] * 10
    np.testing.assert_allclose(got["time"], 0.02 * (np.arange(20) % 10) + 0.01)
    expected = model.transform(NAMES[::2], per="frame")
    np.testing.assert_array_equal(np.asarray(got["embedding"]), expected, strict=True)


def test_a_full_disk_leaves_the_old_output_and_nothing_else(model, decoded):
    def fail(stem):
        if stem == "=1+1":
            raise OSError(28, "No space left on device")

    model.embed(NAMES[0], path := Path("new/out.npz"))
    old, decoded.before = path.read_bytes(), fail
    with pytest.raises(InputError, match="No space left"):
        model.embed(NAMES[::2], path)
    assert [x.read_bytes() for x in path.parent.iterdir()] == [old]
