"""From the scores of rows to those of frames and of faults."""

from types import SimpleNamespace

import numpy as np
import pytest

from ncekit.data.recordings import Log
from ncekit.monitoring.baselines import EventScores, LabelledLog, _events
from ncekit.monitoring.scoring import by_frame


@pytest.mark.parametrize("hop", [1, 7, 5000])
def test_a_frame_takes_its_most_surprising_row_in_a_long_log(hop):
    count = 35_000
    surprise = np.random.default_rng(hop).permutation(count).astype(np.float32)
    log = Log(np.arange(count, dtype=float), np.zeros((count, 1)), 1.0)
    found = SimpleNamespace(recording=SimpleNamespace(log=log))
    frames, rows = by_frame(SimpleNamespace(rate=1.0, hop=hop), found, surprise)
    assert frames.tolist() == [*range(count // hop)]
    np.testing.assert_array_equal(surprise[rows], surprise.reshape(-1, hop).max(1))


@pytest.mark.parametrize(
    ("raised", "found", "false_alarms"),
    [(range(1000), 0, 1), (range(250, 1000), 1, 0), ([210, 220, 230], 1, 0), ([], 0, 0)],
)
def test_an_alarm_finds_only_the_fault_in_which_it_begins(raised, found, false_alarms):
    rows = np.arange(1000)
    is_fault, is_raised = np.isin(rows // 100, (2, 6)), np.isin(rows, raised)
    scored = LabelledLog(rows[:, None], is_fault, 1.0 * is_raised, is_raised)
    assert _events([scored], [is_raised]) == EventScores(2, found, false_alarms)
