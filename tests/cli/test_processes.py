"""Commands under torchrun, with two processes on loopback."""

import json
import shutil

import numpy as np
import pytest
from detectors import detector, whistles
from pictures import write_classes
from safetensors.numpy import load_file
from sounds import contents, write
from stored import STORED

import ncekit
from ncekit.data.sound.synthetic import write_corpus

# Each start takes long, so one makes three fits. In the second, Ctrl-C reaches only one process.
FITS = """
import signal, sys
import ncekit, shortcuts
from ncekit import processes
from ncekit.training.gradient import GradientTask

def stopping(task, number, progress, step=GradientTask.step):
    if (number, processes.current().rank, len(endings)) == (20, 1, 1):
        signal.raise_signal(signal.SIGINT)
    return step(task, number, progress)

shortcuts.take(shortcuts.HASTY)
shortcuts.plain_reports()
GradientTask.step, endings = stopping, []
with processes.joined():
    for output in sys.argv[2:]:
        model = ncekit.CPC(steps=40, width=32, batch_size=8, device="cpu", precision="fp32")
        model.fit(sys.argv[1], output=output, resume=True)
        endings.append(model._fitted.metrics.run.ending)
assert endings == ["budget", "interrupted", "budget"]
"""


@pytest.fixture
def torchrun(launch):
    meeting = ("--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0")
    start = ("-m", "torch.distributed.run", *meeting, "--local-addr", "127.0.0.1")
    return lambda *arguments: launch(*start, "--nproc-per-node", 2, *arguments)


def finish(process):
    out, err = process.communicate(timeout=200)
    assert process.returncode == 0, err
    return out, err


def test_fit_has_one_writer_and_resumes_to_the_same_weights(torchrun, tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    sounds = write_corpus(tmp_path, speakers=2, takes=3, labelled=0).parent / "recordings"
    (tmp_path / "fits.py").write_text(FITS)
    finish(torchrun(tmp_path / "fits.py", sounds, whole, broken, broken))
    assert len(contents(whole)) == len(contents(broken)) == 4
    assert "2 processes" in (whole / "report.html").read_text(encoding="utf-8")
    assert ncekit.load(whole).transform([np.ones(8000)]).shape == (1, 64)
    np.testing.assert_equal(*(load_file(x / "model.safetensors") for x in (whole, broken)))


# One start runs every command. The pretrained model is a tiny one with random weights.
COMMANDS = """
import json, sys
from contextlib import nullcontext
from ncekit import cli, processes

with processes.joined():
    processes.joined = nullcontext
    for arguments in json.loads(sys.argv[1]):
        cli.main(arguments)
"""


def test_commands_give_one_processs_files_and_name_what_any_skipped(
    torchrun, run, saved, corpus, tmp_path
):
    sounds = shutil.copytree(corpus / "recordings", tmp_path / "sounds")
    sorted(sounds.rglob("*.*"))[-1].write_bytes(b"")
    for number in range(3):
        write(tmp_path / f"calls/{number}.wav", whistles(2 + number, [(0.5, "owl")]))
    detector().save(tmp_path / "detector")
    write_classes(tmp_path / "pictures", 2)
    for kind in ("logs", "texts"):
        (tmp_path / kind).mkdir()
    for number in range(3):
        np.save(tmp_path / f"logs/{number}.npy", np.sin(np.arange(200) / (2 + number))[:, None])
        (tmp_path / f"texts/{number}.txt").write_text("the sailor rows\n" * (1 + number))
    commands = [
        ["embed", saved, sounds, "--per", "frame"],
        ["embed", "classic", corpus / "recordings"],
        ["predict", STORED / "format-1/sound-pretrained", tmp_path / "calls"],
        ["predict", tmp_path / "detector", tmp_path / "calls"],
        ["predict", tmp_path / "detector", tmp_path / "calls/0.wav"],
        ["embed", "rocket", tmp_path / "logs"],
        ["embed", "classic", tmp_path / "pictures"],
        ["embed", STORED / "format-1/word2vec", tmp_path / "texts"],
        ["count", tmp_path / "detector", tmp_path / "calls"],
    ]
    for number, command in enumerate(commands):
        assert not run(*command, "-o", tmp_path / f"one{number}.npz").status
    run("cache", "--clear")
    shared = [[*x, "-o", tmp_path / f"two{number}.npz"] for number, x in enumerate(commands)]
    (tmp_path / "commands.py").write_text(COMMANDS)
    out, err = finish(torchrun(tmp_path / "commands.py", json.dumps(shared, default=str)))
    assert (out.count("Wrote"), err.count("Skipped")) == (len(commands), 1)
    for number in range(len(commands)):
        one, two = (np.load(tmp_path / f"{x}{number}.npz") for x in ("one", "two"))
        assert [*one] == [*two] and len(one["path"])
        for name, values in one.items():
            if values.dtype.kind == "f":
                np.testing.assert_allclose(two[name], values, atol=2e-3)
            else:
                np.testing.assert_array_equal(two[name], values)
