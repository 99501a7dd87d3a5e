"""A tour of ringlb with real traffic, in a private lab. It fails if a connection breaks."""

import sys
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

import yaml

from lab import VIP4, Backend, Site, tier_moves, wait_until
from lab.caches import start_cluster
from lab.launch import launch, start_site
from lab.load import Load, split
from lab.machine import IN_VM
from lab.tier import Tier

REQUESTS = 600 if IN_VM else 4000
AT_ONCE = 50
CONNECTIONS = 50 if IN_VM else 500
CACHE_VIP, FIRST_SLOT_PORT = "203.0.113.2", 10000
TIER_TRAFFIC = tier_moves.Traffic(objects=100 if IN_VM else 500, warm_up=300 if IN_VM else 1500,
                                  window=50 if IN_VM else 200, before=0, steps=5, after=1)


def heading(text: str) -> None:
    print(f"\n\033[1m{text}\033[0m" if sys.stdout.isatty() else f"\n== {text}")


def ringlb(site: Site, *arguments: str) -> None:
    """Runs a command for all to see."""
    print(f"$ ringlb {' '.join(arguments)}".replace(f"{site.balancer.directory}/", ""))
    for line in site.balancer.ringlb(*arguments).stdout.splitlines():
        print(f"    {line}")


def config_in_force(site: Site) -> Any:
    return yaml.safe_load(site.balancer.ringlb("config").stdout)


def bar(share: float) -> str:
    return "#" * round(40 * share)


def show_split(answers: Counter[str], weights: Mapping[Backend, int]) -> None:
    print("    backend  weight  expected  answered")
    for backend, weight in weights.items():
        share = answers[backend.name] / answers.total()
        print(f"    {backend.name:<7}  {weight:>6}  {weight / sum(weights.values()):>8.1%}"
              f"  {share:>8.1%}  {bar(share)}")


def show_survival(load: Load) -> None:
    print(f"{CONNECTIONS} connections stayed open throughout. Of {load.requests:,} requests on "
          f"them and on new ones, {len(load.failures)} failed.")
    if load.failures:
        sys.exit("\n".join(load.failures[:10]))


def weights_split_traffic(site: Site, weights: dict[Backend, int]) -> None:
    heading("1. Weights split the traffic")
    print(f"The client makes {REQUESTS:,} requests to {VIP4}, each on a new connection.")
    show_split(split(site.client, VIP4, REQUESTS, at_once=AT_ONCE), weights)


def update_under_load(site: Site, weights: dict[Backend, int]) -> None:
    heading("2. The ring changes under load")
    first, last = site.backends[0], site.backends[2]
    with Load(site.client, VIP4, CONNECTIONS) as load:
        for backend, weight in (first, 5), (last, 1):
            ringlb(site, "backend", "weight", "web", backend.ip4, str(weight))
            weights[backend] = weight
            load.wait_round()
        show_split(split(site.client, VIP4, REQUESTS, at_once=AT_ONCE), weights)
    show_survival(load)


