import numpy as np
from scipy.spatial import KDTree

from ncekit.evaluation.maps import make_map


def test_a_map_keeps_clusters_apart_that_its_first_columns_do_not():
    classes, rows = np.arange(30) % 3, np.random.default_rng(0).normal(size=(30, 20))
    rows[:, 2:] += 10 * np.eye(3).repeat(6, 1)[classes]
    found = make_map(rows, classes)
    nearest = KDTree(points := np.c_[found.x, found.y]).query(points, 2)[1][:, 1]
    assert np.array_equal(classes[nearest], found.colours)
