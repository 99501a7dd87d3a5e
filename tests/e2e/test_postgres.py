"""The recipe of docs/database.md, with real servers."""

from pathlib import Path

import pytest
import yaml

from lab import VIP4, wait_until
from lab.machine import ROOT

AS_POSTGRES = "setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"
DATA = "/run/postgres/data"  # each host has a /run of its own


def tool(name):
    return max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))


def psql(address, statement):
    return tool("psql"), "-h", address, "-U", "postgres", "-AtXc", statement


def start(host, *make_data):
    host.run("install", "-d", "-o", "postgres", Path(DATA).parent)
    host.run(*AS_POSTGRES, *make_data, "--no-sync", "-D", DATA, timeout=90)
    with host.path(f"{DATA}/pg_hba.conf").open("a") as rules:
        rules.write("host all all all trust\nhost replication all all trust\n")
    server = host.spawn(*AS_POSTGRES, tool("postgres"), "-D", DATA, "-h", "*", "-k", "", "-F",
                        "-c", "dynamic_shared_memory_type=mmap")
    server.wait_until(lambda: not host.run(*psql(host.ip4, "select 1"), check=False).returncode,
                      "PostgreSQL starts", 60)


@pytest.mark.long
@pytest.mark.timeout(300)
def test_clients_follow_the_primary(make_site):
    site = make_site(backends=0)
    client, (primary, standby) = site.client, [site.host(name, site.inside) for name in ("a", "b")]
    start(primary, tool("initdb"), "--locale=C")
    client.run(*psql(primary.ip4, "create user ringlb; create table t (n int)"))
    start(standby, tool("pg_basebackup"), "-h", primary.ip4, "-R", "--checkpoint=fast")
    config = yaml.safe_load((ROOT / "docs/examples/postgres.yaml").read_text())
    config["pools"][0]["backends"] = [primary.ip4, standby.ip4]
    site.balancer.start(config)
    wait_until(lambda: not client.run(*psql(VIP4, "select 1"), check=False).returncode,
               "the primary is up", 60)
    for number in range(10):
        client.run(*psql(VIP4, f"insert into t values ({number})"))
    waiting = client.spawn(*psql(VIP4, "select pg_sleep(1000)"))
    asleep = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'"
    wait_until(lambda: client.run(*psql(primary.ip4, asleep)).stdout == "1\n" and
               client.run(*psql(standby.ip4, "select count(*) from t")).stdout == "10\n",
               "a query waits, and the standby has the rows", 60)

    primary.ip("link set eth0 down")
    assert waiting.wait(60) != 0 and "server closed the connection" in waiting.output()
    assert "Connection refused" in client.run(*psql(VIP4, "select 1"), check=False).stderr

    client.run(*psql(standby.ip4, "select pg_promote()"))
    wait_until(lambda: client.accepts(VIP4, 5432), "the new primary is up", 60)
    client.run(*psql(VIP4, "insert into t values (10)"))
    assert client.run(*psql(VIP4, "select count(*), host(inet_server_addr()) from t")).stdout == (
        f"11|{standby.ip4}\n")
