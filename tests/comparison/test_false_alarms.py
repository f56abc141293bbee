"""Two outputs of one system should differ at p < 0.05 about one time in twenty."""

import pytest
from scoring_false_alarms import false_alarm_rates

PAIRS = 1000


@pytest.mark.slow
@pytest.mark.parametrize("test", ["randomisation", "bootstrap"])
def test_one_systems_outputs_raise_about_five_percent_false_alarms(make_albums, test):
    albums = make_albums(150)
    outputs = [albums.system(seed) for seed in range(6)]
    rates = false_alarm_rates(outputs, albums.humans, test=test, pairs=PAIRS, resamples=200)
    assert len(rates) == 7
    # Three and a half standard errors of a 5% rate.
    assert rates == pytest.approx(dict.fromkeys(rates, 0.05), abs=0.024)
