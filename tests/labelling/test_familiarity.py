"""Flagging unfamiliar items, on features whose classes are known by construction."""

from dataclasses import replace

import numpy as np
import pytest
from stored import STORED

from ncekit import InputError
from ncekit.labelling.familiarity import MAX_PROTOTYPES, Familiarity
from ncekit.outputs import folder

WIDTH = 24


def features(classes, rng):
    """Means by class, blurred most along two shared directions, and then deviations."""
    fixed = np.random.default_rng(0)
    centres, nuisance = fixed.normal(0, 1, (8, WIDTH)), fixed.normal(0, 1, (2, WIDTH))
    means = centres[classes] + rng.normal(0, 0.3, (len(classes), WIDTH))
    means += rng.normal(0, 0.7, (len(classes), 2)) @ nuisance
    return np.c_[means, rng.lognormal(0, 0.2, means.shape)].astype("f4")


def fitted(each, rng):
    classes = np.arange(6 * each) % 6
    return Familiarity.fit(features(classes, rng), classes, np.arange(len(classes)), WIDTH)


@pytest.mark.parametrize("each", [1, 2, 5, 30, 1000])
def test_few_ordinary_items_are_flagged_and_most_strange_ones_are(each):
    rng, shares = np.random.default_rng(each), []
    for _ in range(4 if each < 100 else 1):
        familiar = fitted(each, rng)
        ordinary, novel = (features(rng.integers(*x, 400), rng) for x in ((0, 6), (6, 8)))
        still, loud = ordinary * np.repeat([1, 0.05], WIDTH), ordinary * np.repeat([20, 1], WIDTH)
        shares.append([familiar.is_unfamiliar(x).mean() for x in (ordinary, still, loud, novel)])
        assert len(familiar.points) <= MAX_PROTOTYPES
    ordinary, still, loud, novel = np.mean(shares, 0)
    assert ordinary < 0.07 and min(still, loud) > 0.9
    assert each < 30 or novel > 0.8


def test_labels_that_are_all_alike_flag_only_what_differs():
    rows = np.ones((6, 4), "f4")
    familiar = Familiarity.fit(rows, np.arange(6) % 2, np.zeros(6, int), 2)
    assert familiar.is_unfamiliar(np.r_[rows[:1], 3 * rows[:1]]).tolist() == [False, True]


def test_stored_prototypes_of_the_wrong_shape_are_refused():
    stored = folder.read(STORED / "format-1/classifier")
    weights = fitted(2, np.random).weights()
    assert Familiarity.restore(stored, 2 * WIDTH) is None
    assert Familiarity.restore(replace(stored, arrays=weights), 2 * WIDTH)
    for name in weights:
        for wrong in (weights[name][None], np.array(weights[name].sum())):
            with pytest.raises(InputError, match="prototypes"):
                Familiarity.restore(replace(stored, arrays=weights | {name: wrong}), 2 * WIDTH)
