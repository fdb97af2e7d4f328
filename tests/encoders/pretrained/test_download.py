"""Getting models from the hub, which all but one of these tests replace with a mock."""

import hashlib
import math
import shutil
import time
from types import SimpleNamespace

import httpx2
import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from huggingface_hub.utils._http import default_client_factory
from sounds import speech
from tiny_models import states_of, write_json

import ncekit
from ncekit import InputError, InputWarning
from ncekit.encoders.pretrained import download

NAME, COMMIT, LINES = "someone/tiny", "c0ffee" + "0" * 34, ["The sailor rows."]

CONVERTED = "beef" + "0" * 36
CONVERSION = {"num": 7, "title": "Adding safetensors", "status": "open", "isPullRequest": True} | {
    "repo": {"name": NAME, "type": "model"},
    "createdAt": "2024-01-01T00:00:00.000Z",
}


@pytest.fixture
def hub(tiny, tmp_path, monkeypatch):
    """Offers `hub.folder` as NAME while it is `online`, and lists the files that it `sent`."""
    hub = SimpleNamespace(online=True, sent=[], breaks=False, asked=0, waited=0, refusal=None)
    hub.folder = shutil.copytree(tiny("bert"), tmp_path / "hub")

    def answer(request):
        hub.asked += 1
        if hub.online == "stalls":
            hub.waited += request.extensions["timeout"]["read"] or math.inf
            raise httpx2.ReadTimeout("timed out")
        if not hub.online:
            raise httpx2.ConnectError("Name or service not known")
        if f"/{NAME}" not in (path := request.url.path):
            return httpx2.Response(401, headers={"X-Error-Code": "RepoNotFound"})
        if hub.refusal and hub.refusal[0] in path:
            return httpx2.Response(hub.refusal[1], headers={"X-Error-Code": hub.refusal[2]})
        if path.endswith("/discussions"):
            return httpx2.Response(200, json={"count": 1, "start": 0, "discussions": [CONVERSION]})
        is_converted = "refs/pr/7" in path or CONVERTED in path
        folder, commit = (tiny("bert"), CONVERTED) if is_converted else (hub.folder, COMMIT)
        files = {x.relative_to(folder).as_posix(): x.read_bytes() for x in folder.rglob("*.*")}
        tags = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
        if "/tree/" in path:
            tree = [
                {"type": "file", "path": x, "size": len(files[x]), "oid": tags[x]} for x in files
            ]
            return httpx2.Response(200, json=tree)
        if "/resolve/" not in path:
            return httpx2.Response(200, json={"id": NAME, "sha": commit})
        name = path.partition(f"/{commit}/")[2]
        hub.sent += [name] * (request.method == "GET")
        headers = {"X-Repo-Commit": commit, "ETag": tags[name]}
        if hub.breaks and name == "model.safetensors" and request.method == "GET":
            return httpx2.Response(200, headers=headers, content=broken_off(files[name]))
        return httpx2.Response(200, headers=headers, content=files[name])

    def broken_off(content):
        yield content[:100]
        hub.online = False
        raise httpx2.ReadError("Connection reset by peer")

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "downloads"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(download, "ANNOUNCED_BYTES", 5000)
    transport = httpx2.MockTransport(answer)
    huggingface_hub.set_client_factory(lambda: httpx2.Client(transport=transport))
    yield hub
    huggingface_hub.set_client_factory(default_client_factory)


def test_a_download_is_announced_happens_once_and_then_serves_offline(hub, tmp_path, capsys):
    for name in ("pytorch_model.bin", "own.py"):
        (hub.folder / name).write_text("unwanted")
    ncekit.load(f"hf:{NAME}").save(tmp_path / "saved")
    assert f"Downloading hf:{NAME}, 0 MB." in capsys.readouterr().err
    assert COMMIT in (tmp_path / "saved/config.json").read_text()
    wanted = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    for hub.online in (True, False):
        assert ncekit.load(f"hf:{NAME}").transform(LINES).shape == (1, 8)
        assert (sorted(hub.sent), capsys.readouterr().err) == (wanted, "")


@pytest.mark.parametrize("revision", ["", "@main", f"@{COMMIT}"])
def test_a_model_on_disk_never_asks_the_hub(hub, revision, monkeypatch):
    expected = ncekit.load(f"hf:{NAME}").transform(LINES)
    hub.online, hub.asked = "stalls", 0
    monkeypatch.delattr(huggingface_hub, "errors")  # As in a new process.
    np.testing.assert_array_equal(ncekit.load(f"hf:{NAME}{revision}").transform(LINES), expected)
    assert not hub.asked


def cache_as_another_program(hub, tmp_path):
    """Puts the model in the cache, with no list of its files."""
    home = tmp_path / "downloads/models--someone--tiny"
    shutil.copytree(hub.folder, home / "snapshots" / COMMIT)
    (home / "refs").mkdir()
    (home / "refs/main").write_text(COMMIT)


