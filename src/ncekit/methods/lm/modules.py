"""A recurrent language model, and the objective that trains it on running text."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ncekit.cpc.contexts import Recurrent
from ncekit.nn.nce_linear import NCELinear


class LanguageNetwork(nn.Module):
    """An LSTM from tokens (batch, time) to `head`'s input. Its word vectors are tied to `head`."""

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
        """Return the hidden states, and the recurrent state to continue from.

        Dropout removes whole words, and the same channels at every time.
        """
        words = F.embedding(ids, self.head.weight, sparse=self.head.sparse)
        words = F.layer_norm(words, words.shape[2:])
        if dropout:
            words = words * _dropout_mask(words[:, :1], dropout)
            words = words * _dropout_mask(words[..., :1], dropout / 4)
        contexts, after = self.context(words, state)
        if dropout:
            contexts = contexts * _dropout_mask(contexts[:, :1], dropout)
        return self.output(contexts), after


class LanguageObjective(nn.Module):
    """The loss of the next token. In training, each row continues that row of the last batch."""

    state: Tensor

    def __init__(self, network: LanguageNetwork, batch_size: int) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("state", torch.zeros(batch_size, network.context.state_width))

    def forward(self, ids: Tensor, dropout: Tensor) -> Tensor:
        before = self.state if self.training else None
        hidden, state = self.network(ids[:, :-1], before, float(dropout))
        if self.training:
            self.state = state.detach()
        loss: Tensor = self.network.head(hidden, ids[:, 1:])
        return loss


def _dropout_mask(like: Tensor, dropout: float) -> Tensor:
    return F.dropout(torch.ones_like(like), dropout)
