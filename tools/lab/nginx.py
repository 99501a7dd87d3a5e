"""Debian's nginx with a master and unprivileged workers, on a lab's host."""

import signal
import subprocess
from pathlib import Path

from lab.host import Host
from lab.machine import ringlb_binary
from lab.process import Daemon

# Each host has a /run of its own, which workers can enter.
RINGS = "/run/rings"
KEEP_ALIVE = 'proxy_http_version 1.1; proxy_set_header Connection "";'
CONFIG = """
{load}
daemon off;
pid {scratch}.pid;
error_log stderr warn;
worker_processes {workers};
worker_rlimit_nofile {files};
events {{ worker_connections {connections}; }}
http {{
    access_log off;
    client_body_temp_path {scratch};
    proxy_temp_path {scratch};
    fastcgi_temp_path {scratch};
    uwsgi_temp_path {scratch};
    scgi_temp_path {scratch};
{http}
}}
"""


def built_module() -> Path:
    return ringlb_binary().with_name("ngx_http_ringlb_module.so")


class Nginx:
    """`http` is the inside of the `http` block. `module` is a dynamic module to load."""

    master: Daemon

    def __init__(self, host: Host, name: str, http: str, module: Path | None = None,
                 workers: int = 1, connections: int = 1024) -> None:
        self.host = host
        self.worker_count = workers
        self.path = host.directory / f"{name}.conf"
        self._settings = {"load": f"load_module {module};" if module else "", "workers": workers,
                          "scratch": f"/run/nginx-{name}", "connections": connections,
                          "files": connections + 100}
        self.write(http)

    def write(self, http: str) -> None:
        self.path.write_text(CONFIG.format(http=http, **self._settings))

    def test(self) -> subprocess.CompletedProcess[str]:
        return self.host.run("nginx", "-e", "stderr", "-t", "-c", self.path, check=False)

    def start(self) -> "Nginx":
        self.master = self.host.spawn("nginx", "-e", "stderr", "-c", self.path)
        self.wait_for_workers()
        return self

    def workers(self) -> set[int]:
        """Their process IDs, without those that are shutting down."""
        pid = self.master.pid
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return {int(child) for child in children if _title(child) == "nginx: worker process"}

    def wait_for_workers(self, other_than: frozenset[int] = frozenset()) -> None:
        def all_are_up() -> bool:
            workers = self.workers()
            return len(workers) == self.worker_count and not workers & other_than
        self.master.wait_until(all_are_up, "nginx's workers", timeout=30)

    def reload(self) -> None:
        old = frozenset(self.workers())
        self.master.signal(signal.SIGHUP)
        self.wait_for_workers(other_than=old)

    def log(self) -> str:
        return self.master.output()


def _title(pid: str) -> str:
    try:
        return Path(f"/proc/{pid}/cmdline").read_text().rstrip("\0 ")
    except (FileNotFoundError, ProcessLookupError):
        return ""
