"""What ncekit sees in a table or a log, found through its public calls alone."""

import re
import warnings
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace

import numpy as np
import pandas as pd
from sounds import RATE

import ncekit


def log(path, **settings):
    """Inspect one log, and join what is found of its file and of its columns."""
    found = ncekit.inspect(path, kind="series", **settings)
    for cause in found.causes.values():
        raise ncekit.InputError(cause)
    [file] = found.files
    start = file.start and pd.Timestamp(file.start)
    return SimpleNamespace(**vars(file) | vars(found.columns) | {"start": start})


def classic(data, **settings):
    """Fit the classic features, whose frames of a series are its samples, standardised."""
    return ncekit.load("classic").set_params(kind="series", **settings).fit(data)


def assert_samples(data, expected, atol=1e-5, **settings):
    """Check a series' samples against arrays, in units of each channel's deviation."""
    model = classic(data, **settings)
    found, wanted = (model.transform(x, per="frame") for x in (data, expected))
    np.testing.assert_allclose(found, wanted, atol=atol)
    return model


def assert_numbers(table, expected, message=""):
    """Check a table's columns of numbers, by the mean and covariance of its complete rows."""
    found, wanted = (ncekit.fit_noise(x, "gaussian") for x in (table, expected))
    points = wanted.sample([3])
    np.testing.assert_allclose(
        found.log_prob(points), wanted.log_prob(points), 1e-9, 1e-9, err_msg=message
    )


@cache
def _log_mel(rate):
    return ncekit.load("classic").set_params(rate=rate).fit([np.zeros(rate)])


def heard(data, rate=RATE):
    """Return the log-mel frames of sound, which change with any sample. Arrays are at `rate`."""
    return _log_mel(rate).transform(data, per="frame")


@contextmanager
def told():
    """Yield a list that gets the block's warnings when it ends."""
    with warnings.catch_warnings(record=True, action="always", category=Warning) as caught:
        yield (said := [])
    said += [str(x.message) for x in caught if x.category is ncekit.InputWarning]


def rows_named(messages):
    """Count the rows that warnings name, as in "rows 3 to 9" or "12 rows (from row 4)"."""
    text, count = " ".join(messages), 0
    for many, first, last, listed in re.findall(
        r"(\d+) rows \(from row \d+\)|rows (\d+) to (\d+)|rows? (\d+(?:, \d+)*)", text
    ):
        count += int(many or 0) + len(listed.split()) + (int(last) - int(first) + 1 if last else 0)
    return count
