import math
import signal

import pytest
import torch
from torch import nn

from ncekit import InputError, InputWarning
from ncekit.training import hardware, loop
from ncekit.training.gradient import GradientTask
from ncekit.training.loop import Budget, Checkpoint, train


class Towards(nn.Module):
    """Moves one weight to the batch's mean, with dropout, and calls `hook` on each step."""

    def __init__(self, hook):
        super().__init__()
        self.weight, self.hook, self.calls = nn.Parameter(torch.zeros(())), hook, 0

    def forward(self, x):
        loss = (self.weight - nn.functional.dropout(x, 0.1, self.training)).square().mean()
        self.calls += self.training
        return loss * ((self.training and self.hook(self.calls)) or 1)


def task(hook=lambda step: None, held_out=5.0):
    return GradientTask(
        Towards(hook),
        lambda rng: [torch.tensor(rng.normal(5, 1, 8))],
        [[torch.tensor([held_out])]],
        learning_rate=0.02,
        seed=0,
        device=torch.device("cpu"),
        precision="fp32",
    )


@pytest.fixture
def clock(monkeypatch):
    """Time that passes only when a step says so."""
    now = [0.0]
    monkeypatch.setattr(loop.time, "monotonic", lambda: now[0])
    return lambda seconds: now.__setitem__(0, now[0] + seconds)


@pytest.fixture
def checkpoint(tmp_path):
    return Checkpoint(tmp_path / "checkpoint.safetensors", {"seed": 0})


def test_the_best_weights_are_kept_and_a_plateau_ends_the_run():
    run = train(overshooting := task(held_out=1.5), Budget(steps=1000, patience=3))
    assert (run.ending, run.best_step, run.steps) == ("plateau", 100, 250)
    assert overshooting.validate() == min(point.held_out for point in run.history)


def test_a_time_budget_is_kept_and_runs_the_schedule_to_its_end(clock):
    timed, rates = task(lambda step: clock(0.3)), []
    timed.optimiser.step = lambda rate, betas: rates.append(rate)
    run = train(timed, Budget(seconds=60))
    assert 59 < run.seconds <= 60.001
    assert rates[-1] < 0.02 / 20


@pytest.mark.parametrize("at", [1, 50, 77])
def test_a_run_resumed_after_ctrl_c_equals_an_unbroken_one(checkpoint, at):
    handler, whole = signal.getsignal(signal.SIGINT), train(unbroken := task(), Budget(steps=160))
    stopping = task(lambda step: signal.raise_signal(signal.SIGINT) if step == at else None)
    first = train(stopping, Budget(steps=160), checkpoint)
    assert (first.ending, first.steps, first.best_step) == ("interrupted", at, at)
    second = train(resumed := task(), Budget(steps=160), checkpoint, resume=True)
    assert resumed.objective.calls == 160 - at
    assert (resumed.objective.weight, second.history) == (unbroken.objective.weight, whole.history)
    assert signal.getsignal(signal.SIGINT) is handler


def test_a_crash_loses_only_the_time_since_the_last_checkpoint(checkpoint, clock):
    with pytest.raises(ZeroDivisionError):
        train(task(lambda step: clock(1 + 0 / (step - 34))), Budget(seconds=60), checkpoint)
    run = train(resumed := task(lambda step: clock(1)), Budget(seconds=60), checkpoint, resume=True)
    assert run.steps - resumed.objective.calls == 30
    assert 58 <= run.seconds <= 60


@pytest.mark.parametrize("poison", [math.nan, math.inf])
def test_a_loss_that_is_not_finite_stops_the_run_with_the_last_good_weights(poison):
    with pytest.warns(InputWarning, match="step 61 the loss became.*--learning-rate"):
        run = train(poisoned := task(lambda step: step == 61 and poison), Budget(steps=100))
    assert (run.ending, run.steps, run.best_step) == ("diverged", 60, 60)
    assert 0.5 < poisoned.objective.weight < 5


def test_a_checkpoint_of_another_run_or_a_damaged_one_is_refused(checkpoint):
    train(task(), Budget(steps=2), checkpoint)
    with pytest.raises(InputError, match="began with seed 0, and now has 1"):
        train(task(), Budget(steps=2), Checkpoint(checkpoint.path, {"seed": 1}), resume=True)
    checkpoint.path.write_bytes(checkpoint.path.read_bytes()[:-3])
    with pytest.raises(InputError, match="damaged"):
        train(task(), Budget(steps=2), checkpoint, resume=True)


@pytest.mark.parametrize(
    ("abilities", "expected"), [({"avx2": True}, "fp32"), ({"avx512_bf16": True}, "bf16")]
)
def test_bfloat16_is_chosen_only_where_it_is_native(abilities, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: abilities)
    assert hardware.choose_precision("auto", torch.device("cpu")) == expected
