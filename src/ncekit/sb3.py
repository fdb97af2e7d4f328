"""CPC as an auxiliary loss for sb3-contrib's `RecurrentPPO`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from statistics import fmean
from typing import Annotated, Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ncekit.errors import InputError, need_extra
from ncekit.losses.stats import Stats
from ncekit.nn.cpc_loss import CPCLoss
from ncekit.settings import Between, check
from ncekit.training.hardware import seeded

need_extra("agent", "ncekit.sb3", "sb3_contrib")
from gymnasium.spaces import flatdim  # noqa: E402
from sb3_contrib import RecurrentPPO  # noqa: E402
from stable_baselines3.common.callbacks import BaseCallback  # noqa: E402
from stable_baselines3.common.preprocessing import preprocess_obs  # noqa: E402

__all__ = ["CPCCallback"]

WIDTH, NUM_NOISE, LEARNING_RATE, MIN_ROW_LENGTH, MIN_ROWS = 32, 63, 3e-3, 32, 6
ENCODER_DECAY = 1.0
Weight = Annotated[float, Between(0, 1000)]


class CPCCallback(BaseCallback):
    """Adds `weight` times the CPC loss to each of `RecurrentPPO`'s updates.

    The latents are the features that enter the actor's LSTM, and the contexts are what leaves it,
    both from PPO's own forward pass. The predictors stay here, so the policy gains no parameter.
    The logger gets `train/cpc_loss`, `train/cpc_accuracy` and `train/cpc_chance`.

    Args:
        weight: Scales the CPC loss. With 0, training is exactly as without the callback, which
            still logs.
        horizon: How many environment steps ahead to predict.
        use_actions: Tell the predictors which actions were taken.
        encoder_rate: If above 0, CPC also trains the features extractor with an optimiser of its
            own, at this many times the policy's learning rate. Its weight decay removes the inputs
            that predict nothing. Try 3 where observations are full of distractors.
        seed: Seeds the predictors and the negatives. The global generators are left alone.

    >>> agent = RecurrentPPO("MlpLstmPolicy", "CartPole-v1")  # doctest: +SKIP
    >>> agent.learn(100_000, callback=CPCCallback())  # doctest: +SKIP
    """

    model: RecurrentPPO

    def __init__(
        self,
        weight: float = 0.05,
        horizon: int = 4,
        *,
        use_actions: bool = True,
        encoder_rate: float = 0.0,
        seed: int = 0,
    ) -> None:
        super().__init__()
        check("weight", weight, Weight)
        check("horizon", horizon, Annotated[int, Between(1, 100)])
        check("encoder_rate", encoder_rate, Weight)
        check("seed", seed, Annotated[int, Between(0)])
        self.weight, self.horizon, self.use_actions, self.seed = weight, horizon, use_actions, seed
        self.encoder_rate = encoder_rate
        self._encoder_optimiser: torch.optim.Optimizer | None = None

    def _init_callback(self) -> None:
        if not isinstance(self.model, RecurrentPPO):
            raise InputError(
                f"CPCCallback needs sb3-contrib's RecurrentPPO, not {type(self.model).__name__}. "
                "For another agent, use ncekit.nn.CPCLoss."
            )
        if hasattr(self, "_head"):  # A second `learn` goes on with the same predictors.
            return
        actions = flatdim(self.model.action_space) if self.use_actions else None
        with seeded(self.seed):
            self._head = _Predictors(self._policy.lstm_actor, self.horizon, actions)
        parameters = self._head.to(self.model.device).parameters()
        self._optimiser = torch.optim.Adam(parameters, LEARNING_RATE, fused=True)
        if self.encoder_rate:
            if not (weights := [p for p in self._encoder.parameters() if p.requires_grad]):
                raise InputError(
                    "encoder_rate needs a features extractor with weights, and this has none."
                )
            self._encoder_optimiser = torch.optim.AdamW(
                weights, weight_decay=ENCODER_DECAY, fused=True
            )

    @property
    def _encoder(self) -> nn.Module:
        encoder: nn.Module = self._policy.pi_features_extractor
        return encoder

    @property
    def _policy(self) -> Any:
        return self.model.policy

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        self._losses: list[float] = []
        buffer = self.model.rollout_buffer
        vars(buffer)["get"] = partial(self._batches, buffer)

    def _on_training_end(self) -> None:
        vars(self.model.rollout_buffer).pop("get", None)

    def _batches(self, buffer: Any, batch_size: int | None = None) -> Iterator[Any]:
        """Yield the buffer's batches, with hooks on the policy while PPO works on each."""
        batches = type(buffer).get(buffer, batch_size)
        if self.num_timesteps != self.model.num_timesteps:  # Left from a `learn` that broke off.
            yield from batches
            return
        for batch in batches:
            with self._hooks(batch):
                yield batch

    @contextmanager
    def _hooks(self, batch: Any) -> Iterator[None]:
        """Record the LSTM's inputs and outputs, and learn from them once the value is computed.

        The LSTM is called once, or once for each frame. The value comes after that.
        """
        calls: list[tuple[Tensor, Tensor]] = []
        with (
            self._policy.lstm_actor.register_forward_hook(
                lambda _, given, made: calls.append((given[0], made[0]))
            ),
            self._policy.value_net.register_forward_hook(lambda *_: self._learn(batch, calls)),
            self._policy.optimizer.register_step_post_hook(lambda *_: self._step_encoder()),
        ):
            yield

    def _learn(self, batch: Any, calls: list[tuple[Tensor, Tensor]]) -> None:
        """Update the predictors now, and leave the policy's share for PPO's backward pass."""
        sides = list(zip(*calls, strict=True))
        features, contexts = wholes = [torch.cat(x).detach().requires_grad_() for x in sides]
        real = batch.mask.view(-1, len(features)) > 0
        actions = torch.as_tensor(preprocess_obs(batch.actions, self.model.action_space, False))
        # Only a rollout's first batch is new to the predictors.
        stats = None if self._losses else Stats()
        with seeded(self.seed, self.num_timesteps, len(self._losses), device=self.model.device):
            frames = features.transpose(0, 1), contexts.transpose(0, 1)
            loss = self._head(*frames, actions.reshape(*real.shape, -1), real, stats)
        self._optimiser.zero_grad()
        loss.backward()
        self._optimiser.step()
        if self._encoder_optimiser:
            pairs = zip(sides, wholes, strict=True)
            total: Any = sum(
                (whole.grad * torch.cat(parts)).sum()
                for parts, whole in pairs
                if whole.grad is not None
            )
            weights = self._encoder_optimiser.param_groups[0]["params"]
            self._gradients = torch.autograd.grad(
                total, weights, retain_graph=True, allow_unused=True
            )
        for parts, whole in zip(sides, wholes, strict=True):
            assert whole.grad is not None
            for part, gradient in zip(parts, whole.grad.chunk(len(parts)), strict=True):
                if part.requires_grad:
                    part.register_hook(partial(torch.add, other=gradient, alpha=self.weight))

        self._losses.append(loss.item())
        self.logger.record("train/cpc_loss", fmean(self._losses))
        if stats is not None:
            self.logger.record("train/cpc_accuracy", stats.accuracy)
            self.logger.record("train/cpc_chance", 1 / stats.candidates)

    def _step_encoder(self) -> None:
        """Follow PPO's step with one of the encoder's own, by the gradient of CPC alone."""
        if self._encoder_optimiser:
            group = self._encoder_optimiser.param_groups[0]
            group["lr"] = self.encoder_rate * self._policy.optimizer.param_groups[0]["lr"]
            for parameter, gradient in zip(group["params"], self._gradients, strict=True):
                parameter.grad = None if gradient is None else gradient.contiguous()
            self._encoder_optimiser.step()


