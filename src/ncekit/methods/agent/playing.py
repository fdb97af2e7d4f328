"""Playing whole episodes, to measure a policy's return."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ncekit.data.recordings import Floats
from ncekit.methods.agent.environments.sources import Environment
from ncekit.methods.agent.policy import Policy
from ncekit.progress import progress

MAX_ROUNDS = 8


def play_episodes(
    policy: Policy,
    copies: Sequence[Environment],
    steps: float,
    seed: int,
    *,
    sample: bool,
    watch: Callable[[Floats], None] = lambda _: None,
) -> Floats:
    """Play rounds of one episode in each environment until about `steps` are spent.

    A round waits for its longest episode, or short ones would count too often.

    Args:
        sample: Draw each action, instead of taking the likeliest.
        watch: Called with each batch of observations.

    Returns:
        The return of each episode.
    """
    returns, spent, rng = list[Any](), 0, np.random.default_rng(seed)
    with progress("Playing") as update:
        while spent < steps and len(returns) < MAX_ROUNDS:
            observations = np.stack([x.reset(seed=int(rng.integers(2**31)))[0] for x in copies])
            totals, live, state = np.zeros(len(copies)), list(range(len(copies))), None
            while live:
                watch(observations[live])
                actions, state = policy.predict(observations, state, deterministic=not sample)
                spent += len(live)
                for n in live.copy():
                    observations[n], reward, terminated, truncated, _ = copies[n].step(actions[n])
                    totals[n] += float(reward)
                    if terminated or truncated:
                        live.remove(n)
                update(max(spent / steps, len(returns) / MAX_ROUNDS))
            returns.append(totals)
    return np.concatenate(returns)
