import numpy as np

from ncekit.monitoring.alarms import FEWEST_ALARMS, in_words, least_rate


def test_the_advised_rate_is_a_plain_number_that_the_data_bears_out():
    for days in 10 ** np.random.default_rng(0).uniform(-5, 5, 300):
        rate = least_rate(days)
        assert rate.replace(".", "").isdigit() and "e+" not in in_words(float(rate))
        assert FEWEST_ALARMS <= float(rate) * days < 1.02 * FEWEST_ALARMS
