"""An agent, as users hold it. This file imports without the extra that it needs to run."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

from ncekit.errors import need_extra
from ncekit.methods.agent.network import TrainedAgent
from ncekit.methods.model import Model
from ncekit.methods.recipe import Recipe
from ncekit.settings.agent import AgentSettings


@dataclass(kw_only=True, eq=False, repr=False)
class Agent(AgentSettings, Model[TrainedAgent]):
    """sb3-contrib's recurrent PPO, with CPC as an auxiliary loss (van den Oord et al., 2018).

    The arguments are the flags of `ncekit fit agent`. `fit` takes the ID of a Gymnasium
    environment, an environment to copy, or a function that makes one.
    """

    def act(
        self, observation: Any, state: Any = None, *, rng: np.random.Generator | None = None
    ) -> tuple[Any, Any]:
        """An action for `env.step`, and the state for the next call. An episode starts with None.

        It is the likeliest action. With `rng` it is drawn instead, as in training.
        """
        return self._checked().act(observation, state, rng)

    @property
    def return_(self) -> float:
        """The mean return of new episodes, played after training with drawn actions."""
        return self._checked().metrics.trials.drawn.value

    @property
    def module_(self) -> nn.Module:
        """The policy, which takes observations as flat vectors."""
        return self._checked().policy

    def _recipe(self, X: Any) -> Recipe[Any, TrainedAgent]:
        need_extra("agent", "An agent", "sb3_contrib")
        from ncekit.methods.agent.recipe import AgentRecipe

        return AgentRecipe(self, X)
