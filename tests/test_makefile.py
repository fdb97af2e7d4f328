"""`make` picks a Python that is new enough, and keeps no .venv from another. All here are fakes."""

import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="there is no make")
FAKE = """#!/bin/sh
case "$1 $2" in
  "--version "*) echo Python 3.{minor}.0 ;;
  "-c "*) [ {minor} -ge 11 ] ;;
  "-m venv") mkdir -p .venv/bin && cp "$0" .venv/bin/python && {finishes} ;;
  *) echo 3.{minor} >> used ;;
esac
"""


@pytest.fixture
def make(tmp_path):
    """Runs the Makefile where only fakes are on the path. Gives its errors, and pip's Pythons."""
    shutil.copy(Path(__file__).parents[1] / "Makefile", tmp_path)
    (tmp_path / "bin").mkdir()
    for name in ("make", "mkdir", "cp", "rm", "touch", "grep"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    for name in ("pyproject.toml", "constraints.txt"):
        (tmp_path / name).touch()

    def make(*arguments):
        (used := tmp_path / "used").write_text("")
        command, place = ["make", ".venv/.core", *arguments], {"PATH": str(tmp_path / "bin")}
        result = subprocess.run(command, cwd=tmp_path, env=place, capture_output=True, text=True)
        assert bool(result.returncode) == bool(result.stderr), result.stderr
        return result.stderr, set(used.read_text().split())

    return make


def fake(file, minor, finishes="true"):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(FAKE.format(minor=minor, finishes=finishes))
    file.chmod(0o755)


def test_an_old_or_missing_python_is_refused_before_anything_is_made(make, tmp_path):
    assert "python3 is missing" in make()[0]
    fake(tmp_path / "bin/python3", 9)
    assert "needs Python 3.11 or newer, and python3 is Python 3.9.0" in make()[0]
    assert not (tmp_path / ".venv").exists()


def test_a_newer_python_is_found_and_its_venv_is_kept(make, tmp_path):
    fake(tmp_path / "bin/python3", 9)
    fake(tmp_path / "bin/python3.12", 12)
    assert make() == ("", {"3.12"})
    assert make() == make("PYTHON=python3.12") == ("", set())
    assert "python3 is Python 3.9.0" in make("PYTHON=python3")[0]
    assert make() == ("", set())


@pytest.mark.parametrize(("minor", "arguments"), [(9, []), (None, []), (11, ["PYTHON=python3"])])
def test_a_venv_of_an_old_or_lost_or_other_python_is_made_again(make, tmp_path, minor, arguments):
    fake(tmp_path / "bin/python3", 13)
    fake(python := tmp_path / ".venv/bin/python", minor)
    if minor is None:
        python.unlink()
    for name in (".core", "package"):
        (tmp_path / ".venv" / name).touch()
    assert make(*arguments) == ("", {"3.13"})
    assert not (tmp_path / ".venv/package").exists()


def test_a_venv_that_was_not_finished_is_not_kept(make, tmp_path):
    fake(tmp_path / "bin/python3", 13, finishes="false")
    assert make()[0] and not (tmp_path / ".venv").exists()
