from types import SimpleNamespace

import numpy as np
import pytest

from ncekit import processes
from ncekit.data import scratch
from ncekit.data.recordings import consecutive_share


@pytest.mark.parametrize("seed", range(8))
def test_shares_cover_the_archive_once(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    lengths, size = rng.lognormal(2, 2, rng.integers(1, 30)), int(rng.integers(1, 6))
    recordings, runs, covered = [SimpleNamespace(seconds=x) for x in lengths], [], []
    for rank in range(size):
        monkeypatch.setattr(processes, "_groups", [processes.ProcessGroup(rank, size)])
        runs += consecutive_share(recordings)
        covered.append(np.zeros(len(lengths)))
        for number, start, stop in scratch.balanced_share(
            [(n, 0, x) for n, x in enumerate(lengths)]
        ):
            covered[-1][number] += stop - start
    assert runs == list(range(len(lengths)))
    np.testing.assert_allclose(np.sum(covered, 0), lengths)
    assert np.sum(covered, 1).min() > lengths.sum() / size / 2
