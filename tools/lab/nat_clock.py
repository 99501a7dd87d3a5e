"""Makes a balancer's NAT entries older, so that a test need not wait out their timeouts."""

import ctypes
import mmap
import os
import struct
import time

from lab.balancer import Balancer
from lab.soak import inner_maps

# The layout of include/table.h.
TICK_SECONDS = (1 << 28) / 1e9
BUCKET_BYTES, TAGS_AT, ENTRIES_AT, WAYS, ENTRY_BYTES = 4224, 64, 128, 64, 64
PROTOCOL_AT, DEADLINE_AT, YIELDS_AT = 36, 40, 48
UDP = 17


def pass_time(balancer: Balancer, seconds: float) -> None:
    """Has the effect of so much silence on every entry. No packet may be under way.

    An entry that would have expired does so within a tick from now.
    """
    libbpf, ticks = ctypes.CDLL("libbpf.so.1"), int(seconds / TICK_SECONDS)
    (number,) = (one["id"] for one in inner_maps(balancer) if one["name"] == "ringlb_nat")
    descriptor = libbpf.bpf_map_get_fd_by_id(number)
    flows = balancer.status()["flows"]["nat"]
    with mmap.mmap(descriptor, flows["bytes"]) as table:
        # The reply index follows the entries' buckets. The first array has at most 1,024 of those.
        for bucket in range(0, min(flows["size"] // 32, 1024) * BUCKET_BYTES, BUCKET_BYTES):
            for way, tag in enumerate(table[bucket + TAGS_AT:bucket + TAGS_AT + WAYS]):
                entry = bucket + ENTRIES_AT + way * ENTRY_BYTES
                if tag and read(table, entry + DEADLINE_AT) > now():
                    turn_back(table, entry + DEADLINE_AT, ticks, now() + 1)
                    if table[entry + PROTOCOL_AT] == UDP:
                        turn_back(table, entry + YIELDS_AT, ticks, 0)
    os.close(descriptor)


def now() -> int:
    """Read afresh each time: the controller overlooks a deadline from before its last pass."""
    return int(time.monotonic() / TICK_SECONDS)


def read(table: mmap.mmap, offset: int) -> int:
    return int(struct.unpack_from("I", table, offset)[0])


def turn_back(table: mmap.mmap, offset: int, ticks: int, least: int) -> None:
    struct.pack_into("I", table, offset, max(read(table, offset) - ticks, least))
