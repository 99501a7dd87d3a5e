"""A short run of `make churn`."""

import pytest

from lab.churn import Settings, churn


@pytest.mark.timeout(240)
@pytest.mark.parametrize("flood", [0, 4000])
@pytest.mark.long
def test_random_changes_break_no_connection(make_site, flood):
    settings = Settings(seed=1 + flood, connections=600, changes=40, flow_timeout=3, pause=0.1,
                        flood=flood)
    assert "0 broke" in churn(make_site(backends=6), settings)
