"""A host that runs ringlb."""

import json
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lab.host import Host
from lab.machine import ringlb_binary
from lab.network import Lab, Switch
from lab.process import Daemon, Word

# A config as data, or as the text of a file.
Config = Mapping[str, Any] | str


class Balancer(Host):
    """Every command here finds this host's `state_dir` through the environment."""

    sends_from_xdp = True
    controller: Daemon

    def __init__(self, lab: Lab, name: str, *switches: Switch) -> None:
        super().__init__(lab, name, *switches)
        self.binary = ringlb_binary()
        self.config_path = self.directory / "ringlb.yaml"

    def write_config(self, config: Config, name: str = "ringlb.yaml") -> Path:
        """The default name is the file that the controller runs, and reloads on SIGHUP."""
        path = self.directory / name
        path.write_text(config if isinstance(config, str) else json.dumps(config, indent=1))
        return path

    def ringlb(self, *arguments: Word, check: bool = True, input: str = "",
               timeout: float = 30) -> subprocess.CompletedProcess[str]:
        return self.run(self.binary, *arguments, check=check, input=input, timeout=timeout)

    def json(self, *arguments: Word, check: bool = True) -> Any:
        return json.loads(self.ringlb(*arguments, "--json", check=check).stdout)

    def status(self) -> Any:
        """The report, with or without a controller."""
        return self.json("status", check=False)

    def start(self, config: Config | None = None, timeout: float = 20) -> Daemon:
        """Runs the controller, on the last file if no config is given, until it is forwarding."""
        if config is not None:
            self.write_config(config)
        self.controller = self.spawn(self.binary, "run", self.config_path)
        self.controller.wait_until(
            lambda: re.search("is (forwarding|publishing)", self.controller.output()) and
            self.ringlb("status", check=False).returncode == 0, "the controller is up", timeout)
        return self.controller

    def stop(self) -> int:
        """Ends the controller with SIGTERM. Forwarding goes on."""
        return self.controller.stop()

    def kill(self) -> int:
        return self.controller.kill()

    def apply(self, config: Config, *options: Word,
              check: bool = True) -> subprocess.CompletedProcess[str]:
        """Applies a config from a file of its own, leaving the controller's file as it is."""
        return self.ringlb("apply", self.write_config(config, "next.yaml"), *options, check=check)

    def detach(self) -> None:
        self.ringlb("detach")

    def lose_kernel_state(self) -> None:
        """Does what a power cut does: only the files remain."""
        self.kill()
        self.ip(*(f"link set {link.name} xdp off" for link in self.links))

    def kernel_memory(self) -> int:
        """Bytes in the maps that the controller has open, which include every inner one in use."""
        sizes = {}
        for path in Path(f"/proc/{self.controller.pid}/fdinfo").iterdir():
            fields = dict(re.findall(r"(\w+):\s*(\S+)", path.read_text()))
            if "map_id" not in fields:
                continue
            size, entries = int(fields["memlock"]), int(fields["max_entries"])
            # Linux 6.1 reports a hash table that allocates on demand as if it were full. It has
            # a 16-byte bucket for each entry.
            on_demand = fields["map_type"] == "1" and int(fields["map_flags"], 16) & 1
            looks_full = size >= entries * int(fields["value_size"])
            sizes[fields["map_id"]] = 16 * entries if on_demand and looks_full else size
        return sum(sizes.values())

    def logs(self) -> str:
        """What every controller so far has printed."""
        return "".join(daemon.output() for daemon in self.daemons)
