import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from ncekit import InputError
from ncekit.losses import engine, info_nce


def naive(queries, keys, targets=None, temperature=1.0, symmetric=False, reduction="mean"):
    scores = queries @ keys.T / temperature
    targets = torch.arange(len(queries)) if targets is None else targets
    loss = F.cross_entropy(scores, targets, reduction=reduction)
    if symmetric:
        return (loss + F.cross_entropy(scores.T, targets, reduction=reduction)) / 2
    return loss


def outcome(loss, queries, keys, temperature=1.0, **options):
    """The value and three gradients in float64, with a different weight on each row."""
    exact = torch.promote_types(queries.dtype, torch.float32)
    inputs = [
        x.clone().requires_grad_() for x in (queries, keys, torch.tensor(temperature, dtype=exact))
    ]
    value = loss(*inputs[:2], temperature=inputs[2], **options)
    (value * torch.linspace(-2, 3, value.numel())).sum().backward()
    return [x.detach().double() for x in (value, *(x.grad for x in inputs))]


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(engine, "CPU_TILE", 200)
    monkeypatch.setattr(engine, "MIN_ROWS", 3)
    torch.manual_seed(0)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("seed", range(12))
def test_equals_the_naive_twin(seed, reduction):
    torch.manual_seed(seed)
    rows, columns, width = torch.randint(1, 60, (3,)).tolist()
    symmetric = seed % 3 == 0
    queries = torch.randn(width, rows, dtype=torch.float64).T
    keys = torch.randn(rows if symmetric else columns, width, dtype=torch.float64)
    targets = None if symmetric else torch.randint(columns, (rows,))
    options = {"targets": targets, "symmetric": symmetric, "reduction": reduction}
    assert_close(*(outcome(loss, queries, keys, 0.5, **options) for loss in (info_nce, naive)))


def test_a_low_temperature_with_rows_of_very_different_size():
    queries, keys = torch.randn(40, 16) * torch.logspace(-3, 2, 40)[:, None], torch.randn(50, 16)
    ours, twin = (
        outcome(info_nce, queries, keys, 0.01),
        outcome(naive, queries.double(), keys.double(), 0.01),
    )
    for got, expected in zip(ours, twin, strict=True):
        assert (got - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_keeps_the_gradient_of_a_near_certain_positive(dtype):
    keys = (8**0.5 * torch.eye(4)).to(dtype)
    ours, twin = outcome(info_nce, keys, keys), outcome(naive, keys.double(), keys.double())
    assert 0 < twin[0] < 2e-3
    assert_close(ours[:3], twin[:3], rtol=0.06, atol=1e-9)


def test_autocast_gives_a_float32_loss_and_gradients_of_the_inputs_type():
    queries, keys = torch.randn(20, 8, requires_grad=True), torch.randn(20, 8)
    with torch.autocast("cpu", torch.bfloat16):
        loss = info_nce(queries, keys)
    loss.backward()
    assert loss.dtype == queries.grad.dtype == torch.float32
    assert_close(loss, naive(queries, keys), rtol=0.02, atol=0)


def test_nothing_as_large_as_the_scores_is_made():
    queries, keys = (torch.randn(300, 4, requires_grad=True) for _ in range(2))
    with torch.profiler.profile(profile_memory=True) as profile:
        info_nce(queries, keys).backward()
    largest = max(event.self_cpu_memory_usage for event in profile.events())
    assert 0 < largest < 300 * 300 * 4 / 10


def test_backward_can_run_twice():
    queries = torch.randn(5, 3, requires_grad=True)
    loss = 2 * info_nce(queries, torch.randn(5, 3))
    assert_close(*(torch.autograd.grad(loss, queries, retain_graph=True) for _ in range(2)))


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        (((0, 4), (3, 4)), {}, "empty"),
        (((3, 4), (3, 5)), {}, r"\(3, 4\) and \(3, 5\)"),
        (((4, 4), (3, 4)), {}, "Give targets"),
        (((3, 4), (3, 4)), {"targets": torch.tensor([0, 1, 3])}, "from 0 to 2"),
        (((3, 4), (3, 4)), {"targets": torch.tensor([0, 1])}, r"shape \(3,\)"),
        (((3, 4), (4, 4)), {"symmetric": True}, "one key for each query"),
        (((3, 4), (3, 4)), {"temperature": 0}, "positive"),
        (((3, 4), (3, 4)), {"reduction": "max"}, "reduction"),
    ],
)
def test_bad_input_is_named(shapes, options, message):
    with pytest.raises(InputError, match=message):
        info_nce(*map(torch.randn, shapes), **options)
