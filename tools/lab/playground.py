"""The demo's lab, with a shell to play in."""

import os
import signal
import subprocess
from pathlib import Path

from lab import VIP4, Site
from lab.launch import launch, start_site

WELCOME = """\
The lab is up, and this shell is on its balancer, with the config in ./ringlb.yaml.
`on HOST COMMAND...` runs a command on another host:

{hosts}

Try:
    on client curl -s {vip}
    ringlb status
    ringlb backend add web {spare} 8
    ringlb top
    tail {log}

`exit` takes the lab down."""

ON = """\
#!/bin/sh
case $1 in
{cases}
*) echo "usage: on {names} COMMAND..." >&2; exit 2 ;;
esac
export RINGLB_STATE_DIR="{directory}/$1/state"
shift
exec nsenter --target="$pid" --net --mount --wdns="$PWD" "$@"
"""

STARTUP = r"""
source <(ringlb completion)
PS1='lab:\W# '
"""


def write_commands(site: Site) -> Path:
    """Returns a folder for the shell's path."""
    folder = site.directory / "bin"
    folder.mkdir()
    (folder / "ringlb").symlink_to(site.balancer.binary)
    pids = {name: site.pid_inside(host.pid) for name, host in site.hosts.items()}
    (folder / "on").write_text(ON.format(
        cases="\n".join(f"{name}) pid={pid} ;;" for name, pid in pids.items()),
        names="|".join(pids), directory=site.directory))
    (folder / "on").chmod(0o755)
    return folder


def play() -> None:
    with Site(backends=4) as site:
        start_site(site)
        balancer = site.balancer
        hosts = "\n".join(f"    {host.name:<7} {host.ip4:<10} {host.ip6}"
                          for host in site.hosts.values() if host.links)
        print(WELCOME.format(hosts=hosts, vip=VIP4, spare=site.backends[3].ip4,
                             log=balancer.controller.log.name), flush=True)
        (site.directory / "bashrc").write_text(STARTUP)
        environment = {**os.environ, "PATH": f"{write_commands(site)}:{os.environ['PATH']}",
                       "RINGLB_STATE_DIR": str(balancer.state_dir)}
        # From here on, Ctrl-C is for the shell's commands.
        signal.signal(signal.SIGINT, lambda *_: None)
        subprocess.run(["nsenter", f"--target={balancer.pid}", "--net", "--mount", "--pid",
                        f"--wdns={balancer.directory}", "bash", "--rcfile",
                        site.directory / "bashrc"],
                       env=environment)
    print("The lab is gone.")


if __name__ == "__main__":
    launch("lab.playground", play, interactive=True)
