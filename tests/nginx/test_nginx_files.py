"""The directive, and ring files that are chosen by clients, missing or damaged."""

import os
import re
import shutil
from pathlib import Path
from urllib.parse import unquote_to_bytes

import pytest
from nginx_support import KEYS, RING, Client, addresses, config, front

from lab import wait_until
from lab.nginx import RINGS, Nginx, built_module

pytestmark = pytest.mark.bpf


def mapped_rings(router):
    worker, = router.nginx.workers()
    return Path(f"/proc/{worker}/maps").read_text().count(f" {RINGS}/")


def statuses(router, labels):
    """Of a request with each label, pipelined."""
    requests = [f"GET / HTTP/1.1\r\nHost: a\r\nLabel: {label}\r\n" for label in labels]
    found = []
    for start in range(0, len(requests), 50):
        with router.connect("127.0.0.1", 8000, timeout=60) as stream:
            batch = "\r\n".join(requests[start:start + 50]) + "Connection: close\r\n\r\n"
            stream.sendall(batch.encode())
            found += re.findall(rb"HTTP/1.1 (\d+)", b"".join(iter(lambda: stream.recv(65536), b"")))
    assert len(found) == len(requests)
    return set(map(int, found))


def replace_ring(router, content):
    router.path(f"{RING}.new").write_bytes(content)
    router.path(f"{RING}.new").chmod(0o644)
    router.path(f"{RING}.new").replace(router.path(RING))


def test_a_variable_chooses_the_ring(router):
    plain, certified = addresses(4)[:2], addresses(4)[2:]
    settings = config(plain + [{"address": address, "labels": ["pci"]} for address in certified])
    settings["services"].append({"name": "pci", "pool": "web", "require": ["pci"],
                                 "publish": f"{RINGS}/pci.ring"})
    router.start(settings)
    client = router.serve(front(f"ringlb {RINGS}/$http_label.ring $request_uri;"))
    assert set(client.owners(headers={"Label": "web"})) == set(plain + certified)
    assert set(client.owners(headers={"Label": "pci"})) == set(certified)
    refused = client.get("/", {"Label": "other"})
    assert (refused.status, refused.tried) == (502, ["web"])
    assert f"{RINGS}/other.ring" in router.nginx.log()


@pytest.mark.parametrize("template, good, bad", [
    ("$request_body", "web.ring", ["../web.ring", "sub/web.ring", "/web.ring", ".hidden", "..",
                                   "", "web.ring%00x", "x%0Aforged", "x" * 5000]),
    ("$request_body/web.ring", "sub", ["..", ".", "", "sub/..", "sub/../..", "web.ring%00"]),
    ("${request_body}.ring", "web", ["../web", "web.ring%00", ""]),
])
def test_no_text_leads_out_of_the_folder(router, template, good, bad):
    router.start(config(addresses(2)))
    router.path(f"{RINGS}/sub").mkdir(mode=0o755)
    for decoy in "/run/web.ring", f"{RINGS}/sub/web.ring", f"{RINGS}/.hidden", f"{RINGS}/.ring":
        shutil.copy(router.path(RING), router.path(decoy))
    # A body can hold any byte.
    client = router.serve(front(f'ringlb "{RINGS}/{template}" key;'))

    def status(name):
        return client.get("/", method="POST", body=unquote_to_bytes(name)).status
    assert {name: status(name) for name in bad} == dict.fromkeys(bad, 502)
    assert status(good) == 200
    assert "\nforged" not in router.nginx.log()


def test_names_of_missing_files_are_not_remembered(router):
    router.start(config(addresses(2)))
    router.serve(front(f"ringlb {RINGS}/$http_label key;"))
    worker, = router.nginx.workers()

    def held_after(names):
        assert statuses(router, [f"{n:0200}" for n in names]) == {502}
        return int(Path(f"/proc/{worker}/statm").read_text().split()[5])
    pages = held_after(range(50))
    files = len(os.listdir(f"/proc/{worker}/fd"))
    later_pages = held_after(range(50, 1500))
    wait_until(lambda: len(os.listdir(f"/proc/{worker}/fd")) <= files, "nginx closes its end")
    assert (later_pages - pages) * os.sysconf("SC_PAGESIZE") < 1450 * 200, "the names' own size"


