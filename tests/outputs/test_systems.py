"""Windows and read-only installs, simulated."""

import gc
import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numba.core import caching, config
from sounds import TINY, speech, write
from stored import CHIRP, STORED
from torch.nn.modules.module import register_module_forward_hook

import ncekit
from ncekit import InputError
from ncekit.methods.word2vec import kernel


def open_files():
    """The paths that this process has open or mapped."""
    paths = re.findall(r" (/.*)", Path("/proc/self/maps").read_text())
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            paths.append(str(link.readlink()))
    return paths


@pytest.fixture
def windows(monkeypatch):
    """An open file can't be moved, replaced or deleted, nor can its folder."""
    if not Path("/proc/self/fd").exists():
        pytest.skip("the simulation needs Linux")

    def guarded(call):
        def refuse_if_open(*paths, dir_fd=None, **options):
            base = Path(f"/proc/self/fd/{dir_fd}" if dir_fd else ".")
            targets = tuple(f"{(base / os.fsdecode(x)).resolve()}/" for x in paths)
            if any(f"{x}/".startswith(targets) for x in open_files()):
                error = PermissionError(13, "The file is being used by another process")
                error.winerror = 32
                raise error
            return call(*paths, **options | ({"dir_fd": dir_fd} if dir_fd else {}))

        return refuse_if_open

    for name in ("replace", "rename", "unlink", "remove", "rmdir"):
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))


@pytest.mark.filterwarnings("ignore")
def test_a_run_is_resumed_and_its_model_replaced_on_windows(windows, hasty, tmp_path, ctrl_c):
    sound, folder = write(tmp_path / "a.wav", speech(6)), tmp_path / "model"
    ctrl_c(1)
    ncekit.CPC(steps=4, **TINY).fit(sound, output=folder)
    assert (folder / "checkpoint.safetensors").exists()
    model = ncekit.CPC(steps=4, **TINY).fit(sound, output=folder, resume=True)
    ncekit.load(folder).save(folder, overwrite=True)
    np.testing.assert_allclose(
        ncekit.load(folder).transform(sound), model.transform(sound), atol=1e-4
    )
    assert not [x.name for x in folder.iterdir() if re.search("checkpoint|lock|part", x.name)]


@pytest.mark.filterwarnings("ignore:.*is unfinished")
@pytest.mark.parametrize("name", ["a.npz", "a.parquet", "a.csv", "a.onnx"])
def test_an_output_is_replaced_on_windows_unless_it_is_open(name, windows, tmp_path):
    model, output = ncekit.load(STORED / "format-1/cpc"), tmp_path / "out" / name
    sound = write(tmp_path / "a.wav", CHIRP)
    work = (lambda: model.export(output)) if "onnx" in name else lambda: model.embed(sound, output)
    work()
    content = output.read_bytes()
    with output.open(), pytest.raises(InputError, match="If another program has it open"):
        work()
    assert output.read_bytes() == content
    work()
    assert [x.name for x in output.parent.iterdir()] == [name]


def test_a_temporary_file_stays_open_for_as_long_as_its_logs_are_used(
    tmp_path, monkeypatch, shrink
):
    """On Windows it has a name, and goes when it is closed."""
    model, logs = ncekit.load(STORED / "format-1/series"), np.ones((3, 900, 2))
    monkeypatch.setattr(tempfile, "TemporaryFile", tempfile.NamedTemporaryFile)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    shrink("logs in memory")
    during = set()
    with register_module_forward_hook(lambda *_: during.add(len([*tmp_path.iterdir()]))):
        model.transform(logs)
    gc.collect()
    assert during == {1} and not list(tmp_path.iterdir())


def test_a_folder_that_refuses_files_is_tried_once(tmp_path, monkeypatch):
    def refuse(path, *_):
        tried.append(path)
        assert len(tried) == 1
        raise PermissionError(13, "Access is denied")

    tried, model = [], ncekit.load(STORED / "format-1/cpc")
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "_os", type("nt", (), vars(os) | {"name": "nt", "open": refuse}))
        patch.setattr(os, "open", refuse)
        with pytest.raises(InputError, match="Access is denied"):
            model.save(tmp_path / "model")


def test_zoned_times_need_no_database_of_zones(tmp_path):
    """Windows has none, which is as if every zone were unknown."""
    times = pa.array(1_700_000_000_000 + 500 * np.arange(50), pa.timestamp("ms", "Nowhere/Unknown"))
    pq.write_table(pa.table({"time": times, "flow": CHIRP[:50]}), tmp_path / "log.parquet")
    [log] = ncekit.inspect(tmp_path / "log.parquet").files
    assert (log.start, log.rate) == ("2023-11-14 22:13:20", 2)


WITHOUT_PANDAS = """
import sys
from pathlib import Path

sys.modules["pandas"] = None
from ncekit.data.tables import read_table

table = read_table(Path(sys.argv[1]))
print(*(table.cells(name)[0] for name in ("plain", "zoned")), sep="\\n")
"""


def test_nanosecond_and_zoned_times_are_read_where_pandas_is_not_installed(tmp_path, launch):
    kinds = {"plain": pa.timestamp("ns"), "zoned": pa.timestamp("ns", "Asia/Tokyo")}
    times = {x: pa.array([1_700_000_000_500_000_001] * 3, kind) for x, kind in kinds.items()}
    pq.write_table(pa.table(times), tmp_path / "log.parquet")
    out, err = launch("-c", WITHOUT_PANDAS, tmp_path / "log.parquet").communicate()
    assert len(re.findall(r"2023-11-14.22:13:20\.5", out)) == 2, out + err


@pytest.mark.parametrize("home_is_writable", [True, False])
def test_numba_caches_elsewhere_if_the_install_is_read_only(home_is_writable, monkeypatch):
    def ensure(locator):
        if not (home_is_writable and "UserWide" in type(locator).__name__):
            raise PermissionError

    monkeypatch.setattr(config, "CACHE_DIR", "")
    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", ensure)
    place = kernel.compiled.__wrapped__(20).stats.cache_path
    assert (place is not None) == home_is_writable
    assert not str(place).startswith(str(Path(kernel.__file__).parent))
