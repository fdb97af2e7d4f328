"""Neighbours, label propagation and calibration, on points whose truth is known."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import softmax
from sklearn.neighbors import NearestNeighbors

from ncekit.evaluation.linear import fit_linear
from ncekit.labelling import propagation
from ncekit.labelling.propagation import Graph, Pool
from ncekit.labelling.validation import best_temperature, cautious_temperature


def cigars(sizes, seed=0):
    """Classes that vary along the same three directions by more than they differ."""
    rng, y = np.random.default_rng(seed), np.repeat(range(len(sizes)), sizes)
    x = np.concatenate([np.eye(len(sizes))[y], rng.uniform(-3, 3, (len(y), 3))], 1)
    x = (x + rng.normal(0, 0.05, x.shape)) @ np.random.default_rng(9).normal(size=(x.shape[1], 24))
    return x.astype("f4"), y


def some(y, count, classes=None):
    return np.concatenate([np.flatnonzero(y == c)[:count] for c in classes or np.unique(y)])


@pytest.mark.parametrize(("candidates", "least"), [(1000, 0.999), (250, 0.9)])
def test_neighbours_are_those_of_an_exact_search(candidates, least, monkeypatch):
    monkeypatch.setattr(propagation, "CANDIDATES", candidates)
    monkeypatch.setattr(propagation, "CELL", 25)
    monkeypatch.setattr(propagation, "TILE", 5000)
    x = cigars([250] * 4)[0]
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    exact = NearestNeighbors(n_neighbors=5).fit(x.astype(float)).kneighbors()[1]
    assert (propagation.neighbours(x, 5)[:, :, None] == exact[:, None]).any(2).mean() > least


def test_a_crowd_of_copies_has_neighbours_other_than_themselves(monkeypatch):
    monkeypatch.setattr(propagation, "CANDIDATES", 50)
    monkeypatch.setattr(propagation, "CELL", 25)
    found = propagation.neighbours(np.full((300, 4), 0.5, "f4"), 5)
    assert (found != np.arange(300)[:, None]).all()


def test_diffusion_solves_its_equation():
    links = Graph(cigars([40, 40])[0], 2).links
    sources = np.eye(80, dtype="f4")[:, [0, 50]]
    exact = np.linalg.solve(np.eye(80) - propagation.RETENTION * links.toarray(), sources)
    np.testing.assert_allclose(propagation._diffuse(links, sources), exact, atol=0.01)


@pytest.mark.parametrize("sizes", [(200, 200, 200), (2500, 500, 250)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_one_label_a_class_is_enough_for_new_rows_however_unbalanced(sizes, form):
    (pool, _), (x, y) = cigars(sizes), cigars([100] * 3, seed=1)
    given = some(y, 1)
    plain = fit_linear(x[given], y[given], False).predict(x)
    spread = Graph(form(pool), 3).fit(form(x[given]), y[given]).predict(x)
    assert (plain == y).mean() < 0.8 < 0.97 < (spread == y).mean()


def test_a_class_with_no_label_does_not_become_a_confident_member_of_another():
    x, y = cigars([900, 600, 400, 700])
    given, graph, known = some(y, 5, [0, 1, 2]), Graph(x, 3), y < 3
    scores = graph.fit(x[given], y[given]).scores(x)
    confidence = softmax(scores / best_temperature(scores[known], y[known], 15), 1).max(1)
    assert np.median(confidence[known]) > 0.9 and np.quantile(confidence[~known], 0.95) < 0.6
    doubted = graph.spread(x[given], y[given]).trust < 0.5
    assert doubted[~known].mean() > 0.95 and doubted[known].mean() < 0.1


def test_a_labelled_row_counts_once_and_only_by_its_label(monkeypatch):
    x, y = cigars([60, 60])
    seen = []
    monkeypatch.setattr(
        propagation, "_discriminant", lambda p, *_: seen.append(len(p)) or (p[:2], p[:2, 0])
    )
    given, graph = some(y, 4), Graph(x, 2)
    graph.fit(x[given], y[given])
    graph.fit(cigars([60, 60], seed=1)[0][given], y[given])
    assert seen == [120, 128]


@pytest.mark.parametrize(
    "rows", [np.zeros((60, 3)), np.eye(2)[np.arange(60) % 2], np.ones((60, 1))]
)
def test_rows_that_barely_vary_give_finite_weights(rows):
    rows = rows.astype("f4")
    assert np.isfinite(Graph(rows, 2).fit(rows[:4], np.arange(4) % 2).predict_proba(rows)).all()


@pytest.mark.parametrize("piece", [1, 70, 5000])
def test_too_many_rows_are_sampled_evenly(piece, monkeypatch):
    monkeypatch.setattr(propagation, "MAX_ROWS", 400)
    parts = np.split(np.arange(5000.0), range(piece, 5000, piece))
    pool = Pool.draw(((x[:, None], x, -x) for x in parts), 2)
    assert (pool.rows[:, 0] == pool.given).all() and (pool.given == -pool.sizes).all()
    assert (pool.total, len(np.unique(pool.rows))) == (5000, 400)
    assert np.histogram(pool.rows, 4, (0, 5000))[0].min() > 75


@pytest.mark.parametrize("temperature", [0.1, 1, 40])
def test_calibration_finds_the_temperature_that_made_the_labels(temperature):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (4000, 5))
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    assert best_temperature(logits * temperature, truth, 4000) == pytest.approx(temperature, 0.15)


def test_a_few_right_answers_do_not_prove_certainty():
    def confidence(count):
        scores, truth = np.tile([[3.0, 0]], (count, 1)), np.zeros(count, int)
        return softmax(scores[0] / best_temperature(scores, truth, count))[0]

    assert confidence(6) == pytest.approx(6 / 7, abs=0.03) and confidence(500) > 0.99
    scores = np.random.default_rng(0).normal(0, 100, (50, 4))
    assert softmax(scores / cautious_temperature(scores), 1).max(1).mean() == pytest.approx(0.625)
