"""Losses whose two directions share their scores, and the sigmoid loss."""

import pytest
import torch
import twins
from torch.nn import functional as F
from torch.testing import assert_close
from twins import outcome

from ncekit import InputError
from ncekit.losses import engine, info_nce, nt_xent, sigmoid_loss
from ncekit.losses.engine import shared, sweep

LOSSES = {
    "one way": (info_nce, twins.info_nce, {}),
    "symmetric": (info_nce, twins.info_nce, {"symmetric": True}),
    "nt_xent": (nt_xent, twins.nt_xent, {}),
}


def pair(count, dtype=torch.float32, noise=2):
    queries, other = torch.randn(2, count, 16)
    return [F.normalize(x).to(dtype) for x in (queries, queries + noise * other)]


def naive_symmetric(queries, keys, temperature, reduction, symmetric):
    both = (twins.plain(*x, temperature, reduction) for x in ((queries, keys), (keys, queries)))
    return sum(both) / 2


def naive_nt_xent(first, second, temperature, reduction):
    views = F.normalize(torch.cat([first, second]))
    scores = (views @ views.T / temperature).fill_diagonal_(-torch.inf)
    return F.cross_entropy(scores, torch.arange(len(views)).roll(len(first)), reduction=reduction)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("temperature", [0.07, 0.01])
@pytest.mark.parametrize(
    ("name", "twin"), [("symmetric", naive_symmetric), ("nt_xent", naive_nt_xent)]
)
def test_the_error_is_within_twice_the_naive_losss(
    name, twin, temperature, dtype, route, device, monkeypatch
):
    """In a small batch, a few chance roundings would make most of the error."""
    if route == "blocks":
        monkeypatch.setattr(sweep, "MIN_ROWS", 100)
        for side in ("CPU_SIDE", "GPU_SIDE"):
            monkeypatch.setattr(shared, side, 100)
        for sizes in ("CPU_SIZES", "GPU_SIZES"):
            monkeypatch.setattr(sweep, sizes, (10_000, 100_000, 100))
    (loss, _, options), inputs = LOSSES[name], pair(350, dtype)
    options = options | {"temperature": temperature, "reduction": "none"}
    truth = outcome(twin, *(x.double() for x in inputs), **options)
    ours, naive = (outcome(x, *inputs, **options) for x in (loss, twin))
    for got, peer, expected in zip(ours, naive, truth, strict=True):
        assert (got - expected).norm() <= 2 * (peer - expected).norm()


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("scores", ["far from 0", "rows far apart", "nearly certain", "all equal"])
def test_awkward_scores_are_exact(name, scores, route, device):
    (loss, twin, options), (queries, keys) = LOSSES[name], pair(20, torch.float64, 0.1)
    if scores == "far from 0":
        queries, keys = queries + 3, keys + 3
    elif scores == "rows far apart":
        queries[3], keys[9] = 30 * queries[3], 100 * queries[2]
    elif scores == "all equal":
        queries, keys = 0 * queries + 1, 0 * keys + 1
    options = options | {"temperature": torch.tensor(0.02).double()}
    assert_close(
        *(outcome(x, queries, keys, **options) for x in (loss, twin)), rtol=1e-7, atol=1e-10
    )


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("wanted", range(3))
@pytest.mark.parametrize("size", [1, 300])
def test_any_one_input_alone_gets_its_gradient(name, wanted, size, route):
    (loss, twin, options), (queries, keys) = LOSSES[name], pair(20, torch.float64)
    inputs = [queries * size ** torch.rand(20, 1), keys, torch.tensor(0.3).double()]
    inputs[wanted].requires_grad_()
    values = (x(*inputs[:2], temperature=inputs[2], **options) for x in (loss, twin))
    assert_close(*(torch.autograd.grad(x, inputs[wanted]) for x in values))


@pytest.mark.parametrize(
    ("name", "products", "temperature"), [("symmetric", 4, 0.01), ("nt_xent", 2.1 * 4, 0.1)]
)
def test_the_work_is_what_the_docs_say(name, products, temperature, monkeypatch):
    monkeypatch.setattr(shared, "CPU_SIDE", 64)
    monkeypatch.setattr(shared, "KEPT", 0)
    monkeypatch.setattr(engine, "CPU_DENSE", 0)
    monkeypatch.delattr(sweep, "_Sweep")
    (loss, _, options), inputs = LOSSES[name], [x.requires_grad_() for x in pair(512)]
    with torch.profiler.profile(record_shapes=True) as profile:
        loss(*inputs, temperature=temperature, **options).backward()
    calls = [x.input_shapes for x in profile.events() if x.name in ("aten::mm", "aten::addmm_")]
    work = sum(a[0] * a[1] * b[1] for a, b in (x[1:3] if len(x) > 3 else x[:2] for x in calls))
    assert work / (512 * 512 * 16) == pytest.approx(products, rel=0.05)


def test_transforms_still_work_at_the_size_of_a_usual_batch():
    queries, keys = pair(512)
    leaf = queries.clone().requires_grad_()
    [expected] = torch.autograd.grad(info_nce(leaf, keys, symmetric=True), leaf)
    assert_close(
        torch.func.grad(lambda x: info_nce(x, keys, symmetric=True))(queries),
        expected,
        rtol=1e-4,
        atol=1e-7,
    )


def test_batched_gradients_of_a_small_batch():
    queries, keys = pair(8)
    found = (
        torch.autograd.functional.jacobian(lambda x, f=f: f(x, keys), queries, vectorize=True)
        for f in (info_nce, twins.plain)
    )
    assert_close(*found)


def siglip(queries, keys, temperature, bias, reduction, cosine):
    queries, keys = (F.normalize(x, dim=-1) if cosine else x for x in (queries, keys))
    logits = queries @ keys.mT / temperature + bias
    truth = torch.eye(*logits.shape[-2:]).expand_as(logits).to(logits)
    rows = F.binary_cross_entropy_with_logits(logits, truth, reduction="none").sum(-1)
    return rows if reduction == "none" else getattr(rows, reduction)()


@pytest.mark.parametrize(
    ("first", "second", "reduction", "cosine"),
    [
        ((11,), (11,), "mean", False),
        ((11,), (11,), "none", True),
        ((2, 9), (2, 12), "sum", True),
        ((2, 9), (9,), "none", False),
    ],
)
def test_the_sigmoid_loss_is_a_cross_entropy_of_all_pairs(
    reduction, first, second, cosine, route, device
):
    inputs = (
        torch.randn(*first, 4),
        torch.randn(*second, 4),
        torch.tensor(0.1),
        torch.tensor([-3.0]),
    )
    options = {"reduction": reduction, "cosine": cosine}
    assert_close(
        *(outcome(x, *(y.double() for y in inputs), **options) for x in (sigmoid_loss, siglip))
    )


def test_a_bias_of_several_numbers_is_refused():
    with pytest.raises(InputError, match="bias must be one number"):
        sigmoid_loss(*pair(3), bias=torch.zeros(3))