@pytest.mark.long
def test_a_worker_maps_a_bounded_number_of_rings(router):
    router.start(config(addresses(2)))
    router.serve(front(f"ringlb {RINGS}/$http_label key;"))
    for n in range(4200):
        os.link(router.path(RING), router.path(f"{RINGS}/{n}"))
    assert statuses(router, [*range(4200), 0]) == {200}
    assert mapped_rings(router) == 4096


def test_nginx_may_start_first_and_outlives_the_controller(router):
    client = router.serve()
    assert "[warn]" in router.nginx.log() and RING in router.nginx.log()
    assert client.get().status == 502
    router.start(config(addresses(3)))
    owners = client.owners()
    router.kill()
    assert client.owners() == owners
    router.nginx.reload()
    client = Client(router)
    assert client.owners() == owners
    router.start()
    router.apply(config(addresses(1)))
    assert set(client.owners()) == set(addresses(1))


@pytest.mark.parametrize("spoil", [
    lambda router, good: router.path(RING).unlink(),
    lambda router, good: replace_ring(router, good[:len(good) // 2]),
    lambda router, good: router.path(RING).write_bytes(b""),
], ids=["deleted", "cut-short", "emptied-in-place"])
def test_a_spoiled_file_leaves_the_last_ring_in_use(router, spoil):
    router.start(config(addresses(3)))
    client = router.serve()
    owners = client.owners(KEYS[:20])
    router.stop()
    spoil(router, router.path(RING).read_bytes())

    def noticed():
        assert client.owners(KEYS[:20]) == owners
        return "keeping the last good ring" in router.nginx.log()
    wait_until(noticed, "the worker to notice")
    router.start(config(addresses(1)))
    wait_until(lambda: set(client.owners(KEYS[:20])) == set(addresses(1)), "the new ring")


def test_a_file_that_was_never_good_gives_502_until_it_is(router):
    router.start(config(addresses(3)))
    router.stop()
    good = router.path(RING).read_bytes()
    replace_ring(router, good[:-9] + bytes([good[-9] ^ 1]) + good[-8:])
    os.mkfifo(router.path(f"{RINGS}/pipe"), 0o666)
    client = router.serve(front(f"ringlb {RINGS}/$http_label key;"))
    assert [client.get("/", {"Label": name}).status for name in ("web.ring", "pipe")] == [502, 502]
    assert "damaged" in router.nginx.log()
    replace_ring(router, good)
    wait_until(lambda: client.get("/", {"Label": "web.ring"}).status == 200, "the good file")


def test_mistakes_in_the_directive_are_explained(router):
    for upstream, message in {
        "ringlb $ring $uri;": "must start with the rings' folder",
        f"ringlb {RING};": "invalid number of arguments",
        f"ringlb {RING} $uri bound=0.9;": '"bound=0.9": give a factor of 1 or more',
        f"ringlb {RING} $uri bound=;": "give a factor",
        f"ringlb {RING} $uri keepalive=-1;": '"keepalive=-1": give the number',
        f"ringlb {RING} $uri consistent;": "the options are keepalive=N and bound=FACTOR",
        f"ringlb {RING} $uri; ringlb {RING} $uri;": "is duplicate",
    }.items():
        verdict = Nginx(router, "front", front(upstream), built_module()).test()
        assert verdict.returncode == 1 and message in verdict.stderr, upstream


def test_lines_left_from_a_stock_upstream_do_no_harm(router):
    router.start(config(addresses(3)))
    client = router.serve(front(f"zone web 64k; server 127.0.9.9; "
                                f"ringlb {RING} $request_uri; keepalive 8;"))
    assert client.owners() == router.ring_owners()
    assert router.connections_to() == addresses(3)
    assert 'the servers of upstream "web"' in router.nginx.log()
