"""The description of a contrastive problem: queries, keys, targets and masks."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

DIFFERENTIABLE = ("queries", "keys", "temperature", "bias", "extra")
BY_QUERY = ("queries", "targets", "extra", "self_keys", "query_ids")
FLAGS = 4
"""So many of the last fields are no tensors."""
BY_KEY = ("keys", "bias", "excluded", "key_ids")


class Contrast(NamedTuple):
    """N queries and M keys, in each group along the leading dimensions.

    A query's candidates score `query · key / temperature + bias`, and then come its `extra`.
    """

    queries: Tensor
    """(..., N, width)"""
    keys: Tensor
    """(..., M, width)"""
    targets: Tensor
    """(..., N): the true candidate's column. No mask below leaves it out."""
    temperature: Tensor | float = 1.0
    bias: Tensor | None = None
    """(..., M)"""
    extra: Tensor | None = None
    """(..., N, P): the scores of candidates that only this query has."""
    excluded: Tensor | None = None
    """(..., M): keys that are no query's negatives."""
    self_keys: Tensor | None = None
    """(..., N): the key that is the query itself, and so not its negative."""
    query_ids: Tensor | None = None
    """(..., N)"""
    key_ids: Tensor | None = None
    """(..., M): a key with the query's id isn't its negative."""
    keep_same_id: bool = False
    """Whether such keys stay in the softmax instead, where picking one is right."""
    binary: bool = False
    """Whether each candidate is classified as true or false by itself, with no softmax."""
    two_way: bool = False
    """Whether key i also picks query i, and row i has the mean of both losses.

    It goes with the default targets, and with no `bias`, `extra`, `excluded` or `self_keys`.
    """
    is_symmetric: bool = False
    """Whether the keys are the queries: two views of a batch, each of which picks the other."""

    @property
    def size(self) -> int:
        """The number of scores of queries with keys."""
        return self.targets.numel() * self.keys.shape[-2]

    @property
    def sum_dtype(self) -> torch.dtype:
        """The type of sums and losses."""
        return torch.float64 if self.queries.dtype == torch.float64 else torch.float32

    @property
    def inputs(self) -> list[Any]:
        """The fields that `DIFFERENTIABLE` names."""
        return [getattr(self, name) for name in DIFFERENTIABLE]

    def directions(self) -> tuple["Contrast", "Contrast"]:
        """Split a `two_way` contrast."""
        forth = self._replace(two_way=False)
        return forth, forth._replace(queries=self.keys, keys=self.queries)

    def mask_(self, scores: Tensor) -> None:
        """Set to −∞ the scores (..., N, M) of the keys that `excluded` and the ids leave out."""
        if self.excluded is not None:
            scores.add_(torch.where(self.excluded, -math.inf, 0.0).to(scores.dtype)[..., None, :])
        if self.key_ids is not None and not self.keep_same_id:
            scores.masked_fill_(self.same_id(), -math.inf)

    def same_id(self) -> Tensor:
        """Return (..., N, M): whether each key has the query's id."""
        assert self.query_ids is not None and self.key_ids is not None
        return self.query_ids[..., None] == self.key_ids[..., None, :]

    def map_fields(self, names: tuple[str, ...], change: Callable[[Tensor], Tensor]) -> "Contrast":
        """Return a copy with `change` applied to each of the named fields that isn't None."""
        fields = ((name, getattr(self, name)) for name in names)
        changes: dict[str, Any] = {name: change(x) for name, x in fields if x is not None}
        return self._replace(**changes)