class _Predictors(nn.Module):
    """The projection to latents and the CPC loss, whose parameters stay outside the policy."""

    def __init__(self, lstm: nn.LSTM, horizon: int, actions: int | None) -> None:
        super().__init__()
        # Features may be raw observations. On a sphere, a dot product can single any of them out.
        self.latent = nn.Sequential(nn.Linear(lstm.input_size, WIDTH), nn.LayerNorm(WIDTH))
        self.loss = CPCLoss(
            lstm.hidden_size,
            WIDTH,
            horizon,
            negatives_from="batch",
            num_noise=NUM_NOISE,
            action_width=actions,
        )

    def forward(
        self, features: Tensor, contexts: Tensor, actions: Tensor, real: Tensor, stats: Stats | None
    ) -> Tensor:
        """Return the CPC loss. All tensors are (episodes, time, ...).

        They are often mostly padding, so they are packed into rows. PPO sees each frame several
        times, so a random third of a large batch's rows is enough.
        """
        length, packed = max(MIN_ROW_LENGTH, 4 * self.loss.horizon), real.nonzero()
        rows = F.pad(packed, (0, 0, 0, -len(packed) % length), value=-1).view(-1, length, 2)
        chosen = torch.randperm(len(rows))[: max(MIN_ROWS, len(rows) // 3)].sort().values
        episode, time = rows[chosen].unbind(-1)
        loss: Tensor = self.loss(
            contexts[episode, time],
            self.latent(features[episode, time]),
            mask=time >= 0,
            episode_starts=time == 0,
            actions=actions[episode, time] if self.loss.action_width else None,
            stats=stats,
        )
        return loss
