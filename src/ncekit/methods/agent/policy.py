"""The policy's network, and all that it takes to build it again."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from gymnasium import Space
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from ncekit.data.environments import sources
from ncekit.data.environments.actions import Actions
from ncekit.data.environments.observations import Part, check_size, flatten
from ncekit.data.recordings import Floats
from ncekit.errors import InputError
from ncekit.nn import observations
from ncekit.settings.agent import Width
from ncekit.settings.rules import check


@dataclass(frozen=True)
class Layout:
    observations: list[Part]
    actions: Actions
    width: int

    def __post_init__(self) -> None:
        check("width", self.width, Width)
        check_size(self.observations)
        if not self.observations:
            raise InputError("It has no observations.")

    def vector(self, observation: Any) -> Floats:
        return flatten(self.observations, observation)

    def options(self) -> dict[str, Any]:
        return {
            "features_extractor_class": Encoder,
            "features_extractor_kwargs": {"layout": self},
            "lstm_hidden_size": self.width,
            "net_arch": [self.width],
            "optimizer_kwargs": {"eps": 1e-5, "fused": True},
        }

    def build(self) -> "Policy":
        spaces = sources.space(self.observations), self.actions.plain()
        return Policy(*spaces, lambda _: 0.0, **self.options())


class Encoder(BaseFeaturesExtractor):
    def __init__(self, space: Space[Any], layout: Layout) -> None:
        super().__init__(space, layout.width)
        self.sizes = [math.prod(part.seen) for part in layout.observations]
        self.parts = nn.ModuleList(_encoder(part, layout.width) for part in layout.observations)

    def fit(self, sample: Tensor) -> None:
        for part, own in zip(self.parts, sample.split(self.sizes, 1), strict=True):
            for module in part.modules():
                if isinstance(module, observations.Scaling):
                    module.fit(own)

    def forward(self, vectors: Tensor) -> Tensor:
        pairs = zip(self.parts, vectors.split(self.sizes, 1), strict=True)
        return torch.stack([part(own) for part, own in pairs]).sum(0).relu()


class Policy(RecurrentActorCriticPolicy):
    @staticmethod
    def _process_sequence(
        features: Tensor, lstm_states: tuple[Tensor, Tensor], episode_starts: Tensor, lstm: nn.LSTM
    ) -> tuple[Tensor, Tensor]:
        """The same result in one call of the LSTM, where sb3-contrib makes one for each frame.

        Its sequences start an episode at their first frame or not at all.
        """
        starts = episode_starts.reshape(lstm_states[0].shape[1], -1)
        kept, later = 1 - starts[:, :1], starts.clone()
        later[:, 0] = 0
        states = lstm_states[0] * kept, lstm_states[1] * kept
        return RecurrentActorCriticPolicy._process_sequence(features, states, later, lstm)


def _encoder(part: Part, width: int) -> nn.Module:
    if part.kind == "image":
        return observations.Image(part.seen, width)
    if part.kind == "choices":
        return observations.Choices(part.counts, width)
    return observations.numbers(part.seen[0], width)
