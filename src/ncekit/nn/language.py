"""A recurrent language model, and the objective that trains it on running text."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ncekit.nn.contexts import Recurrent
from ncekit.nn.nce_linear import NCELinear


class LanguageNetwork(nn.Module):
    """Token numbers (batch, time) to what `head` takes. Its weights are also the word vectors."""

    def __init__(self, head: NCELinear) -> None:
        super().__init__()
        self.head, width = head, head.in_features
        self.context = Recurrent(nn.LSTM, width, width, 0, 1)
        self.output = nn.Sequential(
            nn.Linear(width, width, bias=False), norm := nn.LayerNorm(width)
        )
        nn.init.normal_(head.weight, std=0.8 / width**0.5)
        nn.init.constant_(norm.weight, 0.5)

    def forward(
        self, ids: Tensor, state: Tensor | None = None, dropout: float = 0.0
    ) -> tuple[Tensor, Tensor]:
        """Dropout takes whole words, and the same numbers at every time."""
        words = F.embedding(ids, self.head.weight, sparse=self.head.sparse)
        words = F.layer_norm(words, words.shape[2:])
        if dropout:
            words = words * _mask(words[:, :1], dropout) * _mask(words[..., :1], dropout / 4)
        contexts, after = self.context(words, state)
        return self.output(
            contexts * _mask(contexts[:, :1], dropout) if dropout else contexts
        ), after


class LanguageObjective(nn.Module):
    """In training, each row of a batch goes on from the same row of the last."""

    state: Tensor

    def __init__(self, network: LanguageNetwork, batch_size: int) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("state", torch.zeros(batch_size, network.context.state_width))

    def forward(self, ids: Tensor, dropout: Tensor) -> Tensor:
        hidden, state = self.network(
            ids[:, :-1], self.state if self.training else None, float(dropout)
        )
        if self.training:
            self.state = state.detach()
        loss: Tensor = self.network.head(hidden, ids[:, 1:])
        return loss


def _mask(like: Tensor, dropout: float) -> Tensor:
    return F.dropout(torch.ones_like(like), dropout)
