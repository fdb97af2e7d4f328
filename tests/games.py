"""Tiny environments whose best play is known."""

import gymnasium
import numpy as np


class Recall(gymnasium.Env):
    """Shows one of two cues, then blanks. Naming the cue at the last of 3 steps earns 1."""

    observation_space = gymnasium.spaces.Discrete(3, start=-1)
    action_space = gymnasium.spaces.Discrete(2, start=5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        self.time += 1
        return -1, float(self.time == 3 and action == 5 + self.cue), self.time == 3, False, {}


class Lottery(gymnasium.Env):
    """Random observations and rewards in any spaces. It refuses an action outside its own."""

    def __init__(self, observations, actions, length=8):
        self.observation_space, self.action_space, self.length = observations, actions, length
        observations.seed(0)
        self.shown = [observations.sample() for _ in range(4)]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.shown[0], {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.time, luck = self.time + 1, self.np_random.random()
        return self.shown[int(4 * luck)], luck, False, self.time == self.length, {}


def play(agent, environment, seed, **options):
    """One episode's return."""
    observation, state, total, over = environment.reset(seed=seed)[0], None, 0, False
    while not over:
        action, state = agent.act(observation, state, **options)
        observation, reward, ended, cut, _ = environment.step(action)
        total, over = total + reward, ended or cut
    return np.float64(total)
