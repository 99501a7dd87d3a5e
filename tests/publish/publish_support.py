"""Backends on loopback, and configs that publish them."""

import socket

from lab.process import wait_until

KEYS = [f"/{'img/' * (number % 13)}{number}.png" for number in range(3000)]
RING = "rings/web.ring"
QUICK = {"tcp": True, "interval": "50ms", "timeout": "10s", "rise": 1, "fall": 1}


class Server:
    """Passes TCP checks while it is started, and keeps its port while it is not."""

    def __init__(self, host="127.0.0.1"):
        self.family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.holder = self.bound((host, 0))
        port = self.holder.getsockname()[1]
        self.address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        self.start()

    def bound(self, address):
        made = socket.socket(self.family)
        made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        made.bind(address)
        return made

    def start(self):
        self.listener = self.bound(self.holder.getsockname())
        self.listener.listen(4096)

    def stop(self):
        self.listener.close()

    def close(self):
        self.stop()
        self.holder.close()


def config_of(servers, **pool):
    backends = [getattr(server, "address", server) for server in servers]
    return {"pools": [{"name": "web", "health": QUICK, "backends": backends, **pool}],
            "services": [{"name": "www", "pool": "web", "publish": RING}]}


def planned(publisher, config, *options):
    """The owners of KEYS, by `ring lookup`."""
    lines = publisher.ringlb("ring", "lookup", publisher.write_config(config, "planned.yaml"),
                             "web", *options, input="".join(f"{key}\n" for key in KEYS)).stdout
    return [line.split()[-1] for line in lines.splitlines()]


def moved_from(before, after):
    """What the previous owners should be."""
    return [old if old != new else None for old, new in zip(before, after)]


def follow_until(ring, condition, what):
    def check():
        ring.refresh()
        return condition()
    wait_until(check, what, 30)


def wait_for_health(ring, server, up):
    follow_until(ring, lambda: ring.backends[server.address].up == up,
                 f"{server.address} to be {'up' if up else 'down'}")
