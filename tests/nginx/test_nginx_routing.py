"""Which backend a request goes to, and what a change of the ring does."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from nginx_support import (CLOSED_PORT, KEYS, PORT, RING, SILENT_PORT, Client, SilentBackends,
                           addresses, config, front)

from lab import wait_until

pytestmark = pytest.mark.bpf


def beside_stock(weights, key="$request_uri"):
    """Port 8001 serves the same backends by nginx's own `hash`."""
    servers = "".join(f"server {address} weight={weight} max_fails=0;"
                      for address, weight in sorted(weights.items()))
    return front(f"ringlb {RING} {key};", http=f"""
        upstream stock {{ hash {key} consistent; {servers} }}
        server {{ listen 8001; add_header Tried $upstream_addr always;
                  location / {{ proxy_pass http://stock; }} }}""")


def ketama(weights):
    return config([{"address": address, "weight": weight} for address, weight in weights.items()],
                  ring="ketama")


@pytest.mark.parametrize("weights", [
    {f"127.0.1.{n}:{PORT}": 1 + n % 7 for n in range(1, 41)},
    {f"[fd00::{n}]:{PORT}": n for n in range(1, 5)},
    {"127.0.1.1": 2, "127.0.1.2": 1, "127.0.1.3:80": 1},
], ids=["weights", "ipv6", "no-port"])
def test_ketama_agrees_with_nginx_key_for_key(router, weights):
    router.ip(*(f"address add fd00::{n}/128 dev lo" for n in range(1, 5)))
    router.start(ketama(weights))
    keys = [f"/{'x' * (n % 50)}/%C3%A9?v={n}" for n in range(300)]
    owners = router.serve(beside_stock(weights)).owners(keys)
    assert owners == Client(router, 8001).owners(keys)
    assert len(set(owners)) > len(weights) * 0.7


def test_retries_walk_the_ring_as_nginx_does(router):
    weights = dict.fromkeys(addresses(5) + addresses(3, CLOSED_PORT), 1)
    router.start(ketama(weights))
    ours, stock = router.serve(beside_stock(weights)), Client(router, 8001)
    answers = [ours.get(key) for key in KEYS]
    assert [answer.tried for answer in answers] == [stock.get(key).tried for key in KEYS]
    assert {len(answer.tried) for answer in answers} >= {1, 2, 3}
    assert all(answer.tried[-1] == f"{answer.body}:{PORT}" for answer in answers)


def test_an_empty_key_is_spread_by_weight(router):
    light, heavy = addresses(2)
    router.start(config([{"address": light}, {"address": heavy, "weight": 3}]))
    client = router.serve(front(f"ringlb {RING} $arg_key;"))
    # Six standard deviations.
    assert Counter(client.owners(["/"] * 600))[heavy] == pytest.approx(450, abs=64)


def test_next_upstream_tries_each_live_backend_once(router):
    backends = addresses(30)
    router.start(config(backends))
    router.ringlb("backend", "drain", "web", backends[0])
    client = router.serve(front(server="""
        location /missing { proxy_pass http://web; proxy_next_upstream http_404; }
        location /missing/few { proxy_pass http://web; proxy_next_upstream http_404;
                                proxy_next_upstream_tries 3; }"""))
    answer = client.get("/missing")
    assert sorted(answer.tried) == sorted(backends[1:])
    assert (answer.status, f"{answer.body}:{PORT}") == (404, answer.tried[-1])
    assert len(client.get("/missing/few").tried) == 3


def test_a_backend_that_times_out_is_passed_over(router):
    silent, (answering,) = SilentBackends(router), addresses(1)
    router.start(config([answering, *addresses(1, SILENT_PORT)]))
    key = next(key for key, owner in zip(KEYS, router.ring_owners()) if owner != answering)
    client = router.serve(front(f"ringlb {RING} $arg_key;", server="proxy_read_timeout 2s;"))
    assert client.get(f"/?key={key}").tried == [silent.accept(), answering]
    assert client.get(f"/?key={key}").tried == [answering]

    router.ringlb("backend", "remove", "web", answering)
    silent.answer_all()
    client.send(f"/?key={key}")
    assert silent.accept() == f"127.0.1.1:{SILENT_PORT}", "it is used if there is no other"


def test_a_retry_uses_the_ring_of_its_own_moment(router):
    silent = SilentBackends(router)
    first, second, third = addresses(2, SILENT_PORT) + addresses(1)
    router.start(config([first, second]))
    client = router.serve()
    client.send("/")
    chosen = silent.accept()
    router.apply(config([chosen, third]))
    silent.waiting[0].close()
    assert client.receive().tried == [chosen, third]


def test_every_worker_follows_each_change_with_no_failed_request(router):
    backends = addresses(6)
    router.start(config(backends[:3]))
    router.serve(workers=3)
    workers, clients = router.nginx.workers(), router.client_of_each_worker()
    done, keys = threading.Event(), KEYS[:40]

    def keep_busy(client):
        while not done.wait(0.005):
            client.owners(keys[:5])

    with ThreadPoolExecutor() as pool:
        load = [pool.submit(keep_busy, client) for client in router.client_of_each_worker()]
        try:
            for changed in config(backends), config(backends[3:]), config(backends, ring="ketama"):
                router.apply(changed)
                wanted = router.ring_owners(keys)
                assert all(client.owners(keys) == wanted for client in clients)
            router.ringlb("backend", "drain", "web", wanted[0])
            assert all(wanted[0] not in client.owners(keys) for client in clients)
        finally:
            done.set()
    for busy in load:
        busy.result()
    assert router.nginx.workers() == workers


def test_workers_share_one_copy_and_drop_old_ones(router):
    router.start(config(addresses(3)))
    router.serve(workers=2)
    clients = router.client_of_each_worker()
    for count in 4, 5, 6:
        router.apply(config(addresses(count)))
        for client in clients:
            client.get()
    inode = str(router.path(RING).stat().st_ino)
    for pid in router.nginx.workers():
        maps = [line.split() for line in Path(f"/proc/{pid}/maps").read_text().splitlines()]
        assert [(m[1], m[4]) for m in maps if RING in m] == [("r--s", inode)]


def test_health_checks_reach_nginx(router):
    live, dead = addresses(2), addresses(1, CLOSED_PORT)
    router.start(config(live + dead, health={"http": "/", "interval": "100ms", "timeout": "5s"}))
    client = router.serve()
    wait_until(lambda: all(len(client.get(key).tried) == 1 for key in KEYS[:30]), "the failover")
    assert set(client.owners()) == set(live)


def test_previous_is_the_owner_before_the_latest_change(router):
    router.start(config(addresses(3)))
    client = router.serve(front(server="""
        location /named/ { set $name web; proxy_pass http://$name; }
        location /shown/ { return 200 "$ringlb_previous"; }"""))
    keys = [folder + key for folder in ("", "/named") for key in KEYS[:40]]
    shown = ["/shown" + key for key in KEYS[:40]]

    def previous():
        return [client.get(key, {"Previous": "forged"}).headers["Previous-Seen"] for key in keys]

    old, old_shown = client.owners(keys), router.ring_owners(shown)
    assert set(previous()) == {None}
    router.apply(config(addresses(6)), "--percent", "30")
    for percent in 60, 100:
        router.ringlb("migrate", percent)
        wanted = [was if was != now else None for was, now in zip(old, client.owners(keys))]
        assert previous() == wanted
        assert len(set(wanted)) == 4
    assert [client.get(key).body for key in shown] == [
        was if was != now else "" for was, now in zip(old_shown, router.ring_owners(shown))]
