import numpy as np
import pytest
from scipy import stats

from ncekit.nce.density.verdict import MAX_DIVERGENCE, ModelSamples, divergence

RNG = np.random.default_rng


def bound(rows, held_out=300):
    """Judge the Gaussian that fits the other rows best. Also return its held-out score."""
    test, training = np.split(rows, [held_out])
    model = stats.multivariate_normal(training.mean(0), np.cov(training.T))
    samples = ModelSamples(model.rvs(3000, RNG(1)), np.zeros(3000))
    found = divergence(model.logpdf, samples, training, test, np.arange(held_out))
    return found, model.logpdf(test).mean()


@pytest.mark.parametrize(
    ("curve", "rotated"), [(np.square, False), (np.abs, True), (lambda a: np.sin(3 * a), True)]
)
def test_thin_curves_are_found_and_the_bound_is_below_the_truth(curve, rotated):
    a, error = RNG(0).normal(size=(2, 1500, 2))
    rotation = stats.ortho_group.rvs(4, random_state=0) if rotated else np.eye(4)
    found, score = bound(np.c_[a, curve(a) + 0.05 * error] @ rotation)
    assert MAX_DIVERGENCE < found.low < -4 * stats.norm.entropy() - 2 * np.log(0.05) - score


def test_a_model_of_the_right_form_is_found_out_only_if_it_is_overfitted():
    assert bound(RNG(0).normal(size=(1500, 8)))[0].low < 0.02
    found, score = bound(RNG(0).normal(size=(420, 40)))
    assert MAX_DIVERGENCE < found.low < -40 * stats.norm.entropy() - score


def test_samples_count_by_their_weights():
    rows, wide = RNG(0).normal(size=(1500, 3)), stats.multivariate_normal(np.zeros(3), 6)
    model, drawn = stats.multivariate_normal(np.zeros(3)), wide.rvs(3000, RNG(1))
    samples = ModelSamples(drawn, model.logpdf(drawn) - wide.logpdf(drawn))
    assert divergence(model.logpdf, samples, rows[300:], rows[:300], np.arange(300)).low < 0.02
