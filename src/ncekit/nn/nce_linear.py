"""An output layer for many classes, which trains without summing over them."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from ncekit.errors import InputError, warn
from ncekit.losses import sampled_nce, sampled_softmax
from ncekit.losses.arguments import Reduction, as_indices, check_reduction, promote
from ncekit.losses.engine import Contrast, evaluate
from ncekit.losses.engine.products import exp_, product
from ncekit.settings import Between, WordObjective, check

# Apple's GPUs draw integers of at most 32 bits, so a share is compared with two shorter digits.
BASE = 1 << 21
NoiseName = Literal["unigram", "log-uniform", "uniform"]
ROWS, SCORES = 512, 1 << 21


class NCELinear(nn.Module):
    """A linear layer and its softmax loss, which trains in a time independent of the classes.

    Class c scores s(c) = hidden · weight[c] + bias[c]. Training scores only each row's target and
    `num_noise` drawn classes. After `eval()`, the loss is the exact cross-entropy.

    Args:
        in_features: The width of the hidden states.
        num_classes: The number of classes, such as the words of a vocabulary.
        counts: How often each class occurs. One that never does counts as half the rarest.
        num_noise: How many noise classes to draw in each call.
        objective: "ranking" NCE, "binary" NCE, "sampled-softmax" or the full "softmax".
        noise: "unigram" follows `counts`, "log-uniform" suits classes sorted by falling count, and
            "uniform" any. Or a weight for each class. Default: "unigram" if there are counts.
        power: The exponent that the noise's weights are raised to. Word2vec's is 0.75.
        shared: One draw of noise for the whole batch, which is far faster than one for each row.
        weight: A parameter to tie to, such as an `nn.Embedding`'s.
        bias: Learn a bias for each class, which starts as the log of its frequency.
        sparse: Give sparse gradients, for `SparseAdam`, `Adagrad` or `SGD`. With dense ones, the
            update's time still grows with the classes.

    >>> head = NCELinear(16, 1000, counts=torch.arange(1000, 0, -1))
    >>> head(torch.randn(8, 16), torch.randint(1000, (8,))).backward()
    >>> head.topk(torch.randn(8, 16), 3).indices.shape
    torch.Size([8, 3])
    """

    log_q: Tensor

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        counts: Any = None,
        num_noise: int = 100,
        *,
        objective: WordObjective = "ranking",
        noise: NoiseName | Any = None,
        power: float = 1.0,
        shared: bool = True,
        weight: nn.Parameter | None = None,
        bias: bool = True,
        sparse: bool = False,
    ) -> None:
        super().__init__()
        sizes = {"in_features": in_features, "num_classes": num_classes, "num_noise": num_noise}
        for name, size in sizes.items():
            check(name, size, Annotated[int, Between(1)])
        check("objective", objective, WordObjective)
        check("power", power, Annotated[float, Between(0, 4)])
        if sparse and objective == "softmax":
            raise InputError("The full softmax has a gradient for every class. Drop sparse.")
        if weight is not None and weight.shape != (num_classes, in_features):
            raise InputError(
                f"Expected weight of shape {(num_classes, in_features)}, got {tuple(weight.shape)}."
            )
        self.in_features, self.num_classes, self.num_noise = in_features, num_classes, num_noise
        self.objective, self.shared, self.sparse = objective, shared, sparse

        prior = None if counts is None else _probabilities("counts", counts, num_classes)
        q = _make_noise(noise, prior, num_classes)
        usual = "uniform" if counts is None else "unigram"
        name = (noise or usual) if isinstance(noise, str | None) else "weights"
        if power != 1 and name == "uniform":
            raise InputError("power doesn't change uniform noise. Use other noise, or drop power.")
        if counts is not None and not bias and name != "unigram":
            warn("counts set the bias and unigram noise, and neither is used. Drop them.")
        is_usual = noise is None and (num_noise, power, shared) == (100, 1, True)
        if objective == "softmax" and not is_usual:
            warn("The full softmax draws no noise. Drop num_noise, noise, power and shared.")
        prior, q = q if prior is None else prior, q**power
        self.draw = AliasSampler(q)
        self.register_buffer("log_q", torch.tensor(np.log(q / q.sum())).float(), persistent=False)
        if weight is None:
            bound = 0.5 / math.sqrt(in_features)
            weight = nn.Parameter(torch.empty(num_classes, in_features).uniform_(-bound, bound))
        self.weight = weight
        # It starts as the prior, and so normalised, which binary NCE is slow to reach by itself.
        self.bias = nn.Parameter(torch.tensor(np.log(prior)).float()) if bias else None

    def forward(self, hidden: Tensor, targets: Tensor, reduction: Reduction = "mean") -> Tensor:
        """Compute the sampled loss in training, and the exact cross-entropy after `eval()`.

        Args:
            hidden: (..., in_features).
            targets: (...), the true classes. Those of −100 are left out.
            reduction: "mean", "sum", or "none" for a loss of shape (...).

        Returns:
            The loss in nats, reduced as asked.
        """
        check_reduction(reduction)
        self._check(hidden, targets)
        counted = targets != -100
        if not targets.numel() or not counted.all():
            losses = hidden.sum(-1).float() * 0
            if counted.any():
                kept = self(hidden[counted], targets[counted], "none")
                losses = losses.index_put((counted,), kept.float())
            total = losses.sum() / (counted.sum().clamp(min=1) if reduction == "mean" else 1)
            return losses if reduction == "none" else total
        targets = as_indices("targets", targets, self.num_classes, "weight")
        if self.objective == "softmax" or not self.training:
            return self._cross_entropy(hidden, targets, reduction)

        noise = self.draw(*() if self.shared else targets.shape, self.num_noise)
        weight: Tensor = self.weight
        bias: Tensor | None = self.bias
        log_q = self.log_q
        if self.sparse:
            both = torch.cat([targets.flatten(), noise.flatten()])
            classes, places = both.unique(return_inverse=True)
            (weight, bias), log_q = self._look_up(classes), log_q[classes]
            first, rest = places.split([targets.numel(), noise.numel()])
            targets, noise = first.view_as(targets), rest.view_as(noise)
        given = hidden, weight, targets, noise, log_q
        if self.objective == "binary":
            return sampled_nce(*given, bias=bias, reduction=reduction)
        remove = self.objective == "sampled-softmax"
        return sampled_softmax(*given, bias=bias, remove_hits=remove, reduction=reduction)

    def score(self, hidden: Tensor, targets: Tensor) -> Tensor:
        """Compute the unnormalised score of each target, without summing over the classes.

        Args:
            hidden: (..., in_features).
            targets: (...), the classes to score.

        Returns:
            s(targets), of shape (...). After binary NCE it is near the log-probability.

        >>> NCELinear(4, 10).score(torch.ones(2, 4), torch.tensor([3, 7])).shape
        torch.Size([2])
        """
        self._check(hidden, targets)
        classes = as_indices("targets", targets, self.num_classes, "weight").flatten()
        weight, bias = self._look_up(classes)
        scores = (hidden.reshape(weight.shape) * weight).sum(1)
        return (scores if bias is None else scores + bias).view(targets.shape)

    def log_prob(self, hidden: Tensor, targets: Tensor | None = None) -> Tensor:
        """Compute exact log-probabilities, of every class or of given targets.

        Args:
            hidden: (..., in_features).
            targets: (...), one class for each row. With them, memory stays bounded.

        Returns:
            (..., num_classes), or (...) with `targets`.

        >>> round(NCELinear(4, 10).log_prob(torch.ones(4)).exp().sum().item(), 4)
        1.0
        """
        self._check(hidden, targets)
        if targets is None:
            scores = F.linear(hidden, self.weight, self.bias)
            return scores.log_softmax(-1, dtype=torch.promote_types(scores.dtype, torch.float32))
        classes = as_indices("targets", targets, self.num_classes, "weight")
        return -self._cross_entropy(hidden, classes, "none")

    @torch.no_grad()
    def log_z(self, hidden: Tensor) -> Tensor:
        """Compute the log of the normalising constant, Σ exp s(c), with no gradient.

        Args:
            hidden: (..., in_features).

        Returns:
            log Z, of shape (...). After binary NCE it is near 0.

        >>> NCELinear(4, 10).log_z(torch.ones(2, 4)).shape
        torch.Size([2])
        """
        return self._top_scores(hidden, 0)[2]

    @torch.no_grad()
    def topk(self, hidden: Tensor, k: int = 1) -> torch.return_types.topk:
        """Find the `k` most probable classes, in bounded memory and with no gradient.

        Args:
            hidden: (..., in_features).
            k: How many classes to return for each row.

        Returns:
            The classes as `indices` and their log-probabilities as `values`, both (..., k), in
                order of falling probability.

        >>> NCELinear(4, 10).topk(torch.ones(2, 4), 3).indices.shape
        torch.Size([2, 3])
        """
        check("k", k, Annotated[int, Between(1, self.num_classes)])
        scores, classes, log_z = self._top_scores(hidden, k)
        return torch.return_types.topk((scores - log_z[..., None], classes))

    def extra_repr(self) -> str:
        names = ("in_features", "num_classes", "num_noise", "objective", "shared", "sparse")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)

    def _cross_entropy(self, hidden: Tensor, targets: Tensor, reduction: Reduction) -> Tensor:
        """Compute the full softmax's loss, in bounded memory."""
        rows, keys = promote(hidden.reshape(-1, self.in_features), self.weight)
        loss = evaluate(Contrast(rows, keys, targets.flatten(), bias=self.bias), reduction)[0]
        return loss.view(targets.shape) if reduction == "none" else loss

    def _top_scores(self, hidden: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return the k highest scores, their classes, and log Z."""
        self._check(hidden, None)
        parts = []
        for rows in hidden.reshape(-1, self.in_features).split(ROWS):
            best, sums = rows.new_zeros(len(rows), 0), []
            classes = best.long()
            for first, scores in self._tiles(rows):
                top = scores.topk(min(k, scores.shape[1]))
                best, order = torch.cat([best, top.values], 1).topk(min(k, first + scores.shape[1]))
                classes = torch.cat([classes, first + top.indices], 1).gather(1, order)
                most = scores.amax(1, keepdim=True)
                sums.append(exp_(scores.sub_(most).clamp_(min=-60)).sum(1).log() + most[:, 0])
            parts.append((best, classes, torch.stack(sums).logsumexp(0)))
        best, classes, log_z = map(torch.cat, zip(*parts, strict=True))
        shape = hidden.shape[:-1]
        return best.view(*shape, k), classes.view(*shape, k), log_z.view(shape)

    def _tiles(self, rows: Tensor) -> Iterator[tuple[int, Tensor]]:
        """Yield the first class and the scores of each block of classes."""
        size = SCORES // max(len(rows), 64)
        for first in range(0, self.num_classes, size):
            queries, weight = promote(rows, self.weight[first : first + size])
            scores = product(queries, weight.T).to(torch.promote_types(weight.dtype, torch.float32))
            if self.bias is not None:
                scores.add_(self.bias[first : first + size])
            yield first, scores

    def _look_up(self, classes: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the weights and biases of `classes`, with sparse gradients if those were asked."""
        weight = F.embedding(classes, self.weight, sparse=self.sparse)
        if self.bias is None:
            return weight, None
        return weight, self.bias.gather(0, classes, sparse_grad=self.sparse)

    def _check(self, hidden: Tensor, targets: Tensor | None) -> None:
        if hidden.shape[-1:] != (self.in_features,):
            raise InputError(
                f"Expected hidden (..., {self.in_features}), got {tuple(hidden.shape)}."
            )
        if targets is not None and targets.shape != hidden.shape[:-1]:
            raise InputError(
                f"Expected targets of shape {tuple(hidden.shape[:-1])}, got {tuple(targets.shape)}."
            )


class AliasSampler(nn.Module):
    """Draws classes from a fixed distribution. Call it with the shape of the sample.

    Its tables are whole numbers, so that no change of precision costs a rare class its share.
    """

    keep: Tensor
    other: Tensor

    def __init__(self, probabilities: NDArray[np.float64]) -> None:
        super().__init__()
        keep, other = alias_table(probabilities)
        thresholds = (keep * BASE**2).astype(np.int64)
        self.register_buffer("keep", torch.tensor(thresholds), persistent=False)
        self.register_buffer("other", torch.tensor(other), persistent=False)

    def forward(self, *shape: int) -> Tensor:
        slots = torch.randint(len(self.keep), shape, device=self.keep.device)
        high, low = torch.randint(BASE, (*shape, 2), device=slots.device).unbind(-1)
        kept = high * BASE + low < self.keep[slots]
        return slots.where(kept, self.other[slots])


def alias_table(
    probabilities: NDArray[np.float64],
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Return the share that each class's slot keeps, and the class that gets the rest.

    The heavy classes fill the light ones' slots in turn. One that gives too much is then light
    itself, and the next fills it. Running sums find all those turns at once.
    """
    keep = probabilities * (len(probabilities) / probabilities.sum())
    is_heavy, other = keep >= min(1, keep.max()), np.arange(len(keep))
    light, heavy = np.flatnonzero(~is_heavy), np.flatnonzero(is_heavy)
    wanted, spare = np.append(0, (1 - keep[light]).cumsum()), (keep[heavy] - 1).cumsum()
    other[light] = heavy[spare.searchsorted(wanted[:-1], "right").clip(max=len(heavy) - 1)]
    keep[heavy] = 1 - (wanted[wanted.searchsorted(spare).clip(max=len(light))] - spare).clip(0, 1)
    other[heavy[:-1]] = heavy[1:]
    return keep, other


def _make_noise(noise: Any, prior: NDArray[np.float64] | None, count: int) -> NDArray[np.float64]:
    """Return each class's noise probability, from a name, from weights, or from the prior."""
    if noise is not None and not isinstance(noise, str):
        return _probabilities("noise", noise, count)
    check("noise", noise, NoiseName | None)
    if noise == "log-uniform":
        return np.log1p(1 / np.arange(1, count + 1)) / math.log1p(count)
    if noise == "unigram" and prior is None:
        raise InputError("Unigram noise needs the classes' counts. Pass counts=.")
    return np.full(count, 1 / count) if noise == "uniform" or prior is None else prior


def _probabilities(name: str, given: Any, count: int) -> NDArray[np.float64]:
    """Normalise counts or weights to probabilities.

    None of them is 0, since a target that is never noise can't be learned.
    """
    values = np.array(given.cpu().double().numpy() if isinstance(given, Tensor) else given, float)
    if values.shape != (count,) or not (
        np.isfinite(values).all() and values.min() >= 0 < values.max()
    ):
        raise InputError(
            f"{name} must be {count:,} numbers, none negative and not all 0. "
            f"It has shape {values.shape}."
        )
    values = np.maximum(values, values[values > 0].min() / 2)
    return np.asarray(values / values.sum())