def migrate_and_return(site: Site) -> None:
    heading("3. A gradual migration to a new server, and back")
    new = site.backends[3]
    config = config_in_force(site)
    config["pools"][0]["backends"] = [{"address": new.ip4}]
    path = str(site.balancer.write_config(config, "new.yaml"))
    ringlb(site, "plan", path)
    with Load(site.client, VIP4, CONNECTIONS) as load:
        for step in (["apply", path, "--percent", "10"], ["migrate", "50"], ["migrate", "90"],
                     ["rollback"]):
            ringlb(site, *step)
            answers = split(site.client, VIP4, REQUESTS // 2, at_once=AT_ONCE)
            share = answers[new.name] / answers.total()
            print(f"    {new.name} answers {share:.1%} of new connections  {bar(share)}")
    show_survival(load)


def redis_cli(site: Site, port: int, *words: str) -> str:
    return site.client.run("timeout", "5", "redis-cli", "-h", CACHE_VIP, "-p", port, *words,
                           check=False).stdout.strip()


def show_redis_cli(site: Site, port: int, *words: str) -> str:
    print(f"$ redis-cli -h {CACHE_VIP} -p {port} {' '.join(words)}")
    answer = redis_cli(site, port, *words)
    print(f"    {answer}")
    return answer


def follow_a_failover(site: Site) -> None:
    heading("4. A plain Redis client follows a cluster's failover")
    cluster = start_cluster([site.host(f"redis{n}", site.inside) for n in range(1, 7)], 3)
    config = config_in_force(site)
    config["pools"].append({"name": "cache", "redis_cluster": cluster.seeds})
    config["services"].append({"name": "tenants", "listen": f"{CACHE_VIP}:{FIRST_SLOT_PORT}",
                               "pool": "cache", "steer": "slot", "allow": [site.inside.net4]})
    site.balancer.apply(config)
    key = "{acme}:plan"
    slot = cluster.slot(key)
    port, primary = FIRST_SLOT_PORT + slot, cluster.owner(slot)
    print(f"Three primaries, each with a replica. With `steer: slot`, port {FIRST_SLOT_PORT} + N "
          "reaches the owner of slot N.")
    ringlb(site, "redis", "slot", key)
    wait_until(lambda: redis_cli(site, port, "PING") == "PONG", "the slot table")
    show_redis_cli(site, port, "SET", key, "gold")
    replica = cluster.replica_of(primary)
    wait_until(lambda: bool(replica.call("DBSIZE")), "the key to be replicated")
    print(f"The slot's primary, {primary.address}, is killed.")
    cluster.kill(primary)
    elected = time.monotonic()
    wait_until(lambda: redis_cli(site, port, "GET", key) == "gold", "the new primary to answer")
    print(f"The cluster agreed on {replica.address}, and {time.monotonic() - elected:.2f} s later "
          "the same port had answered from it.")
    show_redis_cli(site, port, "GET", key)


def compare_with_gateway(site: Site) -> None:
    heading("5. The gateway turns a cross-slot MGET into one round trip")
    print(site.client.run(sys.executable, "-m", "lab.gateway_demo", timeout=60).stdout, end="")


def move_a_cache_tier(tier: Tier) -> None:
    heading("6. nginx routes URLs by a published ring, which changes with no reload")
    print(f"{len(tier.caches)} nginx caches are on a ketama ring of 160 points. "
          "Traffic follows Zipf's law.")
    print(f"    {'move to':<19}{'how':<36}lowest hit rate  extra origin requests")
    for name, ring in tier_moves.RINGS.items():
        for way in tier_moves.WAYS:
            windows = tier_moves.move(tier, TIER_TRAFFIC, ring, way)
            print(f"    {name:<19}{way:<36}{tier_moves.lowest_hit_rate(windows):>15.0%}"
                  f"{tier_moves.extra_requests(windows):>23}")


def guard_the_hit_rate(tier: Tier) -> None:
    heading("7. A guard rolls back when the hit rate falls")
    print("The new node in broken.yaml is healthy, but caches nothing.")
    print("$ ringlb apply broken.yaml --over 10s --wait "
          f"--guard 'hit-rate-above.sh {tier_moves.LEAST_HIT_RATE}'")
    guarded = tier_moves.move_to_broken_cache(tier, TIER_TRAFFIC)
    print(f"    {guarded.output.splitlines()[-1]}")
    if not guarded.status:
        sys.exit("The guard let the migration finish.")
    print("The hit rate was {:.0%} before, and is {:.0%} again.".format(*guarded.hit_rates))


def tour() -> None:
    with Site(backends=4) as site:
        weights = start_site(site)
        print(f"A lab of network namespaces is up: a client, a balancer, and nginx on "
              f"{', '.join(backend.name for backend in site.backends)}.")
        weights_split_traffic(site, weights)
        update_under_load(site, weights)
        migrate_and_return(site)
        follow_a_failover(site)
        compare_with_gateway(site)
        tier = Tier(site, caches=4)
        move_a_cache_tier(tier)
        guard_the_hit_rate(tier)
    print("\nThe lab is gone. `make lab` leaves one up for you to play in.")


if __name__ == "__main__":
    launch("lab.demo", tour)
