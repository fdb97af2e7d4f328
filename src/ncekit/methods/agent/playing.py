"""Whole episodes, played to measure a policy."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ncekit.data.environments.sources import Environment
from ncekit.data.recordings import Floats
from ncekit.methods.agent.policy import Policy
from ncekit.progress import progress

MAX_ROUNDS = 8


def play(
    policy: Policy,
    copies: Sequence[Environment],
    steps: float,
    seed: int,
    *,
    sample: bool,
    watch: Callable[[Floats], None] = lambda _: None,
) -> Floats:
    """Episodes' returns. Rounds of one for each copy go on until about `steps` are spent.

    A round waits for its longest episode, or short ones would count too often.
    """
    returns, spent, seeds = list[Any](), 0, np.random.default_rng(seed)
    with progress("Playing") as update:
        while spent < steps and len(returns) < MAX_ROUNDS:
            seen = np.stack([x.reset(seed=int(seeds.integers(2**31)))[0] for x in copies])
            totals, live, state = np.zeros(len(copies)), list(range(len(copies))), None
            while live:
                watch(seen[live])
                actions, state = policy.predict(seen, state, deterministic=not sample)
                spent += len(live)
                for number in live.copy():
                    seen[number], reward, ended, cut, _ = copies[number].step(actions[number])
                    totals[number] += float(reward)
                    if ended or cut:
                        live.remove(number)
                update(max(spent / steps, len(returns) / MAX_ROUNDS))
            returns.append(totals)
    return np.concatenate(returns)
