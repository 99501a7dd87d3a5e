"""In user space, the slot function agrees with CLUSTER KEYSLOT."""

import contextlib
import ctypes
import itertools
import random

from lab.gateway import Connection
from lab.machine import compile_c


def test_generated_binary_keys(cluster, tmp_path):
    compile_c("-O2", "-shared", "-fPIC", "-Iinclude", "-Iuser", "user/redis/key.c",
              "-o", tmp_path / "slot.so")
    library, rng = ctypes.CDLL(str(tmp_path / "slot.so")), random.Random(1)
    keys = [bytes(key) for n in range(7) for key in itertools.product(b"{}|\0", repeat=n)]
    keys += [bytes(rng.choices(b"{}" * braces + bytes(range(256)), k=length))
             for length in range(300) for braces in (0, 1, 5, 50) for _ in range(4)]
    with contextlib.closing(Connection(cluster.nodes[0].port)) as node:
        expected = node.pipeline([("CLUSTER", "KEYSLOT", key) for key in keys])
    assert [library.key_slot(key, ctypes.c_size_t(len(key))) for key in keys] == expected
