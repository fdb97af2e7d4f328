"""The loss of contrastive predictive coding."""

import copy
from typing import Annotated, Literal

import torch
from torch import Tensor, nn

from ncekit.errors import InputError
from ncekit.losses.arguments import alike
from ncekit.losses.engine import Contrast, evaluate
from ncekit.losses.gathering import Group, Shares, find_group, joint, total
from ncekit.losses.picking import across
from ncekit.settings.cpc import NegativesFrom
from ncekit.settings.rules import Between, check

Objective = Literal["info_nce", "nce"]
DEFAULT_NOISE = 128
STEADY_WEIGHT = 0.15


def steady_width(width: int) -> int:
    """How many of a context's last channels are for what stays the same."""
    return max(1, min(32, width // 4))


class CPCLoss(nn.Module):
    """InfoNCE for picking z[t + k] by its score z · f_k(c[t]), for k from 1 to `horizon`.

    From van den Oord, Li and Vinyals (2018). The result is the mean over all predictions, in nats.

    Args:
        context_width: Channels of the contexts c.
        latent_width: Channels of the latents z.
        horizon: Frames ahead. Each has its own predictor f_k.
        negatives_from: "window" is the query's own row of the batch, "recording" the rows of its
            recording, and "batch" every row. "mixed" adds to "window" a second task: the context's
            last 32 channels (at most a quarter) pick their own row's z[t + horizon] among all rows.
        num_noise: Negatives to draw for each row, with replacement. Default: every other frame of
            the window, or 128 for "recording" and "batch".
        predictor: A module from (..., context_width) to (..., latent_width), which is copied for
            each frame ahead. Default: a linear map.
        objective: "nce" is binary NCE in place of InfoNCE. Each candidate is called true or false
            by its score less the log of the number of negatives.
        distributed: True or a process group. The loss is then that of the joint batch, and "batch"
            and "mixed" take negatives from every process.

    >>> loss = CPCLoss(16, 8, horizon=4)
    >>> loss(torch.randn(2, 20, 16), torch.randn(2, 20, 8)).shape
    torch.Size([])
    """

    def __init__(
        self,
        context_width: int,
        latent_width: int,
        horizon: int = 12,
        *,
        negatives_from: NegativesFrom = "window",
        num_noise: int | None = None,
        predictor: nn.Module | None = None,
        objective: Objective = "info_nce",
        distributed: bool | Group = False,
    ) -> None:
        super().__init__()
        check("horizon", horizon, Annotated[int, Between(1)])
        check("num_noise", num_noise, Annotated[int | None, Between(1)])
        check("negatives_from", negatives_from, NegativesFrom)
        check("objective", objective, Objective)
        self.objective, self.distributed = objective, distributed
        self.context_width, self.latent_width, self.horizon = context_width, latent_width, horizon
        self.negatives_from, self.num_noise = negatives_from, num_noise
        if num_noise is None and negatives_from in ("recording", "batch"):
            self.num_noise = DEFAULT_NOISE
        self.predictors = (
            _small_linear(context_width, horizon * latent_width)
            if predictor is None
            else _Copies(predictor, horizon)
        )
        self.steady_predictor = (
            _small_linear(steady_width(context_width), latent_width)
            if negatives_from == "mixed"
            else None
        )

    def forward(
        self,
        contexts: Tensor,
        latents: Tensor,
        *,
        mask: Tensor | None = None,
        recordings: Tensor | None = None,
    ) -> Tensor:
        """The loss of contexts and latents, both (batch, time, width).

        `mask` (batch, time) is False at padding. `recordings` (batch,) gives rows from the same
        recording the same number; by default each row is its own recording.
        """
        self._check(contexts, latents, mask, recordings)
        batch, time = latents.shape[:2]
        if mask is None:
            mask = latents.new_ones(batch, time, dtype=torch.bool)
        else:
            mask = mask.bool()
            contexts, latents = (x.where(mask[..., None], 0) for x in (contexts, latents))
        if recordings is None:
            recordings = torch.arange(batch, device=latents.device)

        steps = torch.arange(1, self.horizon + 1, device=latents.device)
        targets = torch.arange(time - 1, device=latents.device)[:, None] + steps
        inside, targets = targets < time, targets.clamp(max=time - 1)
        counted = inside & mask[:, :-1, None] & mask[:, targets]
        group = find_group(self.distributed)
        keys, excluded = self._candidates(latents, mask, recordings, group)
        queries, keys = alike(self._predict(contexts[:, :-1]).flatten(1, 2), keys)
        contrast = Contrast(queries, keys, targets.flatten().expand(batch, -1), excluded=excluded)
        loss = self._mean(contrast, counted.flatten(1), group, self.num_noise)
        if self.steady_predictor is not None:
            contrast, counted = self._steady(contexts, latents, mask)
            loss = loss + STEADY_WEIGHT * self._mean(across(contrast, group), counted, group)
        return joint(loss, group)

    def _mean(
        self, contrast: Contrast, counted: Tensor, group: Group | None, drawn: int | None = None
    ) -> Tensor:
        """This process's part of the mean loss. If none are `drawn`, all other keys are noise."""
        if self.objective == "nce":
            assert contrast.excluded is not None
            negatives = (~contrast.excluded).sum(-1, keepdim=True) - int(drawn is None)
            bias = -negatives.clamp(min=1).to(contrast.exact).log().expand_as(contrast.excluded)
            contrast = contrast._replace(bias=bias, binary=True)
        weights = counted.to(contrast.exact) / total(counted.sum(), group).clamp(min=1)
        return evaluate(contrast, "sum", weights)[0]

    def _predict(self, contexts: Tensor) -> Tensor:
        """(..., context_width) to (..., horizon, latent_width)."""
        predictions: Tensor = self.predictors(contexts)
        if predictions.shape[-1] != self.horizon * self.latent_width:
            raise InputError(
                f"The predictor must give {self.latent_width} channels, as the latents have, "
                f"but gave {predictions.shape[-1] // self.horizon}."
            )
        return torch.unflatten(predictions, -1, (self.horizon, self.latent_width))

    def _predict_steady(self, contexts: Tensor) -> Tensor:
        """(..., context_width) to (..., latent_width). Zero unless the negatives are mixed."""
        if self.steady_predictor is None:
            return contexts.new_zeros(*contexts.shape[:-1], self.latent_width)
        steady: Tensor = self.steady_predictor(contexts[..., -steady_width(self.context_width) :])
        return steady

    def _candidates(
        self, latents: Tensor, mask: Tensor, recordings: Tensor, group: Group | None
    ) -> tuple[Tensor, Tensor]:
        """Each row's keys, which begin with its own frames, and which of them aren't negatives."""
        if self.num_noise is None:
            return latents, ~mask
        source, real = latents, mask
        if self.negatives_from == "batch":
            if group is not None:
                shares = Shares.of(latents, 0, group)
                source, real = shares.gather(latents, 0), shares.gather(mask, 0)
            allowed = mask.new_ones(len(latents), len(source))
        elif self.negatives_from == "recording":
            allowed = recordings[:, None] == recordings
        else:
            allowed = torch.eye(len(latents), device=latents.device)
        noise = _draw(source, real, allowed, self.num_noise)
        excluded = torch.cat([torch.ones_like(mask), mask.new_zeros(noise.shape[:2])], 1)
        return torch.cat([latents, noise], 1), excluded

    def _steady(self, contexts: Tensor, latents: Tensor, mask: Tensor) -> tuple[Contrast, Tensor]:
        """At each time, each row picks its own future among those of all rows."""
        ahead = min(self.horizon, latents.shape[1] - 1)
        queries = self._predict_steady(contexts[:, :-ahead]).transpose(0, 1)
        keys, real = latents[:, ahead:].transpose(0, 1), mask[:, ahead:].T
        rows = torch.arange(len(latents), device=latents.device).expand_as(real)
        return Contrast(*alike(queries, keys), rows, excluded=~real), real & mask[:, :-ahead].T

    def _check(
        self, contexts: Tensor, latents: Tensor, mask: Tensor | None, recordings: Tensor | None
    ) -> None:
        size = tuple(latents.shape[:2])
        for name, given, expected in (
            ("latents", latents, (*size, self.latent_width)),
            ("contexts", contexts, (*size, self.context_width)),
            ("mask", mask, size),
            ("recordings", recordings, size[:1]),
        ):
            if given is not None and given.shape != expected:
                raise InputError(f"Expected {name} of shape {expected}, got {tuple(given.shape)}.")
        if (not size[0] and find_group(self.distributed) is None) or size[1] < 2:
            raise InputError(f"Prediction needs a row of two frames or more, got {size}.")


class _Copies(nn.ModuleList):
    def __init__(self, module: nn.Module, count: int) -> None:
        super().__init__(copy.deepcopy(module) for _ in range(count))

    def forward(self, contexts: Tensor) -> Tensor:
        return torch.cat([module(contexts) for module in self], -1)


def _small_linear(inputs: int, outputs: int) -> nn.Linear:
    """A linear map whose first scores are near 0, so that the loss starts at log N."""
    linear = nn.Linear(inputs, outputs, bias=False)
    nn.init.normal_(linear.weight, std=0.1 / inputs**0.5)
    return linear


def _draw(latents: Tensor, mask: Tensor, allowed: Tensor, count: int) -> Tensor:
    """For each row of `allowed`, `count` real frames from the rows of `latents` that it allows."""
    # Draw a row by its number of real frames, then one of those frames.
    sizes, real_first = mask.sum(1), (~mask).byte().argsort(dim=1, stable=True)
    drawn = (allowed * (sizes + 1e-9)).multinomial(count, replacement=True)
    place = (torch.rand(drawn.shape, device=drawn.device) * sizes[drawn]).long()
    flat = drawn * mask.shape[1] + real_first[drawn, place]
    return torch.unflatten(latents.flatten(0, 1).index_select(0, flat.flatten()), 0, flat.shape)
