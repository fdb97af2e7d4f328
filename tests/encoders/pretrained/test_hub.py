"""`hf:` sources give what the library's own forward pass gives."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
import transformers
from pictures import stripes
from sounds import speech, write
from texts import labelled
from tiny_models import MEAN, STD, output_of, states_of, write_json

import ncekit
from ncekit import InputError, InputWarning
from ncekit.encoders.pretrained import modules

LINES = ["The sailor rows.", "whale", "The pupil reads near a pencil.", "a zebra"]
IMAGES = stripes(3)[0]
PIXELS = torch.tensor((IMAGES / 255 - MEAN) / STD).float().permute(0, 3, 1, 2)
CLIP = speech(2)[:9600]
DATA = {"bert": LINES, "whisper": [CLIP], "wav2vec2": [CLIP], "vit": IMAGES, "resnet": IMAGES}


def load(folder, **options):
    return ncekit.load(f"hf:{folder}", device="cpu", **options)


def assert_close(got, expected):
    """The cache rounds features to float16."""
    np.testing.assert_allclose(got, expected, atol=1e-3 * np.abs(np.asarray(expected)).max())


def token_states(folder, line, layer=-1):
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(line, return_tensors="pt")
    return states_of(folder, input_ids=tokens.input_ids)[layer][0]


def whisper_states(folder, samples):
    mel = transformers.WhisperFeatureExtractor()(samples, sampling_rate=16_000, padding="longest")
    return states_of(folder, input_features=torch.tensor(np.array(mel.input_features)))


@pytest.mark.parametrize("kind", ["bert", "gpt2", "t5"])
@pytest.mark.parametrize("layer", [0, 2, 3])
def test_a_line_is_the_mean_of_its_tokens_whatever_shares_its_batch(tiny, kind, layer):
    expected = [token_states(tiny(kind), line, layer).mean(0) for line in LINES[:2]]
    assert_close(load(tiny(kind), layer=layer).transform(LINES)[:2], torch.stack(expected))


@pytest.mark.parametrize(
    ("modes", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda x: x[0]),
        ({"pooling_mode_max_tokens": True}, lambda x: x.amax(0)),
        ({"pooling_mode": "lasttoken"}, lambda x: x[-1]),
        ({"pooling_mode_weightedmean_tokens": True}, lambda x: torch.arange(1.0, len(x) + 1) @ x),
        ({"pooling_mode": ["max", "cls"]}, lambda x: torch.cat([x.amax(0), x[0]])),
    ],
)
def test_a_sentence_encoder_has_its_own_pooling_and_length(tiny, tmp_path, modes, pool):
    folder = sentence_encoder(tiny, tmp_path, "Normalize", **modes)
    expected = pool(token_states(folder, LINES[0]))
    assert_close(load(folder).transform(LINES)[0], expected / expected.norm())


def sentence_encoder(tiny, tmp_path, *steps, **pooling):
    folder = shutil.copytree(tiny("bert"), tmp_path / "model")
    write_json(folder / "1_Pooling/config.json", **pooling)
    modules = [
        {"type": f"sentence_transformers.models.{x}", "path": f"{n}_{x}"}
        for n, x in enumerate(["Pooling", *steps], 1)
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    return folder


@pytest.mark.parametrize("include_prompt", [True, False])
def test_a_default_prompt_goes_before_every_window(tiny, tmp_path, include_prompt):
    folder = sentence_encoder(tiny, tmp_path, pooling_mode="mean", include_prompt=include_prompt)
    prompts = {"prompts": {"query": "near the ", "other": "a "}, "default_prompt_name": "query"}
    write_json(folder / "config_sentence_transformers.json", **prompts)
    halves = ["sailor " * 10, "whale " * 10]
    whole, *parts = load(folder).transform(["".join(halves), *halves])
    states = token_states(folder, f"near the {halves[0]}")
    assert_close(parts[0], states[0 if include_prompt else 3 :].mean(0))
    assert_close(whole, np.mean(parts, 0))


def test_a_sentence_encoders_dense_layer_is_applied_and_stored(tiny, tmp_path):
    folder = sentence_encoder(tiny, tmp_path, "Dense", pooling_mode="cls")
    write_json(folder / "2_Dense/config.json", activation_function="torch.nn.modules.Tanh")
    dense = torch.nn.ModuleDict({"linear": torch.nn.Linear(8, 3)}).requires_grad_(False)
    safetensors.torch.save_file(dense.state_dict(), folder / "2_Dense/model.safetensors")
    load(folder).save(tmp_path / "saved")
    expected = dense["linear"](token_states(folder, LINES[0])[0]).tanh()
    assert_close(ncekit.load(tmp_path / "saved").transform(LINES)[0], expected)


@pytest.mark.parametrize(
    ("step", "pooling", "message"),
    [("LSTM", "mean", "lacks some of its steps"), ("Normalize", "median", "can't be followed")],
)
def test_a_sentence_encoder_that_cannot_be_followed_is_refused(
    tiny, tmp_path, step, pooling, message
):
    with pytest.raises(InputError, match=message):
        load(sentence_encoder(tiny, tmp_path, step, pooling_mode=pooling))


@torch.no_grad()
def test_a_t5_that_was_saved_without_its_decoder_runs(tiny):
    tokens = transformers.AutoTokenizer.from_pretrained(folder := tiny("t5-encoder"))(LINES[:1])
    model = transformers.T5EncoderModel.from_pretrained(folder)
    expected = model(torch.tensor(tokens.input_ids))[0].mean(1)
    assert_close(load(folder).transform(LINES)[:1], expected)


def test_a_line_past_the_limit_is_the_mean_of_its_windows_and_a_blank_one_has_a_row(tiny):
    halves = ["sailor " * 11, "whale " * 11]
    whole, blank, *parts = load(tiny("bert")).transform(["".join(halves), "", *halves])
    assert_close(whole, np.mean(parts, 0))
    assert_close(blank, token_states(tiny("bert"), "").mean(0))


@pytest.mark.parametrize("kind", ["vit", "dinov2", "clip", "resnet"])
@pytest.mark.parametrize("layer", [0, 2, 3])
def test_an_image_is_its_class_token_or_the_mean_of_its_patches(tiny, kind, layer):
    states = states_of(tiny(kind), pixel_values=PIXELS)[layer]
    if kind == "resnet":
        expected = states.mean((2, 3))
    elif (kind, layer) == ("clip", 3):
        expected = output_of(tiny(kind), pixel_values=PIXELS).pooler_output
    else:
        expected = states[:, 0] if layer == 3 else states.mean(1)
    np.testing.assert_allclose(
        load(tiny(kind), layer=layer).transform(IMAGES), expected, atol=5e-3 * expected.abs().max()
    )


@pytest.mark.parametrize("kind", ["siglip", "beit"])
def test_the_last_layer_is_the_models_own_pooled_output(tiny, kind, tmp_path):
    expected = output_of(tiny(kind), pixel_values=PIXELS).pooler_output
    load(tiny(kind)).save(tmp_path / "saved")
    got = ncekit.load(tmp_path / "saved").transform(IMAGES)
    np.testing.assert_allclose(got, expected, atol=5e-3 * expected.abs().max())


@pytest.mark.parametrize("layer", [1, 3])
@torch.no_grad()
def test_a_masked_autoencoder_sees_every_patch(tiny, layer):
    model = transformers.ViTMAEModel.from_pretrained(tiny("vit-mae"), mask_ratio=0.0)
    output = model(PIXELS, output_hidden_states=True)
    expected = output.last_hidden_state[:, 0] if layer == 3 else output.hidden_states[1].mean(1)
    got = load(tiny("vit-mae"), layer=layer).transform(IMAGES)
    np.testing.assert_allclose(got, expected, atol=5e-3 * expected.abs().max())


def test_an_image_processor_is_read_from_either_file_and_is_needed(tiny, tmp_path):
    folder = shutil.copytree(tiny("vit"), tmp_path / "model")
    (folder / "preprocessor_config.json").unlink()
    with pytest.raises(InputError, match="how it scales colours"):
        load(folder)
    given = {"size": {"height": 32, "width": 32}, "image_mean": MEAN, "image_std": STD}
    processor = transformers.ViTImageProcessorPil(**given, rescale_factor=1 / 127.5)
    write_json(folder / "processor_config.json", image_processor=processor.to_dict())
    expected = states_of(folder, **processor(list(IMAGES), return_tensors="pt"))[-1][:, 0]
    np.testing.assert_allclose(load(folder).transform(IMAGES), expected, atol=2e-2)


def test_a_processor_of_sound_is_read_as_the_library_saves_it(tiny, tmp_path):
    folder = shutil.copytree(tiny("wav2vec2"), tmp_path / "model")
    write_json(folder / "vocab.json", a=0)
    transformers.Wav2Vec2Processor(
        transformers.Wav2Vec2FeatureExtractor(sampling_rate=8000, do_normalize=False),
        transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json"),
    ).save_pretrained(folder)
    assert not (folder / "preprocessor_config.json").exists()
    expected = states_of(folder, input_values=torch.tensor(np.pad(CLIP, (0, 26)))[None])[-1][0]
    model = load(folder)
    assert model.rate_ == 8000
    assert_close(model.transform([CLIP], per="frame"), expected)


@pytest.mark.parametrize("layer", [0, 2, 3])
def test_whisper_hears_a_clip_between_margins_of_silence(tiny, layer):
    clip = np.tile(CLIP, 2)  # With its margins, this fills the tiny table of positions.
    expected = whisper_states(tiny("whisper"), np.pad(clip, (3200, 9600)))[layer][0, 10:70]
    assert_close(load(tiny("whisper"), layer=layer).transform([clip], per="frame"), expected)


@pytest.mark.parametrize("kind", ["wav2vec2", "hubert", "data2vec"])
@pytest.mark.parametrize("layer", [0, 2, 3])
def test_a_model_of_waveforms_gives_a_frame_for_each_hop(tiny, kind, layer):
    given = transformers.Wav2Vec2FeatureExtractor()(CLIP, sampling_rate=16_000, return_tensors="pt")
    samples = torch.nn.functional.pad(given.input_values, (0, 66 - 40))  # A frame's span and hop.
    expected = states_of(tiny(kind), input_values=samples)[layer][0]
    assert len(expected) == len(CLIP) / 40
    assert_close(load(tiny(kind), layer=layer).transform([CLIP], per="frame"), expected)


def test_windows_cover_long_sound_and_hear_their_neighbours(tiny):
    sound = np.tile(CLIP, 7)[: 200 * 320]
    frames = load(tiny("whisper")).transform([sound], per="frame")
    assert len(frames) == 200
    heard = np.pad(sound, (0, 10 * 320))[110 * 320 :]
    assert_close(frames[120:180], whisper_states(tiny("whisper"), heard)[-1][0, 10:70])


@pytest.mark.parametrize("kind", ["whisper", "wav2vec2"])
def test_a_clip_is_the_same_alone_and_beside_others(tiny, kind, kept):
    model = load(tiny(kind))
    together = model.transform([10 * CLIP[::-1], CLIP, np.tile(CLIP, 2), CLIP[:400]])
    shutil.rmtree(kept)
    assert_close(model.transform([CLIP])[0], together[1])
    assert np.isfinite(together).all()


@pytest.mark.usefixtures("sketchy")
@pytest.mark.parametrize("job", ["label", "probe"])
def test_ultrasound_is_warned_of_where_another_source_has_read_it(tiny, tmp_path, job):
    noises = np.random.default_rng(0).normal(0, 0.1, (8, 12_800))
    paths = [str(write(tmp_path / f"{n}.wav", x, 64_000)) for n, x in enumerate(noises)]
    labels, source = pd.DataFrame({"path": paths, "label": [*"abababab"]}), f"hf:{tiny('whisper')}"
    with pytest.warns(InputWarning, match="hears only up to 8 kHz"):
        if job == "label":
            ncekit.label(paths, labels, minutes=0, pretrained=source, layer=1)
        else:
            ncekit.probe("classic", labels, compare=[source], layer=1)


def test_ultrasound_is_warned_of(tiny, tmp_path):
    with pytest.warns(InputWarning, match="hears only up to 8 kHz.* use classic"):
        load(tiny("whisper")).transform(write(tmp_path / "bat.wav", CLIP, 192_000))


@pytest.mark.parametrize("kind", ["wav2vec2", "vit", "resnet"])
def test_bfloat16_is_used_where_there_is_any_and_is_near_float32(tiny, kind, kept, monkeypatch):
    exact = load(tiny(kind)).transform(DATA[kind])
    shutil.rmtree(kept)
    monkeypatch.setattr(modules, "has_bfloat16", lambda _: True)
    rough = load(tiny(kind)).transform(DATA[kind])
    assert rough.dtype == np.float32
    assert 0 < np.linalg.norm(rough - exact) < 0.05 * np.linalg.norm(exact)


def test_a_layer_needs_no_weights_beyond_it_and_none_of_a_decoder(tiny, tmp_path):
    load(tiny("whisper"), layer=1).save(tmp_path / "one")
    names = " ".join(safetensors.torch.load_file(tmp_path / "one/model.safetensors"))
    assert "layers.0." in names and "layers.1." not in names and "decoder" not in names
    expected = load(tiny("whisper"), layer=1).transform([CLIP])
    assert_close(ncekit.load(tmp_path / "one").transform([CLIP]), expected)


def test_a_changed_model_does_not_get_the_old_features(tiny, tmp_path):
    folder = shutil.copytree(tiny("bert"), tmp_path / "model")
    before = load(folder).transform(LINES)
    change_weights(folder, lambda weights: {name: 2 * x for name, x in weights.items()})
    assert not np.allclose(load(folder).transform(LINES), before, atol=0.1)


def test_opening_leaves_the_seed_and_the_librarys_logging_alone(tiny, capfd):
    folder, verbosity = tiny("wav2vec2"), transformers.logging.get_verbosity()
    state, _ = torch.get_rng_state(), capfd.readouterr()
    load(folder, layer=1).transform([CLIP])
    assert torch.equal(torch.get_rng_state(), state)
    assert (transformers.logging.get_verbosity(), *capfd.readouterr()) == (verbosity, "", "")


def test_a_models_own_code_is_never_run(tiny, tmp_path):
    folder = shutil.copytree(tiny("bert"), tmp_path / "model")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    write_json(folder / "config.json", auto_map={"AutoModel": "own.Model", "AutoConfig": "own.C"})
    write_json(folder / "tokenizer_config.json", auto_map={"AutoTokenizer": ["own.T", "own.T"]})
    assert_close(load(folder).transform(LINES), load(tiny("bert")).transform(LINES))
    write_json(folder / "config.json", model_type="own")
    with pytest.raises(InputError, match="own code is never run"):
        load(folder)
    assert not (tmp_path / "ran").exists()


def change_weights(folder, change):
    file = folder / "model.safetensors"
    file.write_bytes(safetensors.torch.save(change(safetensors.torch.load(file.read_bytes()))))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda x: (x / "config.json").unlink(), "no config.json"),
        (lambda x: (x / "config.json").write_text("{"), "isn't whole JSON"),
        (lambda x: (x / "config.json").write_text("[1]"), "config.json"),
        (lambda x: (x / "model.safetensors").rename(x / "pytorch_model.bin"), "a pickle"),
        (lambda x: (x / "model.safetensors").write_bytes(b"cut"), "can't serve"),
        (lambda x: change_weights(x, lambda all: dict([*all.items()][:1])), "its weights lack"),
        (lambda x: write_json(x / "config.json", hidden_size=16), "don't fit its config.json"),
        (lambda x: write_json(x / "config.json", model_type="videomae"), "can't serve"),
        (lambda x: write_json(x / "config.json", model_type="encodec"), "input of encodec"),
        (lambda x: [file.unlink() for file in x.glob("tokenizer*")], "no tokenizer"),
        (lambda x: (x / "config.json").write_text('{"pretrained_cfg": {}}'), "a model of timm"),
    ],
)
def test_an_unsuitable_model_is_refused_in_one_line(tiny, tmp_path, run, damage, message):
    damage(folder := shutil.copytree(tiny("bert"), tmp_path / "model"))
    (tmp_path / "a.txt").write_text("\n".join(labelled(3)["text"]))
    run("--version")  # This takes what the library printed while saving.
    result = run("embed", f"hf:{folder}", tmp_path / "a.txt", "-o", tmp_path / "a.npz")
    assert (result.status, result.err.count("\n")) == (2, 1) and message in result.err
