"""A real systemd-networkd on a lab's host."""

from lab.host import Host
from lab.process import Daemon

# With /sys read-only, it takes itself to be in a container and does not wait for udev.
START = "mount -o remount,ro,bind /sys && exec /lib/systemd/systemd-networkd"


class Networkd:
    """Manages the host's links, with the addresses that they have, and links called `spare*`."""

    daemon: Daemon

    def __init__(self, host: Host) -> None:
        self.host = host
        self.spares = 0
        host.run("install", "-d", "-m", "755", "/run/systemd", "/run/systemd/network")
        for link in host.links:
            self.manage(link.name, "KeepConfiguration=static")
        self.manage("spare*", "ConfigureWithoutCarrier=yes")

    def manage(self, name: str, *settings: str) -> None:
        """Takes effect at the next start."""
        lines = ["[Match]", f"Name={name}", "[Network]", "IPv6AcceptRA=no", *settings]
        path = self.host.path(f"/run/systemd/network/{name.strip('*')}.network")
        path.write_text("\n".join(lines) + "\n")
        path.chmod(0o644)

    def start(self) -> None:
        self.daemon = self.host.spawn("unshare", "--mount", "sh", "-c", START)
        self.daemon.wait_until(lambda: ": Configuring with" in self.daemon.output(), "networkd")

    def configure_a_link(self) -> None:
        """Gives it a new link, and waits until it has cleared away the routes that it dislikes."""
        self.spares += 1
        canary = "blackhole 198.51.100.1 table 99"
        self.host.ip(f"route add {canary}",
                     f"link add spare{self.spares} type veth peer name end{self.spares}")
        self.daemon.wait_until(lambda: not self.host.ip("route show table 99"),
                               "networkd to delete a foreign route")
