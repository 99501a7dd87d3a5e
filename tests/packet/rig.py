"""A real controller in a lab host, whose attached programs are run on single frames.

    router ── eth0 (MTU 9000) ── lb ── eth1 (MTU 1500)

Neighbours are static, so none of them has to exist.
"""

import bisect
import collections
import contextlib
import ctypes
import itertools
import os
import time
import zlib

from frames import HEADER_SIZES, TAGS, TCP, Packet, ethernet, family_of, packed, tunnel
from lab import VIPS, Balancer, endpoint

DROP, PASS, TX, REDIRECT = 1, 2, 3, 4
MACS = {"eth0": "02:00:00:01:00:01", "eth1": "02:00:00:02:00:01"}
HERE = {4: "10.1.0.1", 6: "fd00:1::1"}
HERE_ON_ETH1 = {4: "10.2.0.1", 6: "fd00:2::1"}
ROUTER = {4: "10.1.0.254", 6: "fd00:1::fe"}
ROUTER_MAC = "02:bb:00:00:00:fe"
CLIENT = {4: "198.51.100.7", 6: "2001:db8:c::7"}
NEAR = {4: [f"10.1.0.{n}" for n in range(101, 109)],
        6: [f"fd00:1::{n:x}" for n in range(101, 109)]}
ON_ETH1 = {4: "10.2.0.111", 6: "fd00:2::6f"}
# Behind the router, on a route with an MTU of 1400.
NARROW = {4: "198.18.0.1", 6: "2001:db8:b::1"}
NARROW_MTU = 1400
NEIGHBOURS = {"eth0": [*ROUTER.values(), *NEAR[4], *NEAR[6]], "eth1": [*ON_ETH1.values()]}
FAMILIES = (4, 6)
# Each way of forwarding, with the family of the VIP and that of the backends.
DIRECT = list(itertools.product(["l2", "ipip", "gue"], FAMILIES, FAMILIES))
TUNNELS = [mix for mix in DIRECT if mix[0] != "l2"]
EVERY_MODE = [*DIRECT, ("nat", 4, 4), ("nat", 6, 6)]

libbpf = ctypes.CDLL("libbpf.so.1", use_errno=True)
libbpf.bpf_prog_test_run_opts.argtypes = ctypes.c_int, ctypes.c_void_p
_ports = itertools.cycle(range(1024, 65536))


class RunOptions(ctypes.Structure):
    _fields_ = [("sz", ctypes.c_size_t), ("data_in", ctypes.c_char_p),
                ("data_out", ctypes.c_void_p), ("size_in", ctypes.c_uint32),
                ("size_out", ctypes.c_uint32), ("ctx_in", ctypes.c_void_p),
                ("ctx_out", ctypes.c_void_p), ("ctx_size_in", ctypes.c_uint32),
                ("ctx_size_out", ctypes.c_uint32), ("retval", ctypes.c_uint32),
                ("repeat", ctypes.c_int)]


class Program:
    """Runs in the calling thread's network namespace."""

    def __init__(self, number):
        self.descriptor = libbpf.bpf_prog_get_fd_by_id(number)
        self.out = ctypes.create_string_buffer(1 << 16)
        self.options = RunOptions(ctypes.sizeof(RunOptions), data_out=ctypes.addressof(self.out))

    def run(self, frame, direct=None):
        """`direct` is the size of the first buffer, which takes Linux 6.18."""
        options = self.options
        context = (ctypes.c_uint32 * 6)(0, direct or 0)
        options.ctx_in, options.ctx_size_in = (
            (None, 0) if direct is None else (ctypes.addressof(context), ctypes.sizeof(context)))
        options.data_in, options.size_in, options.size_out = frame, len(frame), len(self.out)
        assert libbpf.bpf_prog_test_run_opts(self.descriptor, ctypes.addressof(options)) == 0
        return options.retval, ctypes.string_at(self.out, options.size_out)

    def close(self):
        os.close(self.descriptor)


class Ketama:
    """nginx's ring. Tests use it where they must know each flow's backend in advance."""

    def __init__(self, backends, points=160):
        owners = {}
        for backend in backends:
            address, name = ((backend, backend) if isinstance(backend, str)
                             else (backend["address"], backend["name"]))
            host, _, port = name.rpartition(":")
            key = f"{host}\0{port}" if host and port.isdigit() else f"{name}\0"
            server, point = zlib.crc32(key.encode()), 0
            for _ in range(points):
                point = zlib.crc32(point.to_bytes(4, "little"), server)
                owners[point] = min(owners.get(point, (name, address)), (name, address))
        self.points = sorted(owners)
        self.owners = [owners[point][1] for point in self.points]

    def owner(self, position):
        return self.owners[bisect.bisect_left(self.points, position) % len(self.points)]


