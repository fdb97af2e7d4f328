"""Commands under torchrun, with two processes on loopback."""

import json
import shutil
import signal
import time

import numpy as np
import pytest
from safetensors.numpy import load_file
from sounds import contents

import ncekit

SMALL = ("--width", 32, "--batch-size", 8, "--device", "cpu", "--precision", "fp32")


@pytest.fixture
def torchrun(launch):
    meeting = ("--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0")
    start = ("-m", "torch.distributed.run", *meeting, "--local-addr", "127.0.0.1")
    return lambda *arguments: launch(*start, "--nproc-per-node", 2, "-m", "ncekit", *arguments)


def finish(process):
    out, err = process.communicate(timeout=200)
    assert process.returncode == 0, err
    return out, err


def test_fit_has_one_writer_and_resumes_to_the_same_weights(torchrun, corpus, tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    fit = ("fit", "cpc", corpus / "recordings", "--steps", 80, *SMALL, "--json", "--resume")
    result = json.loads(finish(torchrun(*fit, "-o", whole))[0])
    assert (result["steps"], len(contents(whole))) == (80, 4)
    assert "2 processes" in (whole / "report.html").read_text(encoding="utf-8")
    assert ncekit.load(whole).transform([np.ones(8000)]).shape == (1, 64)

    process = torchrun(*fit, "-o", broken)
    while process.poll() is None and not list(broken.glob("checkpoint*")):
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=100)
    assert list(broken.glob("checkpoint*"))
    finish(torchrun(*fit, "-o", broken))
    np.testing.assert_equal(*(load_file(x / "model.safetensors") for x in (whole, broken)))


def test_embed_gives_one_processs_file_and_names_what_any_skipped(
    torchrun, run, saved, corpus, tmp_path
):
    sounds = shutil.copytree(corpus / "recordings", tmp_path / "sounds")
    sorted(sounds.rglob("*.*"))[-1].write_bytes(b"")
    run("embed", saved, sounds, "-o", tmp_path / "one.npz", "--per", "frame")
    out, err = finish(
        torchrun("embed", saved, sounds, "-o", tmp_path / "two.npz", "--per", "frame")
    )
    assert out.count("Wrote") == err.count("Skipped") == 1
    one, two = np.load(tmp_path / "one.npz"), np.load(tmp_path / "two.npz")
    np.testing.assert_equal(*([x["path"], x["time"]] for x in (one, two)))
    np.testing.assert_allclose(one["embedding"], two["embedding"], atol=1e-4)
