import numpy as np
import polars as pl
import pytest

from ncekit import InputError
from ncekit.data.recordings import Skips
from ncekit.encoders import spool
from ncekit.encoders.destinations import TableOutput
from ncekit.encoders.passes import ResumablePass

PLACES = [spool.ItemInfo(name) for name in ("a,é", "broken", "=1+1")]
VALUES = np.random.default_rng(0).normal(size=(30, 3)).astype(np.float32)


def write_rows(path, places, parts, skips):
    return ResumablePass(None, [], None).write(lambda _: (places, parts), TableOutput(path), skips)


def parts():
    for number, rows in zip([0, 0, 1, 2], np.split(np.arange(30), [7, 10, 20]), strict=True):
        yield number, {"time": rows / 2, "embedding": VALUES[rows]}


@pytest.mark.parametrize("suffix", ["npz", "parquet", "csv"])
def test_each_format_holds_the_rows_of_the_recordings_that_were_whole(
    tmp_path, suffix, monkeypatch
):
    monkeypatch.setattr(spool, "CHUNK_BYTES", 200)
    path, kept = tmp_path / f"new/out.{suffix}", np.r_[0:10, 20:30]
    written = write_rows(path, PLACES, parts(), Skips(False, {"broken": "cut off"}))
    if suffix == "csv":
        table = pl.read_csv(path)
        got = {**table.to_dict(), "embedding": table.select("^embedding_.*$").cast(pl.Float32)}
    else:
        got = np.load(path) if suffix == "npz" else pl.read_parquet(path)
    assert (written.rows, written.recordings) == (20, 2)
    assert list(got["path"]) == ["a,é"] * 10 + ["'=1+1" if suffix == "csv" else "=1+1"] * 10
    np.testing.assert_array_equal(got["time"], kept / 2)
    np.testing.assert_array_equal(np.asarray(got["embedding"]), VALUES[kept], strict=True)


def test_a_full_disk_leaves_the_old_output_and_nothing_else(tmp_path):
    def failing():
        yield from parts()
        raise OSError(28, "No space left on device")

    write_rows(path := tmp_path / "out.npz", PLACES, parts(), Skips(False))
    old = path.read_bytes()
    with pytest.raises(InputError, match="No space left"):
        write_rows(path, PLACES, failing(), Skips(False))
    assert [x.read_bytes() for x in tmp_path.iterdir()] == [old]
