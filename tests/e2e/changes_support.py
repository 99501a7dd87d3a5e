"""What the tests of the controller share."""

import copy
import socket
import struct
from collections import Counter

from lab import VIP4, wait_until

QUICK = {"interval": "50ms", "timeout": "500ms", "rise": 1, "fall": 2}
HTTP = {"http": "/healthz", **QUICK, "timeout": "3s"}


def owners(site, count=300, vip=VIP4, port=80):
    """Who answers a new connection from each of the same source ports."""
    found = []
    for source_port in range(20000, 20000 + count):
        connection = site.client.http(vip, port, source=("", source_port))
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        found.append(connection.get())
        connection.close()
    return found


def moves(before, after):
    return Counter((old, new) for old, new in zip(before, after) if old != new)


def pool_of(site, name="web"):
    return next(pool for pool in site.balancer.status()["pools"] if pool["name"] == name)


def column(site, key, pool="web"):
    return [backend.get(key) for backend in pool_of(site, pool)["backends"]]


def await_health(site, *health):
    wait_until(lambda: column(site, "health") == list(health), f"health to be {health}", 20)


def fingerprint(site):
    return site.balancer.status()["fingerprint"]


def refusal(site, *words):
    """The message of a command that fails and changes nothing."""
    before = fingerprint(site)
    done = site.balancer.ringlb(*words, check=False)
    assert (done.returncode, fingerprint(site)) == (1, before), done.stdout + done.stderr
    return done.stderr


def file_of(site, config):
    return site.balancer.write_config(config, "next.yaml")


def with_pool(config, **settings):
    changed = copy.deepcopy(config)
    changed["pools"][0].update(settings)
    return changed


def with_second(config, other, name="api", port=8080):
    """Adds the pool and the service of `other`, under that name."""
    service = other["services"][0] | {"name": name, "pool": name, "listen": f"{VIP4}:{port}"}
    return config | {"pools": [*config["pools"], other["pools"][0] | {"name": name}],
                     "services": [*config["services"], service]}


def await_log(site, text, count=1):
    wait_until(lambda: site.balancer.logs().count(text) >= count, f"the log to say {text!r}", 20)


def reboot(site):
    site.balancer.lose_kernel_state()
    site.balancer.start()


def start_trace(lb, *words):
    tracer = lb.spawn(lb.binary, "trace", *words)
    tracer.wait_until(lambda: "Tracing" in tracer.output(), "tracing starts")
    return tracer
