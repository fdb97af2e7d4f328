from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.signal import lfilter
from sounds import RATE, TINY, speech
from torch import nn

import ncekit
from ncekit.cpc.change import MIN_CHANGE_DB, change
from ncekit.cpc.verdict import CPCEvidence, give_verdict
from ncekit.outputs.verdict import Check, Run

pytestmark = pytest.mark.usefixtures("no_monitor")
TIME = np.arange(3 * RATE) / RATE


def white(rng):
    return 0.1 * rng.normal(size=len(TIME))


def coloured(rng):
    return lfilter([rng.uniform(0.1, 1)], [1, rng.uniform(-0.99, 0.9)], white(rng))


def walk(rng):
    return white(rng).cumsum() / 30


def hum(rng):
    base = rng.choice([49.9, 60, rng.uniform(40, 400)])
    tones = (np.sin(2 * np.pi * n * base * TIME + rng.uniform(0, 7)) / n for n in range(1, 8))
    return 0.1 * sum(tones) + rng.choice([0, 0.01]) * white(rng)


def tone(rng):
    return 0.3 * np.sin(2 * np.pi * rng.uniform(30, 3000) * TIME)


def buzz(rng):
    return 0.2 * (rng.uniform(48, 62) * TIME % 1) + 0.01 * coloured(rng)


STEADY = [white, coloured, walk, hum, tone, buzz]


def verdict_on(clips, **settings):
    return ncekit.CPC(**TINY | {"rate": RATE, "steps": 150} | settings).fit(clips).verdict_


def test_speech_is_learned(model):
    assert model.verdict_.outcome == "learned"
    assert "probe" in model.verdict_.advice


def test_real_speech_is_learned(data):
    files = sorted((data / "digits/train").rglob("*.*"))[::5]
    assert ncekit.CPC(steps=200, width=96, batch_size=16).fit(files).verdict_.outcome == "learned"


@pytest.mark.parametrize("make", [white, coloured, walk, hum])
def test_steady_sound_is_never_learned(make, hasty):
    rng = np.random.default_rng(0)
    verdict = verdict_on([make(rng) for _ in range(20)], steps=5)
    assert verdict.outcome != "learned"
    assert "steady" in verdict.summary


def test_noise_whose_level_wanders_at_random_is_not_learned():
    rng = np.random.default_rng(0)
    clips = [white(rng) * np.exp(rng.normal(0, 0.008, len(TIME)).cumsum()) for _ in range(60)]
    verdict = verdict_on(clips, steps=300)
    statuses = {check.name: check.status for check in verdict.checks}
    assert (statuses["change"], statuses["linear predictor"]) == ("pass", "doubt")


@pytest.mark.parametrize("make", STEADY)
@pytest.mark.parametrize("seconds", [0.2, 0.5, 3])
def test_steady_sound_shows_no_change(make, seconds):
    rng = np.random.default_rng(1)
    clips = [make(rng)[: int(seconds * RATE)] for _ in range(30)]
    assert change(clips, RATE, rng) < 0.8 * MIN_CHANGE_DB


def test_rare_calls_in_noise_and_short_clips_of_speech_show_change():
    rng = np.random.default_rng(0)
    call = 0.15 * np.sin(2 * np.pi * 2500 * TIME) * (abs(TIME - 1) < 0.1)
    assert change([white(rng) + call * (n % 2) for n in range(20)], RATE, rng) > MIN_CHANGE_DB
    assert change(np.split(speech(6), 30), RATE, rng) > MIN_CHANGE_DB


def test_silence_is_named_as_a_collapse(hasty):
    verdict = verdict_on([np.zeros(RATE)] * 40, steps=5)
    assert (verdict.outcome, "collapsed" in verdict.summary) == ("failed", True)


def test_a_context_that_sees_the_future_is_named_as_a_leak(hasty):
    context = nn.GRU(8, 8, batch_first=True, bidirectional=True)
    verdict = verdict_on([speech(20)], steps=5, encoder=nn.Linear(80, 8), context=context)
    assert (verdict.outcome, "causal" in verdict.advice) == ("failed", True)
    assert verdict.horizon.accuracy == []


class Positions(nn.Module):
    """Adds a learned code of each position to `share` of the input."""

    def __init__(self, share):
        super().__init__()
        self.share, self.linear, self.codes = share, nn.Linear(80, 16), nn.Embedding(512, 16)

    def forward(self, frames):
        return self.share * self.linear(frames) + self.codes.weight[: frames.shape[1]]


@pytest.mark.parametrize("share", [0, 1])
def test_a_model_that_wins_by_position_has_not_learned(share):
    torch.manual_seed(0)
    verdict = verdict_on([speech(40)], steps=40, encoder=Positions(share), learning_rate=0.01)
    assert (verdict.outcome, "position" in verdict.summary) == ("inconclusive", True)
    assert verdict.horizon.accuracy[0] > 0.5 > verdict.horizon.nats[0]


def test_too_little_data_is_inconclusive():
    verdict = verdict_on([speech(4)], steps=5)
    assert (verdict.outcome, "Too little" in verdict.summary) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("changes", "outcome", "words"),
    [
        ({}, "learned", "better than chance"),
        ({"hits": np.full((50, 1), 10.5)}, "failed", "log N"),
        (
            {"hits": np.full((50, 1), 10.5), "run": Run(steps=20)},
            "inconclusive",
            "Train for longer",
        ),
        ({"hits": np.array([[100]] * 3 + [[20]] * 47)}, "inconclusive", "isn't clearly better"),
        ({"position_hits": np.full((50, 1), 38)}, "inconclusive", "Take positions"),
        ({"training_accuracy": 0.9}, "learned", "memorising"),
        ({"nats": np.array([5.5])}, "learned", "near the cap"),
        ({"run": Run(ending="diverged", cause="At step 3")}, "failed", "At step 3"),
    ],
)
def test_each_trouble_is_put_in_words(changes, outcome, words):
    sums = (np.full((50, 1), count) for count in (100, 40, 20, 10, 10))
    change = Check("change", "pass", "It changes.")
    good = CPCEvidence(
        *sums, np.array([0.04]), np.array([2.0]), 256, 0.42, 30, change, 0.02, False, Run(900)
    )
    verdict = give_verdict(replace(good, **changes))
    assert (verdict.outcome, words in str(verdict)) == (outcome, True)
