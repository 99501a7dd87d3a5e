"""A table of cases that each take a lab, shared out between `make test` and `make test-long`."""

import pytest


def sampled(names, cases, quick):
    """Like parametrize() with several names. Only the cases at the `quick` indexes are not long."""
    return pytest.mark.parametrize(names, [
        pytest.param(*case, marks=() if index in quick else pytest.mark.long)
        for index, case in enumerate(cases)])
