import copy
import json

import numpy as np
import polars as pl
import pytest
import shortcuts
import soxr
import torch
from seen import heard
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sounds import RATE, TINY, speech, write
from torch import nn
from torch.testing import assert_close

import ncekit
from ncekit import CPC, InputError, InputWarning

pytestmark = pytest.mark.usefixtures("hasty")
CLIPS = [speech(1, seed) for seed in range(12)]


def tiny(**settings):
    return CPC(**TINY | {"rate": RATE, "steps": 6} | settings)


def own_modules():
    return {
        "encoder": nn.Sequential(nn.Linear(80, 12), nn.Dropout(0.1)),
        "context": nn.GRU(12, 20, batch_first=True),
        "predictor": nn.Sequential(nn.Linear(20, 16), nn.ReLU(), nn.Linear(16, 12)),
    }


def test_a_clip_embeds_the_same_alone_and_beside_others(model):
    clips = [speech(0.2), speech(3, 1), speech(0.004), speech(0.9, 2)]
    alone = np.concatenate([model.transform([clip]) for clip in clips])
    np.testing.assert_allclose(model.transform(clips), alone, atol=1e-5, strict=True)


@pytest.mark.parametrize("per", ["item", "window", "frame"])
def test_a_long_file_in_blocks_gives_the_frames_of_the_whole(model, per, shrink):
    clips = [speech(0.3), speech(5), speech(0.3, 1)]
    whole = model.transform(clips, per=per)
    shrink("blocks of sound")
    np.testing.assert_allclose(model.transform(clips, per=per), whole, atol=1e-4)


@pytest.mark.parametrize("subtype", ["PCM_24", "FLOAT"])
def test_rate_depth_and_channels_hardly_matter(model, tmp_path, subtype):
    sound = speech(2)
    stereo = soxr.resample(sound, RATE, 44100)[:, None] * [0.5, 1.5]
    files = [
        write(tmp_path / "a.wav", sound),
        write(tmp_path / "b.wav", stereo, 44100, subtype=subtype),
    ]
    plain, other = model.transform(files)
    assert np.linalg.norm(plain - other) < 0.01 * np.linalg.norm(plain)


def test_an_event_embeds_alike_early_and_after_ten_minutes(model):
    frames = model.transform([np.tile(speech(20), 30)], per="frame").reshape(30, 1000, -1)
    np.testing.assert_allclose(frames[-2], frames[1], atol=1e-3)


def test_a_frames_time_is_its_centre(model, tmp_path):
    click = np.zeros(RATE)
    click[round(0.51 * RATE)] = 1
    model.embed([click], tmp_path / "z.npz", per="frame", features="z")
    saved = np.load(tmp_path / "z.npz")
    moved = np.abs(saved["embedding"] - saved["embedding"][0]).max(1) > 1e-3
    assert (saved["time"][moved].tolist(), len(saved["time"])) == ([0.51], 50)


def test_integers_silence_and_data_frames_are_accepted(model, corpus):
    whole = (speech(1) * 30000).astype(np.int16)
    np.testing.assert_array_equal(model.transform([whole]), model.transform([whole.astype(float)]))
    assert np.isfinite(model.transform(np.zeros((2, RATE)))).all()
    paths = [str(path) for path in (corpus / "recordings").iterdir()][:3]
    np.testing.assert_array_equal(
        model.transform(pl.DataFrame({"path": paths})), model.transform(paths)
    )


def test_transform_never_drops_a_row(model, tmp_path):
    (tmp_path / "bad.wav").touch()
    with pytest.raises(InputError, match=r"bad\.wav"):
        model.transform([write(tmp_path / "good.wav", speech(1)), tmp_path / "bad.wav"])


def test_the_rate_follows_most_of_the_sound_and_times_are_in_seconds(tmp_path):
    for number, (rate, seconds) in enumerate([(8000, 1), (8000, 1), (48000, 9)]):
        write(tmp_path / f"{number}.flac", soxr.resample(speech(seconds, number), RATE, rate), rate)
    model = tiny(rate=None, window=1.0, horizon=0.2).fit(tmp_path)
    assert model.rate_ == 48000
    assert model.verdict_.horizon.seconds[-1] == pytest.approx(0.2)


