import math
from functools import partial

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close
from twins import outcome, reduced

from ncekit import InputError
from ncekit.losses import negative_sampling, sampled_nce, sampled_softmax

LOSSES = {
    "nce": sampled_nce,
    "ranking": partial(sampled_softmax, remove_hits=False),
    "softmax": sampled_softmax,
    "word2vec": lambda *inputs, **options: negative_sampling(*inputs[:4], **options),
}


def twin(kind, hidden, weight, targets, noise, log_q, bias, reduction):
    rows, noise = [], noise.expand(*targets.shape, -1).flatten(0, -2)
    for h, target, drawn in zip(hidden.flatten(0, -2), targets.flatten(), noise, strict=True):
        plain = weight @ h + bias
        corrected = plain if kind == "word2vec" else plain - log_q - math.log(len(drawn))
        removes = kind in ("softmax", "word2vec")
        true = (plain if removes else corrected)[target]
        false = corrected[drawn[drawn != target] if removes else drawn]
        if kind in ("nce", "word2vec"):
            rows.append(F.softplus(-true) + F.softplus(false).sum())
        else:
            rows.append(torch.cat([true[None], false]).logsumexp(0) - true)
    return reduced(torch.stack(rows).view(targets.shape), reduction)


@pytest.mark.parametrize("kind", LOSSES)
@pytest.mark.parametrize(
    ("noise_shape", "reduction"), [((17,), "mean"), ((3, 5, 4), "none"), ((1,), "none")]
)
def test_equals_the_naive_twin(kind, noise_shape, reduction, route, device):
    hidden, weight, bias, log_q = (torch.randn(x).double() for x in ((3, 5, 4), (6, 4), 6, 6))
    inputs = (hidden, weight, torch.randint(6, (3, 5)), torch.randint(6, noise_shape), log_q)
    options = {"bias": bias, "reduction": reduction}
    assert_close(*(outcome(f, *inputs, **options) for f in (LOSSES[kind], partial(twin, kind))))


@pytest.mark.parametrize("kind", ["nce", "ranking", "softmax"])
def test_known_probabilities_are_recovered(kind):
    torch.manual_seed(0)
    truth, q = torch.tensor([0.4, 0.3, 0.2, 0.1]), torch.tensor([0.1, 0.2, 0.3, 0.4])
    targets = torch.arange(4).repeat_interleave((100 * truth).round().long())
    noise = torch.arange(4).repeat_interleave((200 * q).round().long())
    optimiser = torch.optim.LBFGS(
        [weight := torch.zeros(4, 1, requires_grad=True)],
        max_iter=100,
        line_search_fn="strong_wolfe",
    )

    def step():
        weight.grad = None
        (loss := LOSSES[kind](torch.ones(100, 1), weight, targets, noise, q.log())).backward()
        return loss

    optimiser.step(step)
    assert_close(
        (weight.exp() if kind == "nce" else weight.softmax(0))[:, 0], truth, atol=5e-3, rtol=0
    )


@pytest.mark.parametrize("kind", LOSSES)
def test_a_target_that_noise_never_gives_makes_no_nan(kind, route):
    log_q, classes = torch.tensor([0, 0.5, 0.5]).log(), torch.arange(3)
    found = outcome(LOSSES[kind], *torch.randn(2, 3, 4), classes, classes[1:], log_q)
    assert all(x.isfinite().all() for x in found)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"hidden": torch.ones(2, 5)}, r"\(2, 5\), \(3, 4\)"),
        ({"targets": torch.tensor([0, 3])}, "targets.*0 to 2"),
        ({"noise": torch.tensor([-1])}, "noise.*0 to 2"),
        ({"noise": torch.zeros(3, 2).long()}, r"noise.*got \(3, 2\)"),
        ({"log_q": torch.zeros(2)}, r"log_q of shape \(3,\)"),
        ({"bias": torch.zeros(3, 1)}, r"bias of shape \(3,\)"),
    ],
)
def test_bad_input_is_named(change, message):
    good = {"hidden": torch.ones(2, 4), "weight": torch.ones(3, 4), "log_q": torch.zeros(3)}
    with pytest.raises(InputError, match=message):
        sampled_nce(**good | {"targets": torch.arange(2), "noise": torch.arange(3)} | change)
