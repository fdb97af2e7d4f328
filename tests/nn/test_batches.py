"""The key queue and the gradient cache."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from ncekit import InputError
from ncekit.losses import info_nce
from ncekit.nn import GradientCache, KeyQueue


@pytest.mark.parametrize("seed", range(2))
def test_a_queue_holds_the_latest_keys_and_survives_a_checkpoint(seed, device):
    torch.manual_seed(seed)
    queue, pushed = KeyQueue(10, 3), torch.zeros(0, 3)
    for count in torch.randint(14, (6,)).tolist():
        queue.push(keys := torch.randn(count, 3, requires_grad=True))
        pushed = torch.cat([pushed, keys])
        state, queue = queue.state_dict(), KeyQueue(10, 3)
        queue.load_state_dict(state)
        assert_close(queue.keys, pushed[-10:])


def test_a_queue_may_be_empty_and_may_be_pushed_before_backward():
    queue, losses = KeyQueue(8, 3), []
    for _ in range(2):
        queries, keys = torch.randn(2, 4, 3, requires_grad=True)
        losses.append(info_nce(queries, keys, negatives=queue.keys, in_batch=False))
        queue.push(keys)
        losses[-1].backward()
    assert losses[0] == 0 < losses[1]


def test_a_cache_gives_the_gradients_and_statistics_of_one_pass_over_its_chunks(device):
    torch.manual_seed(0)
    plain = nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.Dropout(), nn.Linear(16, 3))
    cached, views = copy.deepcopy(plain), torch.randn(2, 22, 4)
    for encode in (GradientCache(cached, 8), lambda x: torch.cat([plain(p) for p in x.split(8)])):
        torch.manual_seed(1)
        info_nce(*map(encode, views)).backward()
    assert_close(*([p.grad for p in module.parameters()] for module in (cached, plain)))
    assert_close(cached.state_dict(), plain.state_dict())


def test_a_cache_keeps_no_activations():
    encoder, kept = nn.Sequential(nn.Linear(4, 999), nn.ReLU(), nn.Linear(999, 3)), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        GradientCache(encoder, 8)(torch.randn(64, 4))
    assert sum(x.numel() for x in kept) <= 64 * 4


def test_a_cache_splits_named_tensors_too():
    layer, (a, b) = nn.Bilinear(3, 3, 2), torch.randn(2, 9, 3)
    assert_close(GradientCache(layer, 4)(a, input2=b), layer(a, b))
    with pytest.raises(InputError, match="one batch size"):
        GradientCache(layer, 4)(a, b[:5])
