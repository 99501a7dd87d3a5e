"""libringlb by itself: rings in memory, threads, and files that it must refuse."""

import bisect
import errno
import os
import signal
import socket
import struct
import subprocess
import zlib
from pathlib import Path

import pytest
import xxhash
from publish_support import KEYS, RING, config_of, planned

from lab.libringlb import Ring
from lab.machine import ROOT, compile_c
from lab.process import wait_until

# A migration from ketama to balanced at 40%, as the first release of the format wrote it.
VERSION_1 = ROOT / "tests/fuzz/corpus/published/migrating"
READER_KEYS = ["/each/prefix/of/this/text/is/a/key.html"[:size] for size in range(40)]


def addresses(count):
    return [f"10.0.{number // 250}.{number % 250 + 1}:80" for number in range(count)]


@pytest.mark.parametrize("count", [1, 10, 300])
def test_ketama_in_memory_follows_the_published_algorithm(count):
    servers = [(address, number % 2 + 1) for number, address in enumerate(addresses(count))]
    points = []
    for address, weight in servers:
        base, point = zlib.crc32(address.replace(":", "\0").encode()), 0
        for _ in range(160 * weight):
            point = zlib.crc32(point.to_bytes(4, "little"), base)
            points.append((point, address))
    points.sort()
    starts = [bisect.bisect_left(points, (zlib.crc32(key.encode()), "")) for key in KEYS]
    ring = Ring.build("ketama", servers)
    assert ring.owners(KEYS) == [points[start % len(points)][1] for start in starts]
    for key, start in zip(KEYS[:50], starts):
        onwards = dict.fromkeys(points[(start + n) % len(points)][1] for n in range(99))
        assert ring.choices(key, 3) == list(onwards)[:3]
    assert sorted(ring.choices("", 999)) == sorted(addresses(count))
    assert not ring.refresh() and ring.previous(KEYS[:1]) == [None] and ring.generation == 0


def test_balanced_in_memory_is_the_controllers(publisher):
    ring = Ring.build("balanced", [(address, 1) for address in addresses(7)], points=16)
    assert ring.owners(KEYS) == planned(publisher, config_of(addresses(7), points=16))


def test_addresses_become_socket_addresses():
    texts = ["192.0.2.1:80", "192.0.2.1", "[2001:db8::1]:443", "2001:db8::1", "cache:80", "[::1"]
    found = Ring.build("ketama", [(text, 1) for text in texts]).backends
    ipv4, ipv6 = socket.inet_aton("192.0.2.1"), socket.inet_pton(socket.AF_INET6, "2001:db8::1")
    assert [found[text].sockaddr[2:] for text in texts] == [
        struct.pack("!H4s8x", 80, ipv4), struct.pack("!H4s8x", 0, ipv4),
        struct.pack("!H4x16s4x", 443, ipv6), struct.pack("!H4x16s4x", 0, ipv6), b"", b""]


@pytest.mark.parametrize("servers, points, words", [
    ([], 0, "1 to 65535 servers"), ([("a", 0)], 0, "weight 0"), ([("a", 65536)], 0, "at most"),
    ([("a", 1), ("a", 2)], 0, "duplicate server a"), ([("a", 65535)], 65535, "lower `points`")])
def test_bad_servers_are_refused(servers, points, words):
    with pytest.raises(OSError, match=words):
        Ring.build("ketama", servers, points)


def test_version_1_is_still_read():
    ring = Ring.open(VERSION_1)
    old = Ring.build("ketama", [(address, 1) for address in addresses(2)], 4).owners(KEYS)
    new = Ring.build("balanced", [(address, 1) for address in addresses(3)], 4).owners(KEYS)
    cut = [ring_position(key) < 0.4 for key in KEYS]
    assert ring.owners(KEYS) == [pair[moved] for *pair, moved in zip(old, new, cut)]


def ring_position(key):
    return (xxhash.xxh3_64_intdigest(key) >> 32) / 2**32


def test_any_damage_is_refused(tmp_path):
    whole, path = VERSION_1.read_bytes(), tmp_path / "ring"
    # Bytes 9 to 11 would make it newer, and no answer depends on those from there to 23.
    flipped = [whole[:n] + bytes([whole[n] ^ 1]) + whole[n + 1:] for n in range(len(whole))
               if not 9 <= n < 24]
    for damaged in *flipped, *(whole[:n] for n in range(len(whole))), whole + b"\0":
        path.unlink(missing_ok=True)
        path.write_bytes(damaged)
        with pytest.raises(OSError) as refusal:
            Ring.open(path)
        assert refusal.value.errno == errno.EBADMSG and str(path) in str(refusal.value)


def test_what_is_no_ring_of_ours_is_refused(tmp_path):
    whole = VERSION_1.read_bytes()
    (tmp_path / "newer").write_bytes(whole[:8] + struct.pack("<I", 2) + b"anything")
    os.mkfifo(tmp_path / "pipe")
    for name, code in [("newer", errno.ENOTSUP), ("pipe", errno.EBADMSG), (".", errno.EBADMSG),
                       ("missing", errno.ENOENT)]:
        with pytest.raises(OSError) as refusal:
            Ring.open(tmp_path / name)
        assert refusal.value.errno == code


def test_the_header_is_also_cplusplus():
    subprocess.run(["clang-19", "-x", "c++", "-std=c++11", "-fsyntax-only", "-pedantic-errors",
                    ROOT / "user/lib/ringlb.h"], check=True, timeout=60)


@pytest.fixture(scope="module")
def reader(ringlb, tmp_path_factory):
    path = tmp_path_factory.mktemp("reader") / "reader"
    compile_c("-D_GNU_SOURCE", "-Iuser", "tests/publish/reader.c", ringlb.parent / "libringlb.a",
              "-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=aligned_alloc", "-o", path)
    return path


def test_a_lookup_makes_no_allocation_or_system_call(reader, publisher, publish, servers, tmp_path):
    publish(config_of(servers[:3], ring="ketama"))
    publisher.apply(config_of(servers, ring="ketama", points=1000))
    for path in publisher.home / RING, VERSION_1:
        assert [subprocess.run([reader, path, extra], cwd=tmp_path, timeout=60).returncode
                for extra in ("nothing", "allocate", "call")] == [0, 3, -signal.SIGSYS]


def test_other_bus_errors_are_still_fatal(reader, tmp_path):
    assert subprocess.run([reader, VERSION_1, "bus-error"], cwd=tmp_path,
                          timeout=60).returncode == -signal.SIGBUS


def test_threads_see_only_whole_versions(reader, publisher, publish, servers, tmp_path):
    configs = [config_of(servers[:3]), config_of(servers[2:], ring="ketama")]
    ring, whole, output = publish(configs[0]), set(), tmp_path / "output"
    with output.open("w") as file, subprocess.Popen([reader, publisher.home / RING, "threads"],
                                                    stdin=subprocess.PIPE, stdout=file) as threads:
        for turn in range(1, 13):
            whole.add(" ".join(ring.owners(READER_KEYS)))
            wait_until(lambda: output.read_text().count("\n") == 4 * turn, "each thread to follow")
            publisher.apply(configs[turn % 2])
            assert ring.refresh()
        wait_until(lambda: Path(f"/proc/{threads.pid}/maps").read_text().count(RING) == 1,
                   "the threads to share one mapping")
    assert threads.returncode == 0
    assert set(output.read_text().splitlines()) == whole and len(whole) == 2
