"""Makes seeded random changes under real connections, and fails if one of them breaks."""

import argparse
import contextlib
import math
import random
import shutil
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from lab import VIP4, VIP6, Backend, Site, endpoint, wait_until
from lab.crowd import Crowd, Habit, SynFlood
from lab.launch import launch

NAT_VIP = "203.0.113.2"
LISTENERS = {"ipip": (VIP4, 80), "l2": (VIP4, 8080), "gue": (VIP6, 80), "nat": (NAT_VIP, 80)}
POOLS = ("web", "echo")
# Random commands run into these, and must then change nothing.
REFUSALS = ("mid-migration", "last backend", "no earlier", "nothing is migrating",
            "is not migrating", "no healthy backend", "can pause and resume", "stays drained")


class Broken(Exception):
    """A promise was not kept."""


@dataclass
class Settings:
    seed: int = 1
    connections: int = 10000
    changes: int = 200
    flow_timeout: int = 10
    pause: float = 0.3  # between changes, on average
    flood: int = 0  # SYNs a second


class Churn:
    """Pool "web" is checked, and serves TCP by every way of forwarding. Pool "echo" serves UDP and
    is unchecked, since a UDP flow leaves a backend that fails its check."""

    def __init__(self, site: Site, settings: Settings) -> None:
        self.site, self.settings, self.balancer = site, settings, site.balancer
        self.random = random.Random(settings.seed)
        self.made: Counter[str] = Counter()
        self.sick: Backend | None = None
        self.absent: set[str] = set()  # from pool "echo"
        self.last_absent: dict[str, float] = {}
        self.udp_moves = 0
        self.gentle: list[Callable[[], bool]] = [
            self.apply, self.there_and_back, self.edit_backend, self.drain, self.start_migration,
            self.turn_dial, self.roll_back, self.reload, self.flap]
        self.moves = self.gentle * 2 + [self.crash, self.crash_in_apply, self.upgrade]
        site.receive()
        for backend in site.backends:
            backend.serve_udp(VIP4, 53)
            backend.serve_udp(backend.ip4, 53)
        self.first = self.config()
        self.balancer.start(self.first)
        self.resting_bytes = self.balancer.status()["ring_memory"]["bytes"]

    def pool(self, name: str) -> dict[str, Any]:
        members = self.random.sample(self.site.backends, self.random.randint(2, 4))
        check = {"http": "/healthz", "interval": "100ms", "timeout": "5s", "rise": 1, "fall": 2}
        ring, points = self.random.choice(
            [("balanced", 64), ("balanced", 64), ("balanced", 4), ("ketama", 160),
             ("ketama", 20000)])
        return {"name": name, "ring": ring, "points": points, "slow_start": "1s",
                "health": check if name == "web" else "none",
                "backends": [{"address": backend.ip4, "weight": self.random.randint(1, 5)}
                             for backend in members]}

    def config(self) -> dict[str, Any]:
        timeout = f"{self.settings.flow_timeout}s"
        tcp = [{"name": forward, "listen": endpoint(*at), "forward": forward, "pool": "web",
                "flow_timeout": timeout} for forward, at in LISTENERS.items()]
        udp = [{"name": f"udp-{forward}", "listen": f"{vip}:53", "protocol": "udp", "pool": "echo",
                "forward": forward, "flow_timeout": timeout}
               for forward, vip in (("ipip", VIP4), ("nat", NAT_VIP))]
        tracked = max(self.settings.connections, 1024) if self.settings.flood else 262144
        return {"interfaces": ["eth0"], "tracked_flows": tracked, "nat": {"flows": 262144},
                "pools": [self.pool(name) for name in POOLS], "services": tcp + udp}

    def habits(self) -> list[Habit]:
        """A tenth are busy and the rest idle. Half of each end in time, so that connections begin
        under every ring."""
        idle, forever = self.settings.flow_timeout * 0.6, float("inf")
        places = [*LISTENERS.values(), LISTENERS["ipip"]]
        tcp = [Habit(*self.random.choice(places), 0.5 if n % 10 == 0 else idle,
                     self.random.choice([forever, self.random.randint(3, 12)]))
               for n in range(self.settings.connections)]
        udp = [Habit(vip, 53, 0.5, requests, udp=True) for vip in (VIP4, NAT_VIP)
               for requests in (forever, 20)] * max(self.settings.connections // 200, 5)
        return tcp + udp

    def command(self, *words: str) -> bool:
        """Whether it changed anything."""
        done = self.balancer.ringlb(*words, check=False)
        if done.returncode and not any(refusal in done.stderr for refusal in REFUSALS):
            raise Broken(f"ringlb {' '.join(words)}: {done.stderr}")
        return done.stdout.startswith("Live")

    def next_file(self, name: str = "next.yaml") -> str:
        config, index = self.balancer.json("config"), self.random.randrange(len(POOLS))
        config["pools"][index] = self.pool(POOLS[index])
        return str(self.balancer.write_config(config, name))

    def apply(self) -> bool:
        return self.command("apply", self.next_file())

    def there_and_back(self) -> bool:
        before = self.balancer.write_config(self.balancer.ringlb("config").stdout, "before.yaml")
        if not self.apply():
            return False
        self.note_absences()
        time.sleep(self.random.uniform(0, 2 * self.settings.pause))
        self.command("apply", str(before))
        return True

    def edit_backend(self) -> bool:
        pool = self.random.choice(self.balancer.json("config")["pools"])
        members = [backend["address"] for backend in pool["backends"]]
        address, weight = self.random.choice(self.site.backends).ip4, self.random.randint(1, 5)
        if address in members and len(members) > 2 and self.random.random() < 0.5:
            return self.command("backend", "remove", pool["name"], address)
        return self.command("backend", "weight" if address in members else "add", pool["name"],
                            address, str(weight))

    def drain(self) -> bool:
        pool = self.random.choice(self.balancer.json("config")["pools"])
        report = next(p for p in self.balancer.status()["pools"] if p["name"] == pool["name"])
        drained = [backend for backend in report["backends"] if backend["drained"]]
        return self.command("backend", "enable" if drained else "drain", pool["name"],
                            self.random.choice(drained or pool["backends"])["address"])

    def start_migration(self) -> bool:
        dial = self.random.choice([("--percent", str(self.random.randrange(100))),
                                   ("--over", f"{self.random.randint(1, 4)}s")])
        return self.command("apply", self.next_file(), *dial)

    def turn_dial(self) -> bool:
        return self.command("migrate", self.random.choice(
            ["100", "100", "pause", "resume", str(self.random.randrange(100))]))

    def roll_back(self) -> bool:
        return self.command("rollback", *self.random.choice(["", "", *POOLS]).split())

    def reload(self) -> bool:
        seen = self.balancer.controller.output().count("reload")
        self.next_file(self.balancer.config_path.name)
        self.balancer.controller.signal(signal.SIGHUP)
        wait_until(lambda: self.balancer.controller.output().count("reload") > seen, "a reload", 30)
        return "reload failed" not in "".join(
            [line for line in self.balancer.controller.output().splitlines()
             if "reload" in line][-1:])

    def flap(self) -> bool:
        backend = self.sick or self.random.choice(self.site.backends)
        backend.set_healthy(backend is self.sick)
        self.sick = None if self.sick else backend
        return True

    def crash(self) -> bool:
        self.balancer.kill()
        time.sleep(self.random.uniform(0, 2 * self.settings.pause))
        self.balancer.start(timeout=60)
        return True

    def crash_in_apply(self) -> bool:
        applying = self.balancer.spawn(self.balancer.binary, "apply", self.next_file())
        time.sleep(self.random.uniform(0, 0.03))
        self.crash()
        applying.wait(30)
        return True

    def upgrade(self) -> bool:
        """Another file takes over, and puts its own copy of the program on the interface."""
        before = self.balancer.status()["interfaces"][0]["program"]
        self.balancer.stop()
        old, self.balancer.binary = (
            self.balancer.binary, self.site.directory / f"ringlb-{self.made['upgrade'] % 2}")
        shutil.copy(old, self.balancer.binary)
        self.balancer.start(timeout=60)
        if self.balancer.status()["interfaces"][0]["program"] == before:
            raise Broken("the upgrade kept the old program")
        return True

    def change(self, moves: list[Callable[[], bool]]) -> None:
        while not (move := self.random.choice(moves))():
            pass
        self.made[move.__name__] += 1
        time.sleep(self.random.uniform(0, 2 * self.settings.pause))

    @contextlib.contextmanager
    def traffic(self) -> Iterator[Crowd]:
        """Afterwards, the first config is back, and all that the changes left has been freed."""
        with Crowd(self.site.client, self.habits(), self.settings.flow_timeout) as crowd:
            wait_until(lambda: crowd.all_answered_since(0), "the flows to open", 90)
            yield crowd
            self.settle(self.first)
            settled = time.monotonic()
            wait_until(lambda: crowd.all_answered_since(settled), "a last answer on each flow", 60)
            self.judge(crowd)
        for pool in self.balancer.status()["pools"]:
            for backend in pool["backends"]:
                self.command("backend", "enable", pool["name"], backend["address"])
        self.await_status("flows and old rings to be freed", self.is_at_rest)

    def settle(self, config: dict[str, Any]) -> None:
        if self.sick:
            self.flap()
        self.command("migrate", "100", "--force")
        self.balancer.apply(config, "--force")
        self.note_absences()
        self.await_status("the rings to settle", lambda status: not any(
            service["moving"] for service in status["services"]))

    def plain(self) -> dict[str, Any]:
        """The first config, less `gue`, which keeps previous owners in one more ring."""
        return self.first | {"services": [
            service | {"forward": "ipip"} if service["forward"] == "gue" else service
            for service in self.first["services"]]}

    def await_status(self, what: str, condition: Callable[[Any], bool]) -> None:
        deadline = time.monotonic() + 3 * self.settings.flow_timeout + 60
        while not condition(status := self.balancer.status()):
            if time.monotonic() > deadline:
                raise Broken(f"waited in vain for {what}: {status}")
            time.sleep(0.25)

    def is_at_rest(self, status: Any) -> bool:
        if status["flows"]["tracked"]["entries"] or any(s["moving"] for s in status["services"]):
            return False
        self.balancer.apply(self.plain())
        return (status["ring_memory"]["bytes"] <= self.resting_bytes
                and not any(pool.get("leaving") for pool in status["pools"]))

    def note_absences(self) -> None:
        """A backend that was absent last time may have been so until now."""
        pool = next(p for p in self.balancer.json("config")["pools"] if p["name"] == "echo")
        members = [backend["address"] for backend in pool["backends"]]
        absent = {backend.name for backend in self.site.backends if backend.ip4 not in members}
        self.last_absent |= dict.fromkeys(self.absent | absent, time.monotonic())
        self.absent = absent

    def judge(self, crowd: Crowd) -> None:
        """A flood may keep a new connection out, when its arc's old owner is down. A UDP flow may
        leave only a backend that was removed, and is seen to do so when it next sends."""
        moves = crowd.moved[self.udp_moves:]
        self.udp_moves += len(moves)
        self.note_absences()
        for owner, moment in moves:
            if moment - self.last_absent.get(owner, -math.inf) > self.settings.flow_timeout:
                raise Broken(f"a UDP flow left {owner}, which was not removed: {dict(self.made)}")
        troubles = crowd.broken + ([] if self.settings.flood else crowd.refused)
        if troubles:
            raise Broken(f"{len(troubles)} flows failed, and {crowd.lapsed} lapsed, after "
                         f"{dict(self.made)}:\n"
                         + "\n".join(troubles[:10]))
        if crowd.lapsed > self.settings.connections / 10:
            raise Broken(f"this machine was too busy to keep {crowd.lapsed} flows alive")


def churn(site: Site, settings: Settings) -> str:
    """Returns an account of the run."""
    run = Churn(site, settings)
    with run.traffic() as crowd, SynFlood(site.client, VIP4, 80, settings.flood) as flood:
        began = time.monotonic()
        for number in range(settings.changes):
            # The flood lets up now and then, so that arcs also settle in between.
            flood.active = number * 8 // settings.changes % 4 != 1
            run.change([run.moves[-1 - number // 5]] if number in (4, 9, 14) else run.moves)
            if number % 25 == 19:
                time.sleep(settings.flow_timeout * run.random.uniform(0.9, 1.3))
            run.judge(crowd)
        flood.active = False
        lifetimes = (time.monotonic() - began) / settings.flow_timeout
    untracked = site.balancer.status()["events"]["flows_untracked"]
    if settings.flood and not untracked:
        raise Broken("the flood did not fill the table; raise it")
    return (f"{settings.connections:,} connections at a time went through {dict(run.made)}.\n"
            f"{crowd.opened:,} flows got {crowd.answers:,} answers: 0 broke, {len(crowd.refused)} "
            f"could not open, {crowd.lapsed} lapsed, and {run.udp_moves} UDP flows left removed "
            f"backends. The oldest outlived flow_timeout {lifetimes:.0f} times.\n"
            f"The flood sent {flood.sent:,} SYNs, and {untracked:,} "
            "packets found the table full. Afterwards, the flows and old rings were freed.")


def in_a_site(run: Callable[[Site], str]) -> None:
    with Site(backends=6) as site:
        try:
            print(run(site))
        except Broken as broken:
            sys.exit(f"{site.balancer.logs()[-6000:]}\n{broken}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in vars(Settings()).items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=type(default), default=default)
    settings = Settings(**vars(parser.parse_args()))
    in_a_site(lambda site: churn(site, settings))


if __name__ == "__main__":
    launch("lab.churn", main)
