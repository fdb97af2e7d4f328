import numpy as np

from ncekit.nce.points import distinct_row_ids


def test_copies_are_numbered_as_numpy_numbers_them():
    rows = np.random.default_rng(0).integers(-3, 3, (100, 3)) / 2
    np.testing.assert_array_equal(
        distinct_row_ids(rows), np.unique(rows, False, True, axis=0)[1].ravel()
    )


def test_where_most_rows_recur_each_is_its_own_draw():
    assert distinct_row_ids(np.array([[0.0], [1], [0], [1]])).tolist() == [0, 1, 2, 3]
