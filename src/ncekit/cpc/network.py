"""CPC's network for sequences, and the objective that trains it.

In the words of the paper's sections 2.2 and 2.3, for frames x_t:

    z_t = g_enc(x_t)                      the encoder gives a latent
    c_t = g_ar(z_≤t)                      the context sums up the latents so far
    f_k = exp(z_{t+k}ᵀ W_k c_t)           a predictor W_k scores the latent k frames ahead
    L = −E log(f_k / Σ_j f_k(x_j, c_t))   InfoNCE picks it out of N candidates

`SequenceNetwork` holds g_enc and g_ar. `ncekit.nn.CPCLoss` holds the W_k, and computes L. The
context then has at least log N − L nats about the future, which `prediction.information` measures.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ncekit.losses.engine.products import linear
from ncekit.nn.cpc_loss import CPCLoss
from ncekit.nn.recurrent import Recurrent


class SequenceNetwork(nn.Module):
    """Maps frames (batch, time, channels) to contexts and latents, both (batch, time, width).

    `mean` and `scale` standardise the frames. They are set once, from the training data.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, channels: int, encoder: nn.Module, context: nn.Module) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("scale", torch.ones(channels))
        self.encoder, self.context = encoder, context

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        latents = self.encode(frames)
        return self.summarise(latents)[0], latents

    def encode(self, frames: Tensor) -> Tensor:
        latents: Tensor = self.encoder(self.standardise(frames))
        return latents

    def standardise(self, frames: Tensor) -> Tensor:
        return (frames - self.mean) / self.scale

    def summarise(
        self, latents: Tensor, state: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Return the contexts and the state to continue from, which is None for a user's module."""
        if isinstance(self.context, Recurrent):
            contexts, state = self.context(latents, state)
            return contexts, state
        contexts = self.context(latents)
        return contexts[0] if isinstance(contexts, tuple) else contexts, None


class SequenceObjective(nn.Module):
    """Turns a batch of windows into CPC's loss.

    `state` is where each row of the next training batch starts from, if the context is ours.
    """

    state: Tensor | None

    def __init__(
        self, network: SequenceNetwork, loss: CPCLoss, batch_size: int, dropout: float
    ) -> None:
        super().__init__()
        self.network, self.loss, self.dropout = network, loss, nn.Dropout(dropout)
        state = None
        if isinstance(network.context, Recurrent):
            state = torch.zeros(batch_size, network.context.state_width)
        self.register_buffer("state", state)

    def forward(self, frames: Tensor, mask: Tensor, recordings: Tensor) -> Tensor:
        """`mask` (batch, time) is False at padding, and `recordings` numbers each row's."""
        used = self.loss._if_used(recordings)
        loss: Tensor = self.loss(*self.run(frames), mask=mask, recordings=used)
        return loss

    def run(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Return the contexts and latents. Training carries some state over, and adds dropout."""
        latents = self.network.encode(frames)
        contexts, state = self.network.summarise(latents, self.state if self.training else None)
        if self.training and state is not None and isinstance(self.network.context, Recurrent):
            self.state = self.network.context.next_initial_state(state)
        # One mask serves the whole batch: drawing one for each row takes 7% of a step.
        return contexts * self.dropout(torch.ones_like(contexts[0])), latents

    def predict(self, contexts: Tensor, ahead: int) -> Tensor:
        """Return the latents (frames, width) that contexts expect so many frames ahead."""
        return self.loss._predict_ahead(contexts, ahead) + self.loss._predict_steady(contexts)

    def forecast(self, frames: Tensor, anchors: Tensor, steps: Tensor) -> tuple[Tensor, ...]:
        """Return the changing and steady predictions from `anchors`, the latents and contexts."""
        contexts, latents = self.network(frames)
        changing = self.loss._predict(contexts[:, anchors])[:, :, steps - 1]
        return changing, self.loss._predict_steady(contexts[:, anchors]), latents, contexts


class FrameEncoder(nn.Sequential):
    """The usual g_enc, which encodes each frame alone. It is sized to suit the context."""

    def __init__(self, channels: int, context_width: int) -> None:
        unit = max(2, context_width // 9)
        hidden, width = 8 * unit, 3 * unit
        super().__init__(
            nn.Linear(channels, hidden),
            nn.LayerNorm(hidden),
            nn.ReLU(inplace=True),
            nn.Linear(hidden, hidden),
            nn.LayerNorm(hidden),
            nn.ReLU(inplace=True),
            nn.Linear(hidden, width),
            nn.LayerNorm(width, elementwise_affine=False),
        )

    def forward(self, x: Tensor) -> Tensor:
        for layer in self:
            x = linear(x, layer.weight, layer.bias) if type(layer) is nn.Linear else layer(x)
        return x


@dataclass(frozen=True)
class Reach:
    """A network's receptive field: the frames that a latent sees behind, and a context ahead."""

    behind: int
    ahead: int


@torch.no_grad()
def measure_reach(network: SequenceNetwork, time: int) -> Reach:
    """Measure the receptive field by perturbing the input. Pass a copy: it runs in training mode.

    Batch statistics carry the future only in that mode, so it is the one that counts.
    """
    generator = torch.Generator().manual_seed(0)
    frames, other = torch.randn(2, 2, time, len(network.mean), generator=generator)

    def run(changed: slice) -> tuple[Tensor, Tensor]:
        x = frames.clone()
        x[:, changed] = 3 * other[:, changed] + 1
        with torch.random.fork_rng(devices=[]):  # The same dropout each time.
            return network.train().forward(x * network.scale + network.mean)

    def moved(before: Tensor, after: Tensor) -> list[int]:
        change = (before - after).abs().amax((0, 2))
        return list((change > 1e-5 * before.abs().max()).nonzero()[:, 0].tolist())

    contexts, latents = run(slice(0))
    behind = max(moved(latents, run(slice(1))[1]), default=0)
    first = min(moved(contexts, run(slice(time - 1, None))[0]), default=time - 1)
    return Reach(behind, time - 1 - first)
