"""The policy's network, and the description from which it is built."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from gymnasium import Space
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from ncekit.data.recordings import Floats
from ncekit.errors import InputError
from ncekit.methods.agent import observations
from ncekit.methods.agent.environments import sources
from ncekit.methods.agent.environments.actions import ActionSpace
from ncekit.methods.agent.environments.observations import Part, check_size, flatten
from ncekit.methods.settings import Width
from ncekit.settings import check


@dataclass(frozen=True)
class PolicySpec:
    """The observations, actions and width of a policy, as a model folder stores them."""

    observations: list[Part]
    actions: ActionSpace
    width: int

    def __post_init__(self) -> None:
        check("width", self.width, Width)
        check_size(self.observations)
        if not self.observations:
            raise InputError("It has no observations.")

    def vector(self, observation: Any) -> Floats:
        """Return an observation as one flat vector."""
        return flatten(self.observations, observation)

    def policy_kwargs(self) -> dict[str, Any]:
        """Return the arguments with which sb3-contrib builds this policy."""
        return {
            "features_extractor_class": ObservationEncoder,
            "features_extractor_kwargs": {"spec": self},
            "lstm_hidden_size": self.width,
            "net_arch": [self.width],
            "optimizer_kwargs": {"eps": 1e-5, "fused": True},
        }

    def build(self) -> "Policy":
        """Return a policy with new weights."""
        spaces = sources.flat_space(self.observations), self.actions.plain()
        return Policy(*spaces, lambda _: 0.0, **self.policy_kwargs())


class ObservationEncoder(BaseFeaturesExtractor):
    """Encodes each part of a flat observation with its own module, and sums the results."""

    def __init__(self, space: Space[Any], spec: PolicySpec) -> None:
        super().__init__(space, spec.width)
        self.sizes = [math.prod(part.seen) for part in spec.observations]
        self.parts = nn.ModuleList(_part_encoder(part, spec.width) for part in spec.observations)

    def fit(self, sample: Tensor) -> None:
        """Set the scaling of the inputs from a sample of flat observations."""
        for part, columns in zip(self.parts, sample.split(self.sizes, 1), strict=True):
            for module in part.modules():
                if isinstance(module, observations.Scaling):
                    module.fit(columns)

    def forward(self, vectors: Tensor) -> Tensor:
        pairs = zip(self.parts, vectors.split(self.sizes, 1), strict=True)
        return torch.stack([part(columns) for part, columns in pairs]).sum(0).relu()


class Policy(RecurrentActorCriticPolicy):
    """sb3-contrib's recurrent actor and critic, with a faster pass over sequences."""

    @staticmethod
    def _process_sequence(
        features: Tensor, lstm_states: tuple[Tensor, Tensor], episode_starts: Tensor, lstm: nn.LSTM
    ) -> tuple[Tensor, Tensor]:
        """Run the LSTM once over whole sequences, where sb3-contrib calls it for each frame.

        The result is the same, since a sequence starts an episode at its first frame or not at all.
        """
        starts = episode_starts.reshape(lstm_states[0].shape[1], -1)
        kept, later = 1 - starts[:, :1], starts.clone()
        later[:, 0] = 0
        states = lstm_states[0] * kept, lstm_states[1] * kept
        return RecurrentActorCriticPolicy._process_sequence(features, states, later, lstm)


def _part_encoder(part: Part, width: int) -> nn.Module:
    if part.kind == "image":
        return observations.PixelEncoder(part.seen, width)
    if part.kind == "choices":
        return observations.DiscreteEncoder(part.counts, width)
    return observations.continuous_encoder(part.seen[0], width)
