"""An agent's fit, from an environment to a policy and its verdict."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, redirect_stdout
from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.vec_env import DummyVecEnv

from ncekit.data.environments import observations, sources
from ncekit.data.environments.actions import Actions
from ncekit.data.recordings import Floats
from ncekit.evaluation import returns
from ncekit.methods.agent.network import TrainedAgent
from ncekit.methods.agent.playing import play
from ncekit.methods.agent.policy import Encoder, Layout
from ncekit.methods.agent.task import COPIES, AgentTask
from ncekit.settings.agent import AgentSettings
from ncekit.training.checkpoint import Checkpoint
from ncekit.training.hardware import choose_device, describe, seeded
from ncekit.training.loop import Budget, train

STEPS, SAMPLE_NUMBERS = 2400, 1 << 23
# Environment steps for each way of playing: before training, and as a share of it.
FIRST_PLAY, LAST_PLAY = 2048, 0.05


def fit(
    settings: AgentSettings, source: Any, checkpoint: Path | None, resume: bool
) -> TrainedAgent:
    device, make, seed = choose_device(settings.device), sources.maker(source), int(settings.seed)
    # What an environment prints would spoil the JSON on standard output.
    with redirect_stdout(sys.stderr), _contained(seed, device), ExitStack() as stack:
        first = stack.enter_context(closing(make()))
        parts = observations.describe(first.observation_space, settings.strict)
        layout = Layout(parts, Actions.of(first.action_space), int(settings.width))
        made = [first, *(stack.enter_context(closing(make())) for _ in range(COPIES - 1))]
        copies = [sources.plain(x, parts, layout.actions) for x in made]
        vector = DummyVecEnv([partial(lambda x: x, x) for x in copies])
        task = AgentTask(settings, layout, vector, device)

        seen = _Sample()
        untrained = play(task.policy, copies, FIRST_PLAY, seed, sample=True, watch=seen.add)
        encoder = task.policy.features_extractor
        assert isinstance(encoder, Encoder)
        encoder.fit(torch.from_numpy(np.concatenate(seen.batches)))

        name = first.spec.id if first.spec else type(first.unwrapped).__name__
        known = Checkpoint.at(checkpoint, settings, f"{name} {astuple(layout)[:2]}")
        run = train(task, Budget.of(settings, Budget(STEPS)), known, resume, note=task.note)
        played = task.ppo.num_timesteps
        trial = partial(play, task.policy, copies, max(FIRST_PLAY, LAST_PLAY * played), seed)
        trials = returns.Trials.of(untrained, trial(sample=True), trial(sample=False))

    goal = first.spec.reward_threshold if first.spec else None
    verdict = returns.verdict(run, trials, task.record(), goal)
    parameters = sum(p.numel() for p in task.policy.parameters())
    cpc = f"CPC at weight {settings.cpc_weight:g}, up to {settings.horizon} steps ahead"
    about = {
        "Model": f"recurrent PPO with {cpc if task.cpc else 'no CPC'}; {parameters:,} parameters",
        "Task": f"{name}; {played:,} environment steps",
        "Input": ", ".join(part.describe() for part in parts),
        "Actions": layout.actions.describe(),
    }
    hardware, curve = describe(device, "fp32"), returns.Curve.of(task.record())
    metrics = returns.AgentMetrics(about, run, hardware, verdict, [], trials, curve)
    return TrainedAgent(metrics, layout, task.policy)


class _Sample:
    """Observations from the whole of some play, thinned evenly to fit in memory."""

    def __init__(self) -> None:
        self.batches: list[Floats] = []
        self.count, self.size, self.stride = 0, 0, 1

    def add(self, batch: Floats) -> None:
        if self.count % self.stride == 0:
            self.batches.append(batch)
            self.size += batch.size
        self.count += 1
        if self.size > SAMPLE_NUMBERS:
            self.batches, self.size, self.stride = (
                self.batches[::2],
                self.size // 2,
                2 * self.stride,
            )


@contextmanager
def _contained(seed: int, device: torch.device) -> Iterator[None]:
    """Stable-Baselines3 draws from the global generators, so they are seeded and then put back."""
    before = np.random.get_state()  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    try:
        with seeded(seed, device=device), torch.enable_grad():
            yield
    finally:
        np.random.set_state(before)  # noqa: NPY002