def pool(backends, name="web", **settings):
    return {"name": name, "ring": "ketama", "health": "none", "backends": backends, **settings}


def service(family, forward, name="www", port=80, **settings):
    return {"name": name, "listen": endpoint(VIPS[family], port), "protocol": ["tcp", "udp"],
            "pool": "web", "forward": forward, **settings}


def request(family, protocol=TCP, **fields):
    """A packet of a new flow."""
    return Packet(CLIENT[family], next(_ports), VIPS[family], 80, protocol).but(**fields)


def mac_of(address):
    known = any(address in addresses for addresses in NEIGHBOURS.values())
    return f"02:bb:00:00:00:{packed(address)[-1]:02x}" if known else ROUTER_MAC


def arriving(packet, interface="eth0", sender=ROUTER_MAC, **link):
    return ethernet(MACS[interface], sender, packet, **link)


def returning(packet, interface="eth0", **link):
    """The frame that takes a packet back to the router."""
    return ethernet(ROUTER_MAC, MACS[interface], packet, **link)


def leaving(forward, backend, inner, position, **gue):
    """The frame that takes a packet to a backend."""
    interface, here = ("eth1", HERE_ON_ETH1) if backend in ON_ETH1.values() else ("eth0", HERE)
    if forward in ("ipip", "gue"):
        inner = tunnel(forward, here[family_of(backend)], backend, bytes(inner), position, **gue)
    return ethernet(mac_of(backend), MACS[interface], inner)


def overhead(forward, outer):
    return {"ipip": HEADER_SIZES[outer], "gue": HEADER_SIZES[outer] + 28}.get(forward, 0)


def tags_for(forward):
    """The VLAN tags that a client's frames may have."""
    return [tags for tags in TAGS if forward != "nat" or len(tags) < 2]


class Rig:
    def __init__(self, lab, **settings):
        self.host = Balancer(lab, "lb", lab.switch(9000), lab.switch(1500))
        self.host.skip_dispatcher()
        self.host.ip(
            *(f"neighbour add {address} lladdr {mac_of(address)} dev {interface} nud permanent"
              for interface, addresses in NEIGHBOURS.items() for address in addresses),
            *(f"route add default via {ROUTER[family]}" for family in FAMILIES),
            *(f"route add {NARROW[n]} via {ROUTER[n]} mtu {NARROW_MTU}" for n in FAMILIES))
        self.settings = {"interfaces": list(MACS), "nat": {"flows": 1 << 16},
                         "tracked_flows": 1 << 14, **settings}
        self.programs = {}
        self.direct = None
        self.host.write_config(self.idle())
        self.start()
        lab.cleanup.callback(self.release)

    def idle(self):
        return {**self.settings, "pools": [pool(NEAR[4][-1:], "idle")],
                "services": [service(4, "l2", "idle", 9, pool="idle")]}

    def start(self):
        self.host.start(timeout=60)
        self.release()
        self.programs = {interface["name"]: Program(interface["program"])
                         for interface in self.host.status()["interfaces"]}

    def release(self):
        while self.programs:
            self.programs.popitem()[1].close()

    def change(self, pools, services, *options, **settings):
        config = {**self.settings, "pools": pools, "services": services, **settings}
        self.host.write_config(config)
        self.host.apply(config, "--force", *options)

    def configure(self, pools, services, **settings):
        """Unlike change(), leaves no arc moving and no flow remembered."""
        self.host.apply(self.idle(), "--force")
        self.change(pools, services, **settings)

    def serve(self, forward, family, backends, **settings):
        """One service on port 80. Returns its ring."""
        self.configure([pool(backends)], [service(family, forward, **settings)])
        return Ketama(backends)

    def run(self, frame, interface="eth0"):
        direct = None if self.direct is None else min(self.direct, len(frame))
        return self.programs[interface].run(frame, direct)

    def send(self, packet, interface="eth0", **link):
        return self.run(arriving(packet, interface, **link), interface)

    def passes(self, packet, **link):
        return self.send(packet, **link) == (PASS, arriving(packet, **link))

    @staticmethod
    def renew_errors():
        """Waits out a tick, after which every CPU has its whole allowance of ICMP errors again."""
        time.sleep(0.3)

    def counters(self):
        status = self.host.status()
        return collections.Counter(status["drops"] | status["events"])

    @contextlib.contextmanager
    def counting(self, **expected):
        """No drop but those named may be counted in the block. Events are checked if named."""
        before = self.counters()
        yield
        status = self.host.status()
        counted = {name: value - before[name]
                   for name, value in (status["drops"] | status["events"]).items()
                   if name in expected or (name in status["drops"] and value != before[name])}
        assert counted == expected
