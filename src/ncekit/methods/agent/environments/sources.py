"""Copies of the environment that a user names."""

import copy
import math
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Env, spaces, wrappers

from ncekit.errors import InputError
from ncekit.methods.agent.environments.actions import ActionSpace
from ncekit.methods.agent.environments.observations import Part, flatten

Environment = Env[Any, Any]
# Gymnasium knows a package's environments only once it has been imported.
PACKAGES = {"MiniGrid-": "minigrid", "BabyAI-": "minigrid", "popgym-": "popgym", "ALE/": "ale_py"}
EPISODE_STEPS = 5000


def environment_factory(source: Any) -> Callable[[], Environment]:
    """Return a function that makes environments, from an ID, one to copy, or such a function."""
    if isinstance(source, str):
        return partial(_make_by_id, source)
    if isinstance(source, Env):
        return partial(_copy, source)
    if callable(source):
        return lambda: _check_environment(source())
    return partial(_check_environment, source)


def wrap(environment: Environment, parts: Sequence[Part], actions: ActionSpace) -> Environment:
    """Wrap an environment to have vector observations, plain actions, and episodes that end."""
    if environment.spec is None or environment.spec.max_episode_steps is None:
        environment = wrappers.TimeLimit(environment, EPISODE_STEPS)
    space = flat_space(parts)
    environment = wrappers.TransformObservation(environment, partial(flatten, parts), space)
    environment = wrappers.TransformAction(environment, actions.convert, actions.plain())
    return wrappers.TransformReward(environment, _check_reward)


def flat_space(parts: Sequence[Part]) -> spaces.Box:
    """Return the space of the flattened observations."""
    return spaces.Box(-np.inf, np.inf, (sum(math.prod(part.seen) for part in parts),))


def _make_by_id(name: str) -> Environment:
    for start, package in PACKAGES.items():
        if name.lower().startswith(start.lower()):
            if not find_spec(package):
                raise InputError(f"{name}: needs its package. Run: pip install {package}")
            import_module(package)
    try:
        return gymnasium.make(name, disable_env_checker=True)
    except gymnasium.error.UnregisteredEnv as error:
        raise InputError(
            f"{name}: is unknown to Gymnasium. {str(error).strip()} If a package registers it, "
            f"write PACKAGE:{name.rpartition(':')[2]}."
        ) from error
    except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
        raise InputError(f"{name}: Gymnasium can't make it. {error}") from error


def _copy(environment: Environment) -> Environment:
    try:
        return copy.deepcopy(environment)
    except Exception as error:  # Whatever it holds has its own way to refuse.
        raise InputError(
            f"The environment can't be copied ({error}). Pass a function that makes one."
        ) from error


def _check_environment(made: Any) -> Environment:
    if not isinstance(made, Env):
        raise InputError(
            "Expected the ID of a Gymnasium environment, one such environment, or a function "
            f"that makes one, but got a {type(made).__name__}."
        )
    return made


def _check_reward(reward: Any) -> float:
    if not math.isfinite(value := float(np.ravel(reward)[0])):
        raise InputError(f"A reward was {value}. Check the environment.")
    return value
