"""Commands under torchrun, with two processes on loopback."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file
from sounds import contents

import ncekit
from ncekit.data.synthetic import write_corpus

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


def test_embed_gives_one_processs_file_and_names_what_any_skipped(
    torchrun, run, saved, corpus, tmp_path
):
    sounds = shutil.copytree(corpus / "recordings", tmp_path / "sounds")
    sorted(sounds.rglob("*.*"))[-1].write_bytes(b"")
    run("embed", saved, sounds, "-o", tmp_path / "one.npz", "--per", "frame")
    out, err = finish(
        torchrun(
            "-m", "ncekit", "embed", saved, sounds, "-o", tmp_path / "two.npz", "--per", "frame"
        )
    )
    assert out.count("Wrote") == err.count("Skipped") == 1
    one, two = np.load(tmp_path / "one.npz"), np.load(tmp_path / "two.npz")
    np.testing.assert_equal(*([x["path"], x["time"]] for x in (one, two)))
    np.testing.assert_allclose(one["embedding"], two["embedding"], atol=1e-4)
