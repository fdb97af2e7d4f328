import numpy as np
import pytest
import torch
from scipy.special import log_softmax, softmax

from ncekit.methods.student import losses
from ncekit.methods.student.losses import TeacherLoss


def units(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def divergence(scores, targets):
    return softmax(targets) @ (log_softmax(targets) - log_softmax(scores))


@pytest.mark.parametrize("count", [2, 7])
def test_the_loss_equals_a_naive_twin(count):
    rng = np.random.default_rng(count)
    bank, taught = rng.normal(size=(30, 4)), rng.normal(size=(count, 4))
    summaries, embeddings = rng.normal(size=(count, 5)), rng.normal(size=(count, 6))
    loss = TeacherLoss(5, torch.tensor(bank).float(), hops=0)
    given = [torch.tensor(x).float() for x in (summaries, embeddings, taught)]
    queries = units(loss.head(given[0]).detach().numpy())
    keys, targets = units(bank - bank.mean(0)), units(taught - bank.mean(0))
    ours, expected = units((embeddings - embeddings.mean(0)) / embeddings.std(0)), 0
    for n in range(count):
        expected += divergence(keys @ queries[n] / 0.1, keys @ targets[n] / 0.1)
        others = np.arange(count) != n
        expected += divergence(ours[others] @ ours[n] / 0.2, targets[others] @ targets[n] / 0.1)
    assert loss(*given).item() == pytest.approx(expected / count, rel=1e-4)


def test_smoothing_draws_a_cluster_together_and_keeps_clusters_apart():
    rng = np.random.default_rng(0)
    points = units(np.eye(16)[np.arange(200) % 4] + rng.normal(0, 0.15, (200, 16)))
    after = losses.smoothed(torch.tensor(points), links=4, hops=8).numpy()
    same = np.arange(200)[:, None] % 4 == np.arange(200) % 4
    assert (points @ points.T)[same].mean() < 0.8 < 0.95 < (after @ after.T)[same].mean()
    assert (after @ after.T)[~same].mean() < 0.1
