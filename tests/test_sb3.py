import math

import gymnasium
import pytest
import torch
from games import Lottery, Recall
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from ncekit import InputError
from ncekit.nn import CPCLoss
from ncekit.sb3 import CPCCallback


class Encoder(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 8)
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.1))

    def forward(self, x):
        return self.layers(x)


def ppo(environment="CartPole-v1", policy="MlpLstmPolicy", **options):
    network = {"lstm_hidden_size": 8, "net_arch": []}
    if environment == "CartPole-v1":
        network["features_extractor_class"] = Encoder
    options = {"n_steps": 32, "batch_size": 32, "n_epochs": 1, "seed": 0} | options
    model = RecurrentPPO(policy, make_vec_env(environment, 2), policy_kwargs=network, **options)
    model.set_logger(Logger(None, []))
    return model


def gradients(callback):
    """Of one update."""
    model = ppo(batch_size=64, max_grad_norm=math.inf).learn(64, callback)
    return {name: p.grad for name, p in model.policy.named_parameters()}


def test_the_gradient_reaches_the_encoder_and_the_recurrent_state_and_nothing_else():
    alone, once, twice = map(gradients, (None, CPCCallback(1), CPCCallback(2)))
    moved = {name for name in alone if not torch.equal(alone[name], once[name])}
    assert moved == {x for x in alone if x.startswith(("features_extractor", "lstm_actor"))}
    for name in moved:
        torch.testing.assert_close(twice[name] - once[name], once[name] - alone[name])


def test_a_weight_of_zero_changes_nothing_and_still_logs():
    alone, beside = (ppo().learn(192, callback) for callback in (None, CPCCallback(0)))
    weights = (model.policy.state_dict() for model in (alone, beside))
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    logged = beside.logger.name_to_value
    assert logged["train/cpc_chance"] == 1 / 64
    assert 0 <= logged["train/cpc_accuracy"] <= 1
    assert logged["train/cpc_loss"] == pytest.approx(math.log(64), abs=0.5)


def test_the_loss_gets_each_episodes_own_frames_in_order(monkeypatch):
    calls, forward = [], CPCLoss.forward
    monkeypatch.setattr(CPCLoss, "forward", lambda *x, **y: calls.append(y) or forward(*x, **y))
    model = ppo(batch_size=64).learn(64, CPCCallback())
    [call], buffer = calls, model.rollout_buffer
    starts = torch.tensor(buffer.episode_starts).flatten().bool()
    starts[::32] = True
    assert call["mask"].all() and starts.sum() > 2
    taken, got = torch.tensor(buffer.actions).flatten(), call["actions"].argmax(-1).flatten()
    [turn] = [n for n in range(64) if (got == taken.roll(n)).all()]
    assert (call["episode_starts"].flatten()[1:] == starts.roll(turn)[1:]).all()


@pytest.mark.parametrize("actions", [spaces.Box(-1, 1, (2,)), spaces.MultiDiscrete([2, 3])])
def test_any_actions_with_a_dict_and_a_last_batch_of_one(actions):
    def make():
        return Lottery(spaces.Dict(a=spaces.Box(0, 1, (2,)), b=spaces.Discrete(3)), actions)

    model = ppo(make, "MultiInputLstmPolicy", batch_size=63, normalize_advantage=False)
    assert model.learn(64, CPCCallback(horizon=30)).logger.name_to_value["train/cpc_loss"] > 1


def test_the_model_stays_plain_even_after_a_run_that_broke_off(tmp_path, monkeypatch):
    model, callback = ppo(), CPCCallback()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(model.policy.optimizer, "step", lambda: 1 / 0)
        model.learn(64, callback)
    model.logger.name_to_value.clear()
    assert "train/cpc_loss" not in model.learn(64, reset_num_timesteps=False).logger.name_to_value
    model.learn(64, callback).save(tmp_path / "a")
    assert not model.policy.lstm_actor._forward_hooks
    loaded = RecurrentPPO.load(tmp_path / "a")
    torch.testing.assert_close(loaded.policy.state_dict(), model.policy.state_dict())


def test_another_algorithm_and_bad_settings_are_refused():
    other = PPO("MlpPolicy", gymnasium.wrappers.FlattenObservation(Recall()))
    with pytest.raises(InputError, match="RecurrentPPO, not PPO"):
        CPCCallback().init_callback(other)
    with pytest.raises(InputError, match="weight"):
        CPCCallback(-1)


def test_the_encoders_own_optimiser_moves_it_alone_and_needs_weights():
    def weights(**options):
        return ppo(batch_size=64).learn(64, CPCCallback(0, **options)).policy.state_dict()

    alone, beside = weights(), weights(encoder_rate=3)
    moved = {name for name in alone if not torch.equal(alone[name], beside[name])}
    assert moved == {name for name in alone if "features_extractor" in name}
    with pytest.raises(InputError, match="features extractor with weights"):
        ppo("Acrobot-v1").learn(64, CPCCallback(encoder_rate=3))
