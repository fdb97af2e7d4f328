import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from ncekit import InputError, InputWarning
from ncekit.nn import NCELinear, nce_linear
from ncekit.nn.nce_linear import AliasSampler, alias_table

TRUTH = torch.tensor([[0.4, 0.3, 0.15, 0.1, 0.05], [0.05, 0.1, 0.1, 0.15, 0.6]])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    "options",
    [
        {"objective": "binary"},
        {"objective": "binary", "noise": "log-uniform", "sparse": True},
        {"objective": "ranking", "noise": [5, 1, 1, 1, 1]},
        {"objective": "ranking", "shared": True, "power": 0.5},
        {"objective": "sampled-softmax", "num_noise": 200, "shared": True},
        {"objective": "softmax"},
    ],
)
def test_each_objective_recovers_known_probabilities(options):
    noise = {} if options.get("objective") == "softmax" else {"num_noise": 5, "shared": False}
    head = NCELinear(2, 5, [9, 1, 4, 2, 3], **noise | options)
    hidden, optimiser = torch.eye(2).repeat_interleave(100, 0), torch.optim.SGD(head.parameters())
    targets = torch.arange(5).repeat(2).repeat_interleave((100 * TRUTH).round().long().flatten())
    for rate in np.linspace(1.2, 0, 400) ** 2:
        optimiser.param_groups[0]["lr"] = rate
        optimiser.zero_grad()
        head(hidden, targets).backward()
        optimiser.step()
    assert_close(head.log_prob(torch.eye(2)).exp(), TRUTH, atol=0.03, rtol=0)
    if options["objective"] == "binary":
        assert head.log_z(torch.eye(2)).abs().max() < 0.03


@pytest.mark.parametrize("seed", (0, 1, 2, 3, 19, 20))
def test_the_alias_table_holds_each_share_exactly(seed):
    rng = np.random.default_rng(seed)
    weights = rng.integers(3, size=40) + 0.0 if seed % 2 else rng.pareto(0.5, 1 + 50 * seed)
    keep, other = alias_table(weights)
    shares = (keep + np.bincount(other, 1 - keep, len(keep))) / len(keep)
    np.testing.assert_allclose(shares, weights / weights.sum(), rtol=1e-6, atol=1e-14)


def test_rare_classes_among_millions_keep_their_share():
    weights = np.append(3e6, np.ones(3_000_000))
    drawn = AliasSampler(weights).half()(100_000)
    assert np.allclose(
        [(drawn == 0).double().mean(), (drawn > 2e6).double().mean()], [1 / 2, 1 / 6], atol=0.01
    )


@pytest.mark.parametrize("bias", [True, False])
def test_exact_figures_in_tiles_are_a_plain_layers(bias, monkeypatch, route):
    monkeypatch.setattr(nce_linear, "SCORES", 64 * 7)
    monkeypatch.setattr(nce_linear, "ROWS", 4)
    head = NCELinear(6, 50, torch.arange(50), bias=bias)
    hidden, targets = 9 * torch.randn(2, 5, 6), torch.randint(50, (2, 5))
    logs = (scores := F.linear(hidden, head.weight, head.bias)).log_softmax(2)
    own = logs.gather(2, targets[..., None])[..., 0]
    assert_close(head.log_prob(hidden), logs)
    assert_close(head.log_prob(hidden, targets), own)
    assert_close(head.log_z(hidden), scores.logsumexp(2))
    assert_close(head.score(hidden, targets), own + scores.logsumexp(2))
    assert_close(tuple(head.topk(hidden, 9)), tuple(logs.topk(9)))
    targets[0, :2] = -100
    for reduction in ("mean", "sum", "none"):
        expected = F.cross_entropy(scores.mT, targets, reduction=reduction)
        assert_close(head.eval()(hidden, targets, reduction), expected)


@pytest.mark.parametrize("objective", ["binary", "ranking", "sampled-softmax"])
@pytest.mark.parametrize("shared", [True, False])
def test_sparse_gradients_of_tied_weights_are_the_dense_ones(objective, shared):
    def gradients(sparse):
        torch.manual_seed(0)
        words, ids = nn.Embedding(30, 4, sparse=sparse), torch.randint(30, (2, 9))
        options = {"objective": objective, "shared": shared, "sparse": sparse}
        head = NCELinear(4, 30, torch.arange(30), 6, weight=words.weight, **options)
        head(words(ids[0]), ids[1]).backward()
        assert words.weight.grad.is_sparse == head.bias.grad.is_sparse == sparse
        return words.weight.grad.to_dense(), head.bias.grad.to_dense()

    assert_close(gradients(True), gradients(False))


def test_padding_alone_and_a_class_never_counted_are_finite():
    head, hidden = NCELinear(3, 4, [5, 0, 0, 1]), torch.randn(2, 3, requires_grad=True)
    assert head(hidden, torch.tensor([1, 2])).isfinite()
    assert head(hidden, torch.tensor([-100, -100])) == 0


@pytest.mark.parametrize(
    "options",
    [
        {"counts": [1, 2]},
        {"counts": [1, -1, 1]},
        {"noise": "unigram"},
        {"noise": "zipf"},
        {"power": 0.75},
        {"counts": [1, 2, 3], "noise": "uniform", "power": 0.75},
    ],
)
def test_bad_noise_is_refused(options):
    with pytest.raises(InputError, match=r"counts|noise"):
        NCELinear(2, 3, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"noise": np.ones(3), "bias": False},
        {"objective": "softmax", "num_noise": 5},
        {"objective": "softmax", "shared": False},
    ],
)
def test_an_argument_with_no_effect_is_named(options):
    with pytest.warns(InputWarning, match="Drop"):
        NCELinear(2, 3, [1, 2, 3], **options)