def test_a_band_shuts_out_all_other_sound(tmp_path):
    model, times = tiny(band="1000,2500").fit(CLIPS, output=tmp_path), np.arange(RATE) / RATE
    noisy = [CLIPS[0] + 0.1 * np.sin(2 * np.pi * hertz * times) for hertz in (0, 200, 1500)]
    plain, outside, inside = ncekit.load(tmp_path).transform(noisy)
    assert np.abs(outside - plain).max() < 0.05 * np.abs(inside - plain).max()
    with pytest.raises(InputError, match="half the rate"):
        model.set_params(band="1000,9000").fit(CLIPS)


def test_clips_of_a_fifth_of_a_second_train():
    verdict = tiny().fit(np.split(speech(12), 60)).verdict_
    assert verdict.horizon.seconds[-1] == pytest.approx(0.1)


@pytest.mark.parametrize(
    "settings",
    [
        {"negatives_from": "window", "num_noise": 4},
        {"negatives_from": "recording"},
        {"negatives_from": "batch"},
        {"preset": "paper", "width": 8},
        {"precision": "bf16"},
        {"precision": "bf16", "preset": "paper", "width": 8},
    ],
)
@pytest.mark.filterwarnings("ignore:This hardware has no bfloat16")
def test_each_variant_trains_and_loads_back(settings, no_monitor, tmp_path):
    model = tiny(**settings | {"steps": 10}).fit(CLIPS, output=tmp_path)
    history = json.loads((tmp_path / "metrics.json").read_text())["run"]["history"]
    assert history[-1]["held_out"] < history[0]["held_out"]
    np.testing.assert_array_equal(ncekit.load(tmp_path).transform(CLIPS), model.transform(CLIPS))


@pytest.fixture(scope="module", params=["fast", "paper"])
def preset(request):
    """A barely trained model of each preset."""
    with pytest.MonkeyPatch.context() as patch:
        shortcuts.take(shortcuts.SKETCHY, patch.setattr)
        return tiny(preset=request.param, width=16, steps=1, rate=16_000).fit(CLIPS)


@pytest.mark.parametrize("training", [True, False])
def test_later_input_leaves_a_context_unchanged(preset, training):
    network = copy.deepcopy(preset.module_).train(training)
    frames = torch.randn(3, 80, len(network.mean))
    changed = torch.cat([frames[:, :70], 9 * torch.randn_like(frames[:, 70:])], 1)
    before, after = network(frames)[0], network(changed)[0]
    assert torch.equal(before[:, :70], after[:, :70])
    assert not torch.allclose(before[:, 70], after[:, 70])


@pytest.mark.parametrize("size", [160, 1111, 16_000])
def test_chunks_of_any_size_give_the_frames_of_the_whole(preset, size):
    sound, stream = speech(3), preset.stream()
    rows = [stream.push(sound[n : n + size]) for n in range(0, len(sound), size)]
    expected = preset.transform([sound], per="frame")
    np.testing.assert_allclose(np.concatenate([*rows, stream.flush()]), expected, atol=1e-4)


