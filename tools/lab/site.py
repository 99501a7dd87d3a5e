"""The usual lab: a client, balancers and nginx backends, with the VIPs routed to the balancers.

    client ──────────────┬───────────┬─ inside ─┬──────┐
      or                lb1  ...    web1       web2   ...
    client ─ outside ─ router ─┘
"""

from collections.abc import Sequence
from typing import Any

from lab.backend import Backend
from lab.balancer import Balancer
from lab.host import Host
from lab.network import Lab, Nics

VIP4 = "203.0.113.1"
VIP6 = "2001:db8:f::1"
VIPS = {4: VIP4, 6: VIP6}
# All of these addresses reach the balancers, for labs that need more than one VIP.
VIP_PREFIXES = ("203.0.113.0/24", "2001:db8:f::/64")


def endpoint(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


class Site(Lab):
    """With `routed`, the client is behind a router. `edge` is whichever routes the VIPs."""

    def __init__(self, backends: int = 3, balancers: int = 1, routed: bool = False,
                 offload: bool = False, mtu: int = 1500, nics: Nics | None = None) -> None:
        super().__init__(offload, mtu, nics)
        self.inside = self.switch()
        self.outside = self.switch() if routed else self.inside
        self.client = self.host("client", self.outside)
        self.edge = self.router("router", self.inside, self.outside) if routed else self.client
        self.edge.sysctl({f"net.ipv{n}.fib_multipath_hash_policy": 1 for n in (4, 6)})
        if routed:
            self.client.use_gateway(self.edge.links[1])
        self.balancers: list[Balancer] = []
        self.backends: list[Backend] = []
        for _ in range(balancers):
            self.add_balancer()
        for _ in range(backends):
            self.add_backend()
        if balancers:
            self.route_vips(*self.balancers)

    @property
    def balancer(self) -> Balancer:
        return self.balancers[0]

    def add_balancer(self) -> Balancer:
        """It gets traffic once route_vips() names it."""
        self.balancers.append(Balancer(self, f"lb{len(self.balancers) + 1}", self.inside))
        self._route_back(self.balancers[-1])
        return self.balancers[-1]

    def add_backend(self) -> Backend:
        self.backends.append(Backend(self, f"web{len(self.backends) + 1}", self.inside))
        self._route_back(self.backends[-1])
        return self.backends[-1]

    def _route_back(self, host: Host) -> None:
        if self.edge is not self.client:
            host.use_gateway(self.edge.links[0])

    def route_vips(self, *balancers: Host, options: str = "") -> None:
        """Spreads flows over these balancers, as ECMP does."""
        for prefix in VIP_PREFIXES:
            self.edge.route(prefix, *(host.links[0] for host in balancers), options=options)

    def narrow(self, mtu: int) -> None:
        """The router forwards no more than this, either way, and says so to the sender."""
        self.route_vips(*self.balancers, options=f"mtu lock {mtu}")
        outside = f"dev {self.edge.links[1].name} mtu lock {mtu}"
        self.edge.ip(f"route replace {self.client.ip4} {outside}",
                     f"route replace {self.client.ip6} {outside}")

    def receive(self, *vips: str) -> None:
        """Prepares every backend for l2, ipip and gue. The default is VIP4 and VIP6."""
        for backend in self.backends:
            backend.receive(*(vips or (VIP4, VIP6)), sources=(self.inside.net4, self.inside.net6))

    def config(self, backends: Sequence[Host] | None = None, weights: Sequence[int] | None = None,
               family: int = 4, vip: str | None = None, port: int = 80, health: Any = "none",
               **service: Any) -> dict[str, Any]:
        """Pool "web", of the backends' addresses in `family`, and service "www", on that family's
        VIP unless another is given. Other keywords are the service's: forward="l2"."""
        members = self.backends if backends is None else backends
        pool = {"name": "web", "health": health, "backends": [
            {"address": host.address(family), "weight": weight}
            for host, weight in zip(members, weights or [1] * len(members), strict=True)]}
        www = {"name": "www", "listen": endpoint(vip or VIPS[family], port), "pool": "web"}
        return {"interfaces": ["eth0"], "pools": [pool], "services": [www | service]}