def test_another_programs_copy_of_a_model_of_sound_never_asks_the_hub(hub, tiny, tmp_path):
    hub.folder, hub.online = tiny("whisper"), "stalls"
    cache_as_another_program(hub, tmp_path)
    assert ncekit.load(f"hf:{NAME}").rate_ == 16_000 and not hub.asked


def test_another_programs_copy_waits_a_second_at_most_for_its_pooling(hub, tmp_path):
    cache_as_another_program(hub, tmp_path)
    write_json(hub.folder / "1_Pooling/config.json", pooling_mode=["cls", "mean"])
    (hub.folder / "modules.json").write_text('[{"type": "Pooling"}]')
    hub.online = "stalls"
    with pytest.warns(InputWarning, match="in case it has a modules.json"):
        assert ncekit.load(f"hf:{NAME}").transform(LINES).shape == (1, 8)
    assert hub.waited <= 1
    hub.online = True
    assert ncekit.load(f"hf:{NAME}").transform(LINES).shape == (1, 16)
    # Now that the hub has listed it, the model doesn't run without it.
    next((tmp_path / "downloads").rglob("1_Pooling/config.json")).unlink()
    hub.online, hub.waited = "stalls", 0
    with pytest.raises(InputError, match=r"can't be downloaded \(timed out"):
        ncekit.load(f"hf:{NAME}")
    assert hub.waited <= 10


@pytest.mark.parametrize(
    ("revision", "refusal", "message"),
    [
        ("", ("/resolve/", 401, "GatedRepo"), f"is gated. Accept its terms at .*/{NAME}"),
        ("", ("/api/", 403, "GatedRepo"), "is gated"),
        ("@v9", ("/v9", 404, "RevisionNotFound"), "has no revision 'v9'"),
    ],
)
def test_a_refusal_by_the_hub_is_given_its_cause(hub, revision, refusal, message):
    hub.refusal = refusal
    with pytest.raises(InputError, match=message):
        ncekit.load(f"hf:{NAME}{revision}")


def test_safetensors_in_a_pull_request_are_pointed_to(hub):
    (hub.folder / "model.safetensors").rename(hub.folder / "pytorch_model.bin")
    with pytest.raises(InputError, match=f"give hf:{NAME}@refs/pr/7$") as refusal:
        ncekit.load(f"hf:{NAME}")
    for hub.online in (True, False):
        assert ncekit.load(str(refusal.value).split()[-1]).transform(LINES).shape == (1, 8)


def test_a_download_that_breaks_off_says_so_and_the_next_one_is_whole(hub, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: None)
    hub.breaks = True
    for _ in range(2):  # The second time, some of the files are there and the hub isn't.
        with pytest.raises(InputError, match="can't be downloaded"):
            ncekit.load(f"hf:{NAME}")
    hub.breaks, hub.online = False, True
    np.testing.assert_array_equal(
        *(ncekit.load(f"hf:{x}").transform(LINES) for x in (NAME, hub.folder))
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [({"model_type": "encodec"}, "can't prepare"), ({"vocab_size": 10**9}, "the limit is 2,000")],
)
def test_an_unsuitable_model_is_refused_before_its_weights_come(hub, change, message):
    write_json(hub.folder / "config.json", **change)
    with pytest.raises(InputError, match=message):
        ncekit.load(f"hf:{NAME}")
    assert hub.sent == ["config.json"]


@pytest.mark.parametrize(
    ("name", "online", "message"),
    [
        (NAME, False, "(Name or service not known). Connect to the network"),
        ("someone/else", True, "neither a folder nor a model"),
        ("./no/such/folder", False, "neither a folder nor a model"),
        ("", False, "names nothing"),
    ],
)
def test_a_model_that_cannot_be_had_gets_one_line(hub, run, tmp_path, name, online, message):
    hub.online = online
    (tmp_path / "a.txt").write_text(LINES[0])
    run("--version")  # This takes what the library printed while saving.
    result = run("embed", f"hf:{name}", tmp_path / "a.txt", "-o", tmp_path / "a.npz")
    assert (result.status, result.err.count("\n")) == (2, 1) and message in result.err


def test_the_real_whisper_gives_its_own_states_without_the_padding(tmp_path):
    files = ["config.json", "model.safetensors"]
    try:
        folder = download.fetch("openai/whisper-tiny", files, [files[1:]])
    except InputError as error:
        pytest.skip(str(error))
    # The library takes only sound that fills its table of positions, so this one's is cut short.
    model = transformers.WhisperModel.from_pretrained(folder, decoder_layers=0)
    positions = model.encoder.embed_positions
    positions.weight.data, model.config.max_source_positions = positions.weight[:90].clone(), 90
    model.save_pretrained(tmp_path)
    clip = speech(2)
    extract = transformers.WhisperFeatureExtractor()
    mel = extract(np.pad(clip, (3200, 9600)), sampling_rate=16_000, padding="longest")
    expected = states_of(tmp_path, input_features=torch.tensor(np.array(mel.input_features)))[-1]
    got = ncekit.load("hf:openai/whisper-tiny", device="cpu").transform([clip], per="frame")
    np.testing.assert_allclose(got, expected[0, 10:60], atol=5e-3, rtol=2e-3)
