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
from ncekit.losses.stats import Stats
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
        action_width: Channels of an agent's actions. Calls then need them, and the prediction of
            z[t + k] also sees the k actions that lead there (Guo et al., 2018).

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
        action_width: int | None = None,
    ) -> None:
        super().__init__()
        check("horizon", horizon, Annotated[int, Between(1)])
        check("num_noise", num_noise, Annotated[int | None, Between(1)])
        check("action_width", action_width, Annotated[int | None, Between(1)])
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
        self.action_width = action_width
        self.consequences = (
            _Consequences(context_width, action_width, latent_width) if action_width else None
        )

    def forward(
        self,
        contexts: Tensor,
        latents: Tensor,
        *,
        mask: Tensor | None = None,
        recordings: Tensor | None = None,
        episode_starts: Tensor | None = None,
        actions: Tensor | None = None,
        stats: Stats | None = None,
    ) -> Tensor:
        """The loss of contexts and latents, both (batch, time, width).

        Args:
            mask: (batch, time), False at padding.
            recordings: (batch,), the same number for rows from the same recording. By default
                each row is its own recording.
            episode_starts: (batch, time), True at the first frame after a reset. No prediction
                reaches that frame or a later one from before it.
            actions: (batch, time, action_width), each taken after its frame was seen. Make
                discrete ones one-hot.
            stats: Collects the accuracy of the predictions.
        """
        self._check(contexts, latents, mask, recordings, episode_starts, actions)
        if stats is not None and self.objective == "nce":
            raise InputError('stats describe a softmax, so they need objective="info_nce".')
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
        if episode_starts is not None:
            episodes = episode_starts.bool().cumsum(1)
            counted &= episodes[:, :-1, None] == episodes[:, targets]
        predictions = self._predict(contexts[:, :-1])
        if self.consequences is not None and actions is not None:
            taken = actions.to(contexts.dtype).where(mask[..., None], 0)[:, targets - 1]
            predictions = predictions + self.consequences(contexts[:, :-1], taken)
        group = find_group(self.distributed)
        keys, excluded = self._candidates(latents, mask, recordings, group)
        queries, keys = alike(predictions.flatten(1, 2), keys)
        contrast = Contrast(queries, keys, targets.flatten().expand(batch, -1), excluded=excluded)
        loss = self._mean(contrast, counted.flatten(1), group, self.num_noise, stats)
        if self.steady_predictor is not None:
            ahead = min(self.horizon, time - 1)
            contrast = across(self._steady(contexts, latents, mask, ahead), group)
            farthest = counted[:, : time - ahead, ahead - 1].T
            loss = loss + STEADY_WEIGHT * self._mean(contrast, farthest, group)
        return joint(loss, group)

    def _mean(
        self,
        contrast: Contrast,
        counted: Tensor,
        group: Group | None,
        drawn: int | None = None,
        stats: Stats | None = None,
    ) -> Tensor:
        """This process's part of the mean loss. If none are `drawn`, all other keys are noise."""
        if self.objective == "nce":
            assert contrast.excluded is not None
            negatives = (~contrast.excluded).sum(-1, keepdim=True) - int(drawn is None)
            bias = -negatives.clamp(min=1).to(contrast.exact).log().expand_as(contrast.excluded)
            contrast = contrast._replace(bias=bias, binary=True)
        count = total(counted.sum(), group).clamp(min=1)
        weights = counted.to(contrast.exact) / count
        loss, tallies = evaluate(contrast, "sum", weights, tally=stats is not None)
        if stats is not None and tallies is not None:
            stats._add(loss.detach() * count, tallies[counted], group)
        return loss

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

    def _steady(self, contexts: Tensor, latents: Tensor, mask: Tensor, ahead: int) -> Contrast:
        """At each time, each row picks its own future among those of all rows."""
        queries = self._predict_steady(contexts[:, :-ahead]).transpose(0, 1)
        keys, real = latents[:, ahead:].transpose(0, 1), mask[:, ahead:].T
        rows = torch.arange(len(latents), device=latents.device).expand_as(real)
        return Contrast(*alike(queries, keys), rows, excluded=~real)

    def _check(
        self,
        contexts: Tensor,
        latents: Tensor,
        mask: Tensor | None,
        recordings: Tensor | None,
        episode_starts: Tensor | None,
        actions: Tensor | None,
    ) -> None:
        if (actions is None) != (self.action_width is None):
            raise InputError(
                "Give both action_width to CPCLoss and actions to its call, or neither."
            )
        size = tuple(latents.shape[:2])
        for name, given, expected in (
            ("latents", latents, (*size, self.latent_width)),
            ("contexts", contexts, (*size, self.context_width)),
            ("mask", mask, size),
            ("recordings", recordings, size[:1]),
            ("episode_starts", episode_starts, size),
            ("actions", actions, (*size, self.action_width)),
        ):
            if given is not None and given.shape != expected:
                raise InputError(f"Expected {name} of shape {expected}, got {tuple(given.shape)}.")
        if (not size[0] and find_group(self.distributed) is None) or size[1] < 2:
            raise InputError(f"Prediction needs a row of two frames or more, got {size}.")


class _Consequences(nn.Module):
    """What actions add to each prediction: a small recurrence, from the context through them."""

    def __init__(self, context_width: int, action_width: int, width: int) -> None:
        super().__init__()
        self.start = nn.Linear(context_width, width)
        self.recurrence = nn.RNN(action_width, width, nonlinearity="relu")
        self.end = _small_linear(width, width)
        # By default an action is so faint beside the context that learning to use it is slow.
        nn.init.normal_(self.recurrence.get_parameter("weight_ih_l0"), std=0.5)

    def forward(self, contexts: Tensor, actions: Tensor) -> Tensor:
        """From (batch, time, width) and (batch, time, horizon, action_width)."""
        first = self.start(contexts).flatten(0, 1)[None]
        states = self.recurrence(actions.flatten(0, 1).transpose(0, 1), first)[0]
        return torch.unflatten(self.end(states).transpose(0, 1), 0, contexts.shape[:2])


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
