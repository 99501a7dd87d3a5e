import pytest
from publish_support import RING, Server

from lab.libringlb import Ring
from lab.publisher import Publisher


@pytest.fixture
def publisher():
    with Publisher() as made:
        yield made
        print(made.logs())


@pytest.fixture
def servers():
    made = [Server() for _ in range(5)]
    yield made
    for server in made:
        server.close()


@pytest.fixture
def publish(publisher):
    """Starts the controller on a config, and returns a reader of its ring."""
    def start(config):
        publisher.start(config)
        return Ring.open(publisher.home / RING)
    return start
