"""A controller that only publishes. It needs no lab, and never runs as root."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from lab.balancer import Config
from lab.machine import PATIENCE, ringlb_binary
from lab.process import CommandFailed, Daemon, Word

NOBODY = 65534


class Publisher:
    """Everything is in `home`, and the state folder is the default one for its user."""

    controller: Daemon

    def __init__(self) -> None:
        self.home = Path(tempfile.mkdtemp(prefix="ringlb-"))
        self.config_path = self.home / "ringlb.yaml"
        # The checkout may be closed to other users.
        self.binary = Path(shutil.copy(ringlb_binary(), self.home))
        self.daemons: list[Daemon] = []
        self.as_user: dict[str, Any] = {
            "env": {"HOME": str(self.home), "PATH": os.environ["PATH"]}, "cwd": self.home,
            "umask": 0o077, "text": True}
        if os.geteuid() == 0:
            os.chown(self.home, NOBODY, NOBODY)
            self.as_user |= {"user": NOBODY, "group": NOBODY, "extra_groups": []}

    def __enter__(self) -> "Publisher":
        return self

    def __exit__(self, *exception: object) -> None:
        for daemon in self.daemons:
            daemon.kill()
        shutil.rmtree(self.home)

    def write_config(self, config: Config, name: str = "ringlb.yaml") -> Path:
        path = self.home / name
        path.write_text(config if isinstance(config, str) else json.dumps(config))
        path.chmod(0o644)
        return path

    def ringlb(self, *arguments: Word, check: bool = True,
               input: str = "") -> subprocess.CompletedProcess[str]:
        result = subprocess.run([self.binary, *map(str, arguments)], input=input,
                                capture_output=True, timeout=60 * PATIENCE, **self.as_user)
        if check and result.returncode:
            raise CommandFailed(f"ringlb {arguments}: exit {result.returncode}\n{result.stderr}")
        return result

    def json(self, *arguments: Word, check: bool = True) -> Any:
        return json.loads(self.ringlb(*arguments, "--json", check=check).stdout)

    def start(self, config: Config | None = None) -> None:
        """Runs the controller, on the last file if no config is given."""
        if config is not None:
            self.write_config(config)
        log = self.home / f"{len(self.daemons)}.log"
        with log.open("w") as output:
            self.controller = Daemon(subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", self.binary, "run", self.config_path],
                stdout=output, stderr=output, **self.as_user), log)
        self.daemons.append(self.controller)
        self.controller.wait_until(lambda: "is publishing" in self.controller.output(),
                                   "the controller is up", 30)

    def apply(self, config: Config, *options: Word,
              check: bool = True) -> subprocess.CompletedProcess[str]:
        return self.ringlb("apply", self.write_config(config, "next.yaml"), *options, check=check)

    def logs(self) -> str:
        return "".join(daemon.output() for daemon in self.daemons)
