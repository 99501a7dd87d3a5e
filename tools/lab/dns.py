"""A host that runs a real dnsmasq, for the zone `test`."""

from collections.abc import Mapping, Sequence

from lab.host import Host
from lab.network import Lab, Switch
from lab.process import Daemon

# A target, a port, a priority and a weight.
Srv = tuple[str, int, int, int]


class DnsServer(Host):
    """It asks no other server."""

    daemon: Daemon | None = None

    def __init__(self, lab: Lab, switch: Switch, *users: Host) -> None:
        """It becomes the only name server of the `users`, with `test` as their search domain."""
        super().__init__(lab, "dns", switch)
        resolv = self.directory / "resolv.conf"
        resolv.write_text(f"nameserver {self.ip4}\nsearch test\n")
        for host in users:
            host.run("mount", "--bind", resolv, "/etc/resolv.conf")

    def serve(self, hosts: Mapping[str, Sequence[str]],
              services: Mapping[str, Sequence[Srv]] | None = None, ttl: int = 1) -> Daemon:
        """Starts again with only these addresses and SRV records, by name."""
        lines = [f"host-record={name},{address}" for name in hosts for address in hosts[name]]
        lines += [f"srv-host={name},{','.join(map(str, record))}"
                  for name, records in (services or {}).items() for record in records]
        zone = self.directory / "zone.conf"
        zone.write_text("".join(f"{line}\n" for line in lines))
        self.stop()
        daemon = self.daemon = self.spawn(
            "dnsmasq", "--no-daemon", f"--conf-file={zone}", "--no-resolv", "--no-hosts",
            "--local=/#/", f"--local-ttl={ttl}", "--log-queries")
        daemon.wait_until(lambda: "started" in daemon.output(), "dnsmasq listens")
        return daemon

    def stop(self) -> None:
        if self.daemon:
            self.daemon.kill()
        self.daemon = None
