"""Settings of an agent."""

from dataclasses import dataclass
from typing import Annotated

from ncekit.settings import Between
from ncekit.training.settings import RunSettings

Weight = Annotated[float, Between(0, 1000)]
Horizon = Annotated[int, Between(1, 100)]
Width = Annotated[int, Between(8, 1024)]
WEIGHT, HORIZON = 0.05, 4


@dataclass(kw_only=True, eq=False, repr=False)
class AgentSettings(RunSettings):
    steps: Annotated[int | None, Between(1)] = None
    """Optimiser updates, with 128 new environment steps for each. Default: 2,400."""
    learning_rate: Annotated[float | None, Between(1e-12)] = None
    """The learning rate at the start. It falls to 0. Default: 0.002."""
    seed: Annotated[int, Between(0, 2**32 - 1)] = 0
    """Decides the first weights, the episodes and the actions that are tried."""
    strict: bool = False
    """Stop at a part of the observation that can't be used, instead of leaving it out."""
    cpc_weight: Weight = WEIGHT
    """The weight of the CPC loss, beside PPO's. 0 trains without it."""
    encoder_rate: Weight = 0.0
    """If above 0, CPC also trains the encoder by itself, at this many times the learning rate."""
    horizon: Horizon = HORIZON
    """How many environment steps ahead CPC predicts."""
    width: Width = 64
    """Numbers in an observation's features, and in the recurrent state."""
    device: str = "auto"
    """Such as cpu, cuda, cuda:1 or mps. auto is the best one present."""
