import pytest
from nginx_support import Router


@pytest.fixture
def router(lab):
    """Afterwards, checks that no worker crashed or leaked a socket, unless the test expects it."""
    made = Router(lab)
    yield made
    assert made.expects_crash or "[alert]" not in made.logs()
