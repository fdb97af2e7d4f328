"""The recipe of an agent: from an environment to a policy."""

import sys
from contextlib import closing, redirect_stdout
from dataclasses import astuple
from functools import partial

import numpy as np
import torch
from stable_baselines3.common.vec_env import DummyVecEnv

from ncekit.data.recordings import Floats
from ncekit.methods.agent import verdict
from ncekit.methods.agent.environments import observations, sources
from ncekit.methods.agent.environments.actions import ActionSpace
from ncekit.methods.agent.network import TrainedAgent
from ncekit.methods.agent.playing import play_episodes
from ncekit.methods.agent.policy import ObservationEncoder, PolicySpec
from ncekit.methods.agent.task import COPIES, AgentTask
from ncekit.methods.settings import AgentSettings
from ncekit.training.loop import Budget
from ncekit.training.recipe import Recipe, count_parameters

STEPS, SAMPLE_NUMBERS = 2400, 1 << 23
# Environment steps for each way of playing: before training, and as a share of it.
FIRST_PLAY, LAST_PLAY = 2048, 0.05


class AgentRecipe(Recipe[AgentSettings, TrainedAgent]):
    """Recurrent PPO with CPC as an auxiliary loss. The data is an environment, or its maker."""

    def read(self) -> None:
        make = sources.environment_factory(self.data)
        # What an environment prints would spoil the JSON on standard output.
        self.enter(redirect_stdout(sys.stderr))
        self.enter(torch.enable_grad())
        # Stable-Baselines3 draws from NumPy's global generator.
        self.resources.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        np.random.seed(self.seed)  # noqa: NPY002
        first = self.enter(closing(make()))
        parts = observations.observation_parts(first.observation_space, self.settings.strict)
        self.spec = PolicySpec(parts, ActionSpace.of(first.action_space), int(self.settings.width))
        made = [first, *(self.enter(closing(make())) for _ in range(COPIES - 1))]
        self.copies = [sources.wrap(x, parts, self.spec.actions) for x in made]
        self.name = first.spec.id if first.spec else type(first.unwrapped).__name__
        self.goal = first.spec.reward_threshold if first.spec else None

    def build_task(self) -> AgentTask:
        vector = DummyVecEnv([partial(lambda x: x, x) for x in self.copies])
        self.task = AgentTask(self.settings, self.spec, vector, self.device)
        self.play = partial(play_episodes, self.task.policy, self.copies, seed=self.seed)
        seen = _ObservationSample()
        self.untrained_returns = self.play(FIRST_PLAY, sample=True, watch=seen.add)
        encoder = self.task.policy.features_extractor
        assert isinstance(encoder, ObservationEncoder)
        encoder.fit(torch.from_numpy(np.concatenate(seen.batches)))
        return self.task

    def usual_budget(self) -> Budget:
        return Budget(STEPS)

    def data_identity(self) -> str:
        return f"{self.name} {astuple(self.spec)[:2]}"

    def assess(self) -> TrainedAgent:
        steps, record = max(FIRST_PLAY, LAST_PLAY * self.task.ppo.num_timesteps), self.task.record()
        drawn, likeliest = self.play(steps, sample=True), self.play(steps, sample=False)
        trials = verdict.Returns.of(self.untrained_returns, drawn, likeliest)
        common = self.common_metrics(verdict.give_verdict(self.run, trials, record, self.goal))
        metrics = verdict.AgentMetrics(*common, trials, verdict.TrainingCurve.of(record))
        return TrainedAgent(metrics, self.spec, self.task.policy)

    def describe(self) -> dict[str, str]:
        settings, size = self.settings, count_parameters(self.task.policy)
        cpc = f"CPC at weight {settings.cpc_weight:g}, up to {settings.horizon} steps ahead"
        cpc += f", and an encoder rate of {settings.encoder_rate:g}" * bool(settings.encoder_rate)
        return {
            "Model": f"recurrent PPO with {cpc if self.task.cpc else 'no CPC'}; {size}",
            "Task": f"{self.name}; {self.task.ppo.num_timesteps:,} environment steps",
            "Input": ", ".join(part.describe() for part in self.spec.observations),
            "Actions": self.spec.actions.describe(),
        }


class _ObservationSample:
    """Collects batches of observations, and subsamples them evenly to fit in memory."""

    def __init__(self) -> None:
        self.batches: list[Floats] = []
        self.count, self.size, self.stride = 0, 0, 1

    def add(self, batch: Floats) -> None:
        if self.count % self.stride == 0:
            self.batches.append(batch)
            self.size += batch.size
        self.count += 1
        if self.size > SAMPLE_NUMBERS:
            del self.batches[1::2]
            self.size, self.stride = self.size // 2, 2 * self.stride