@pytest.mark.parametrize("rate", [1000, 8000, 22050, 48000, 250_000])
def test_a_tone_lands_in_its_mel_band(rate):
    def mel(hertz):
        return 2595 * np.log10(1 + hertz / 700)

    tone = np.sin(2 * np.pi * 0.3 * np.arange(rate // 5))
    levels = np.split(heard([tone], rate)[5], 2)[0]
    centres = np.linspace(mel(20), mel(0.46 * rate), len(levels) + 2)[1:-1]
    assert levels.argmax() == np.abs(centres - mel(0.3 * rate)).argmin()
    assert np.isfinite(heard([0 * tone], rate)).all()


def test_a_seed_repeats_a_run_and_global_state_is_left_alone():
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    first, again, other = (tiny(seed=seed).fit(CLIPS).transform(CLIPS) for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)
    assert torch.equal(state, torch.get_rng_state())
    assert threads == torch.get_num_threads()


@pytest.mark.parametrize("source", ["mixed", "batch"])
def test_ctrl_c_leaves_a_model_and_resume_gives_the_unbroken_weights(source, tmp_path, ctrl_c):
    model = tiny(steps=12, negatives_from=source)
    unbroken = clone(model).fit(CLIPS).module_.state_dict()
    ctrl_c(4)
    with pytest.warns(InputWarning, match="interrupted"):
        model.fit(CLIPS, output=tmp_path, resume=True)
    assert ncekit.load(tmp_path).transform(CLIPS).shape == (12, 64)
    with pytest.raises(InputError, match="unfinished run"):
        model.fit(CLIPS, output=tmp_path)
    for other in (CLIPS[1:], [clip / 2 for clip in CLIPS]):
        with pytest.raises(InputError, match="began with data"):
            model.fit(other, output=tmp_path, resume=True)
    model.fit(CLIPS, output=tmp_path, resume=True)
    assert_close(ncekit.load(tmp_path).module_.state_dict(), unbroken, rtol=0, atol=0)
    assert not (tmp_path / "checkpoint.safetensors").exists()


def test_divergence_leaves_a_usable_model_that_says_why(tmp_path):
    with pytest.warns(InputWarning, match="Lower --learning-rate"):
        tiny(learning_rate=1e30).fit(CLIPS, output=tmp_path)
    model = ncekit.load(tmp_path)
    assert model.verdict_.outcome == "failed"
    assert np.isfinite(model.transform(CLIPS)).all()


def test_own_modules_are_copied_trained_and_filled_on_load(tmp_path):
    mine = own_modules()
    before = copy.deepcopy(mine["context"].state_dict())
    model = tiny(**mine).fit(CLIPS, output=tmp_path)
    assert_close(mine["context"].state_dict(), before)
    assert not torch.equal(model.module_.context.weight_hh_l0, before["weight_hh_l0"])
    fresh = own_modules()
    np.testing.assert_array_equal(
        ncekit.load(tmp_path, **fresh).transform(CLIPS), model.transform(CLIPS)
    )
    assert_close(fresh["context"].state_dict(), model.module_.context.state_dict())
    with pytest.raises(InputError, match=r"encoder=\.\.\., context=\.\.\., predictor=\.\.\."):
        ncekit.load(tmp_path)
    with pytest.raises(InputError, match="don't fit"):
        ncekit.load(tmp_path, **fresh | {"encoder": nn.Linear(80, 12)})


@pytest.mark.parametrize("name", ["encoder", "context", "predictor"])
def test_a_module_of_the_wrong_shape_is_told_the_right_one(name):
    with pytest.raises(InputError, match=rf"The {name} must be .* from \(batch, time, \d+\)"):
        tiny(**{name: nn.Linear(3, 3)}).fit(CLIPS)


def test_it_works_in_a_scikit_learn_pipeline(no_monitor):
    with pytest.raises(NotFittedError):
        tiny().transform(CLIPS)
    pipeline = clone(make_pipeline(tiny(), LogisticRegression(C=100))).set_params(cpc__width=16)
    clips, loud = [clip * (0.01, 1)[n % 2] for n, clip in enumerate(CLIPS)], np.arange(12) % 2
    assert pipeline.fit(clips, loud).score(clips, loud) == 1
    assert pipeline[0].transform(clips).shape == (12, 32)


def test_embeddings_do_not_depend_on_the_number_of_threads(model):
    clips, threads, found = [speech(1 + n, n) for n in range(5)], torch.get_num_threads(), []
    for count in (1, 3):
        torch.set_num_threads(count)
        found.append(model.transform(clips))
        assert torch.get_num_threads() == count
    torch.set_num_threads(threads)
    np.testing.assert_allclose(*found, atol=1e-4)
