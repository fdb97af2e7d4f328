"""A trained policy, which acts on one observation at a time. Importing it needs no extra."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from torch import nn

from ncekit.errors import InputError, need_extra
from ncekit.methods.agent.verdict import AgentMetrics
from ncekit.outputs import folder
from ncekit.training.hardware import choose_device, seeded
from ncekit.training.network import StoredNetwork
from ncekit.training.task import Tensors

if TYPE_CHECKING:
    from ncekit.methods.agent.policy import Policy, PolicySpec

# The actor and the critic know their one encoder by these prefixes too. It is stored once.
ENCODER_ALIASES = ("pi_", "vf_")


@dataclass(frozen=True)
class TrainedAgent(StoredNetwork):
    """A trained policy with its metrics, as a model folder holds it."""

    INSIDE, METRICS = "agent", AgentMetrics

    metrics: AgentMetrics
    spec: "PolicySpec"
    policy: "Policy"

    def act(self, observation: Any, state: Any, rng: np.random.Generator | None) -> tuple[Any, Any]:
        """Return an action and the next state. The action is drawn if `rng` is given."""
        shapes = [np.shape(x) for x in state] if isinstance(state, tuple) else None
        if state is not None and shapes != 2 * [self.policy.lstm_hidden_state_shape]:
            raise InputError("state must be None at an episode's start, and then what act gave.")
        vector, device = self.spec.vector(observation), self.policy.device
        with nullcontext() if rng is None else seeded(int(rng.integers(2**63)), device=device):
            action, state = self.policy.predict(vector, state, deterministic=rng is None)
        return self.spec.actions.convert(action), state

    def layout(self) -> "PolicySpec":
        return self.spec

    def weights(self) -> Tensors:
        return {
            k: x for k, x in self.policy.state_dict().items() if not k.startswith(ENCODER_ALIASES)
        }

    @classmethod
    def restore(cls, stored: folder.StoredModel, device: str, **modules: nn.Module) -> Self:
        need_extra("agent", "An agent", "sb3_contrib")
        from ncekit.methods.agent.policy import PolicySpec

        place, spec = choose_device(device), stored.section("network", PolicySpec)
        with seeded(0):
            policy = spec.build()
        shared = {k: x for k, x in stored.weights.items() if k.startswith("features_extractor.")}
        with stored.filling(own=False):
            aliases = {alias + k: x for alias in ENCODER_ALIASES for k, x in shared.items()}
            policy.load_state_dict(stored.weights | aliases)
        return cls(stored.findings(AgentMetrics), spec, policy.to(place))
