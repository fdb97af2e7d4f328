"""Programs written against the release get the results that it gave."""

import numpy as np
import pytest
from release.digests import differences, digest, recorded
from release.jobs import JOBS, estimated

RESULTS = recorded("results")
# Between a processor's widest vector instructions and its plainest, no number moved by over 2e-5.
TOLERANCE = 5e-4


@pytest.mark.filterwarnings("ignore::ncekit.InputWarning")
@pytest.mark.parametrize("name", [name for name in RESULTS if name != "estimate"])
def test_a_job_gives_what_it_gave_in_the_release(name):
    found = list(differences(RESULTS[name], digest(JOBS[name]()), TOLERANCE, name))
    assert not found, "\n".join(found)


def test_an_estimate_is_within_its_error_of_the_releases():
    """The release didn't cross-fit, and so drew other noise."""
    then, now = RESULTS["estimate"], estimated()
    low, high = now.intervals().T
    assert (low < then["values"]["values"]).all() and (then["values"]["values"] < high).all()
    assert (now.names, now.converged, now.identified) == (then["names"], True, True)


def test_every_job_is_recorded():
    assert list(JOBS) == list(RESULTS)


@pytest.mark.parametrize(
    "change",
    [np.flipud, np.float64, np.transpose, lambda x: x + 0.01, lambda x: np.where(x > 2, np.nan, x)],
)
def test_a_changed_array_is_noticed(change):
    array = np.random.default_rng(1).normal(size=(40, 8)).astype(np.float32)
    assert not list(differences(digest(array), digest(array + 1e-6), TOLERANCE))
    assert list(differences(digest(array), digest(change(array)), TOLERANCE))
