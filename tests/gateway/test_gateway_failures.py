"""A failure of one node harms only what needs that node, and no change is silently half done."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from gateway_support import PATIENT, blocked_clients, is_closed, is_error, key_on, slot_of

from lab.redis_cluster import wait_until


def test_a_hung_primary_costs_the_timeout_only_once(make_cluster, serve, dial):
    cluster = make_cluster(2)
    gateway = serve(cluster, "--timeout", "2s")
    stuck, free = [key_on(cluster, node) for node in cluster.nodes]
    client = dial(gateway)
    assert client("SET", stuck, 0) == "OK"
    cluster.nodes[0].freeze()
    assert is_error(client("GET", stuck), "ERR lost node")
    # Each of these would otherwise be sent, and time out as lost.
    for _ in range(100):
        assert is_error(client("INCR", stuck), "ERR cannot reach") and client("GET", free) is None
    assert is_error(dial(gateway)("EVAL", "return 1", 1, stuck), "ERR cannot reach")
    assert b"ringlb_primaries_counted:1" in client("INFO")
    cluster.nodes[0].thaw()
    wait_until(lambda: "answers again" in gateway.log, "the gateway to notice by itself")
    assert client("GET", stuck) == b"0"


def test_a_node_that_holds_only_writes_is_not_given_up(make_cluster, serve, dial):
    cluster = make_cluster(1)
    client = dial(serve(cluster, "--timeout", "2s"))
    cluster.nodes[0].call("CLIENT", "PAUSE", 60000, "WRITE")
    assert is_error(client("SET", "k", "late"), "ERR lost node") and client("GET", "k") is None
    cluster.nodes[0].call("CLIENT", "UNPAUSE")
    assert client("GET", "k") is None


def test_clients_of_a_queue_are_closed_and_others_get_errors(make_cluster, serve, dial):
    cluster = make_cluster(2)
    gateway = serve(cluster, "--timeout", "500ms")
    victim = cluster.owner(slot_of("{jobs}"))
    cached, blocked = key_on(cluster, victim), dial(gateway)
    blocked.socket.sendall(b"PING\nBLPOP {jobs}list 0\nPING\n")
    wait_until(lambda: blocked_clients(cluster) == 1, "the client to block")
    victim.kill()
    assert blocked.read() == "PONG" and is_closed(blocked)
    for command in "BLPOP {jobs}list 0", "SADD {jobs}workers me":
        again = dial(gateway)
        again.send(*command.split())
        assert is_closed(again)
    assert is_error(dial(gateway)("GET", cached), "ERR cannot reach")


@pytest.mark.long
@pytest.mark.parametrize("coverage", ["yes", "no"])
def test_a_celery_worker_outlives_its_primary(make_cluster, serve, cleanup, tmp_path, coverage):
    """The failover takes longer than --timeout, as it does with the defaults of both."""
    cluster = make_cluster(3, 1, node_timeout_ms=4000,
                           config=[f"cluster-require-full-coverage {coverage}"])
    gateway = serve(cluster, "--timeout", "1s")
    celery = [sys.executable, "-m", "celery", "-A", "celery_app"]
    how = {"cwd": Path(__file__).parent,
           "env": {**os.environ, "CELERY_BROKER_URL": f"redis://127.0.0.1:{gateway.port}"}}
    worker = cleanup.enter_context(subprocess.Popen([*celery, "worker", "--pool=solo"], **how))
    cleanup.callback(worker.kill)

    def run_job(name):
        subprocess.run([*celery, "call", "touch", f'--args=["{tmp_path / name}"]'], check=True,
                       timeout=60, **how)
        wait_until(lambda: (tmp_path / name).exists() or worker.poll() is not None, name, 60)
        assert worker.poll() is None

    run_job("before")
    wait_until(lambda: blocked_clients(cluster) == 1, "the worker to block")
    cluster.kill(cluster.owner(slot_of("{celery}")))
    run_job("after")


@pytest.mark.parametrize("flagged", [False, True])
def test_a_change_for_every_node_fails_while_a_replica_is_down(make_cluster, serve, dial, flagged):
    cluster = make_cluster(2, 1, node_timeout_ms=1000 if flagged else 60000)
    gateway = serve(cluster, *PATIENT)
    client, replica = dial(gateway), cluster.nodes[-1]
    assert client("ACL", "SETUSER", "leaving") == "OK"
    replica.kill()
    wait_until(lambda: not flagged or f"{replica.address} has failed" in gateway.log, "the flag")
    for command in "ACL DELUSER leaving", "ACL SETUSER new", "CONFIG SET maxmemory 1gb":
        reply = client(*command.split())
        assert is_error(reply, "ERR") and replica.address in reply
    assert not any(b"leaving" in node.call("ACL", "USERS") for node in cluster.live)
    assert client("FLUSHALL") == "OK" and client("SLOWLOG", "LEN") >= 0
