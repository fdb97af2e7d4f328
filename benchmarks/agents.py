"""Agents: the same runs with and without CPC, and the time that CartPole takes."""

import argparse
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import gymnasium
import numpy as np
import torch
from common import budget, header, metrics, row, size, timed
from scipy.stats import bootstrap

import ncekit

TASKS = [
    "DistractedCartPole-v0",
    "popgym-NoisyPositionOnlyCartPoleMedium-v0",
    "MiniGrid-DoorKey-5x5-v0",
]
SIDES = {"Without": {"cpc_weight": 0}, "Default": {}, "`--encoder-rate 3`": {"encoder_rate": 3}}
FIRST_SEED = 200
"""Lower ones were used to choose the design."""


class DistractedCartPole(gymnasium.ObservationWrapper):
    """The four numbers of CartPole's state, among 124 of fresh noise."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (128,))

    def observation(self, state: np.ndarray) -> np.ndarray:
        return np.append(state, self.np_random.normal(size=124)).astype("f4")


def run(task: str, seed: int, steps: int, side: str) -> tuple[float, float, float]:
    """The mean return over the course of training, the return after it, and its seconds."""
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", ncekit.InputWarning)
    agent = ncekit.Agent(**budget(steps=steps), seed=seed, **SIDES[side])
    agent.fit(DistractedCartPole if task == "DistractedCartPole-v0" else task)
    found = metrics(agent)
    during = np.nanmean(np.array(found["curve"]["returns"], float))
    return during, agent.return_, found["run"]["seconds"]


def gain(without: np.ndarray, beside: np.ndarray) -> str:
    """Each side's seeds are resampled apart: runs with one seed soon have nothing in common."""
    low, high = bootstrap(
        (beside, without), lambda a, b: a.mean() - b.mean(), method="percentile", rng=0
    ).confidence_interval
    return f"{beside.mean() - without.mean():+.3f} ({low:+.3f} to {high:+.3f})"


def compare(options: argparse.Namespace) -> None:
    header("Task", "Return", *SIDES, "Seconds")
    with ProcessPoolExecutor(torch.get_num_threads(), get_context("spawn")) as pool:
        for task in options.tasks:
            seeds = range(FIRST_SEED, FIRST_SEED + options.seeds)
            jobs = [(task, n, options.steps, x) for n in seeds for x in SIDES]
            results = list(size(pool.map, map)(run, *zip(*jobs, strict=True)))
            during, after, seconds = np.reshape(results, (-1, len(SIDES), 3)).T
            cost = ", ".join(f"{x:.0f}" for x in seconds.mean(1))
            for name, values in (("during training", during), ("after it", after)):
                gains = (gain(values[0], x) for x in values[1:])
                row(task, name, f"{values[0].mean():.3f}", *gains, cost)
            print(f"<!-- each seed: {np.round([during, after], 3).tolist()} -->")


def cartpole(_: argparse.Namespace) -> None:
    header("`CartPole-v1`", "Seconds, all told", "Mean return of 100 new episodes")
    game = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make("CartPole-v1"))
    agent, seconds = timed(ncekit.Agent(**budget()).fit, "CartPole-v1")
    for seed in range(size(100, 1)):
        observation, state, over = game.reset(seed=seed)[0], None, False
        while not over:
            action, state = agent.act(observation, state)
            observation, _, ended, cut, _ = game.step(action)
            over = ended or cut
    row("Default settings", f"{seconds:.0f}", f"{np.mean(game.return_queue):.1f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cartpole, compare)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=size(TASKS, TASKS[:1]), help="Gymnasium's IDs")
    parser.add_argument("--seeds", type=int, default=size(8, 2))
    parser.add_argument("--steps", type=int, default=400, help="each has 128 environment steps")
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    arguments = parser.parse_args()
    for part in arguments.only:
        parts[part](arguments)
