"""`bound=`: consistent hashing with bounded loads."""

import os
import signal
from collections import Counter

import pytest
from nginx_support import (KEYS, RING, SILENT_PORT, Client, SilentBackends, addresses, config,
                           front)

from lab import wait_until

pytestmark = pytest.mark.bpf

BOUNDED = front(f"ringlb {RING} $request_uri bound=1.25;")


def hold_hot_requests(router, silent, count):
    """Returns the clients, and the backends in the order that the requests reached them."""
    clients, reached = [Client(router) for _ in range(count)], []
    for client in clients:
        client.send("/hot")
        reached.append(silent.accept())
    return clients, reached


def test_a_hot_url_spills_to_the_next_owners_across_workers(router):
    silent = SilentBackends(router)
    router.start(config(addresses(7, SILENT_PORT)))
    router.serve(BOUNDED, workers=4)
    clients, reached = hold_hot_requests(router, silent, 60)
    silent.answer_all()
    assert len({client.receive().headers["Worker"] for client in clients}) > 1
    assert max(Counter(reached).values()) == 11, "1.25 * 60 / 7, rounded up"

    wait_until(lambda: not router.connections_to(SILENT_PORT), "the requests to end")
    silent.listener.close()
    order = Client(router).get("/hot").tried
    # Each went to the first in that order with room. Shares are not exact enough to judge a tie.
    loads = Counter()
    for total, backend in enumerate(reached, 1):
        limit = 1.25 * total / 7
        if abs(limit - round(limit)) > 0.02:
            assert backend == next(choice for choice in order if loads[choice] < limit)
        loads[backend] += 1


def test_the_bound_follows_weights(router):
    silent = SilentBackends(router)
    weights = dict(zip(addresses(3, SILENT_PORT), (1, 2, 5)))
    router.start(config([{"address": a, "weight": weight} for a, weight in weights.items()]))
    router.serve(BOUNDED, workers=2)
    clients = [Client(router) for _ in range(50)]
    for client in clients:
        client.send("/hot")
    loads = Counter(silent.accept() for _ in clients)
    assert all(loads[a] < 1.25 * 50 * weight / 8 + 1 for a, weight in weights.items())


def test_without_load_every_key_stays_with_its_owner(router):
    router.start(config(addresses(7)))
    assert router.serve(BOUNDED).owners() == router.ring_owners(KEYS)


@pytest.mark.parametrize("ending", ["answer", "client-leaves", "worker-crashes"])
def test_requests_stop_counting_however_they_end(router, ending):
    silent = SilentBackends(router)
    router.start(config(addresses(7, SILENT_PORT)))
    router.serve(BOUNDED)
    clients, first = hold_hot_requests(router, silent, 20)
    if ending == "answer":
        silent.answer_all()
    elif ending == "client-leaves":
        for client in clients:
            client.connection.close()
    else:
        router.expects_crash = True
        worker, = router.nginx.workers()
        os.kill(worker, signal.SIGKILL)
        router.nginx.wait_for_workers(other_than={worker})
    wait_until(lambda: not router.connections_to(SILENT_PORT), "the requests to end")
    assert hold_hot_requests(router, silent, 20)[1] == first


def test_loads_outlast_a_change_of_the_ring(router):
    silent = SilentBackends(router)
    router.start(config(addresses(7, SILENT_PORT), ring="ketama"))
    router.serve(BOUNDED)
    _clients, (owner,) = hold_hot_requests(router, silent, 1)
    other = next(address for address in addresses(7, SILENT_PORT) if address != owner)
    router.ringlb("backend", "remove", "web", other)
    assert hold_hot_requests(router, silent, 1)[1] != [owner]
