"""Starting before the cluster, signals, and the log."""

import signal

import pytest
from gateway_support import PATIENT, other_than, slot_of

from lab.gateway import Gateway
from lab.redis_cluster import free_port, wait_until


def test_it_waits_for_a_cluster_that_is_not_up(make_cluster, serve, dial):
    cluster = make_cluster(2)
    for node in cluster.nodes:
        node.kill()
    gateway = serve(cluster, wait=False)
    wait_until(lambda: "waiting for the cluster" in gateway.log, "the gateway to say so")
    assert "Connection refused" in gateway.log
    with pytest.raises(ConnectionRefusedError):
        gateway.connect()
    for node in cluster.nodes:
        node.start()
    gateway.wait_ready()
    cluster.wait_agreed()
    assert dial(gateway)("MSET", "a", 1, "b", 2) == "OK"


def test_it_waits_for_slots(make_cluster, serve):
    cluster = make_cluster(1)
    cluster.nodes[0].call("CLUSTER", "FLUSHSLOTS")
    gateway = serve(cluster, wait=False)
    wait_until(lambda: "has no slots" in gateway.log, "the gateway to say so")
    cluster.nodes[0].call("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
    gateway.wait_ready()


def test_it_can_be_stopped_while_it_waits(ringlb):
    with Gateway([f"127.0.0.1:{free_port()}"], wait=False) as gateway:
        wait_until(lambda: "waiting for the cluster" in gateway.log, "the gateway to say so")
    assert gateway.process.returncode == 0


def test_sighup_is_ignored_and_a_second_interrupt_ends_it(cluster, dial):
    gateway = Gateway(cluster.seeds, "--timeout", "10m")
    try:
        client = dial(gateway)
        gateway.process.send_signal(signal.SIGHUP)
        assert client("MULTI") == "OK"
        gateway.process.send_signal(signal.SIGINT)
        wait_until(lambda: "received SIGINT" in gateway.log, "the drain")
        gateway.process.send_signal(signal.SIGTERM)
        assert client("PING") == "QUEUED"
        gateway.process.send_signal(signal.SIGINT)
        assert gateway.process.wait(20) == 1
    finally:
        gateway.kill()


def test_each_change_of_layout_is_logged(make_cluster, serve):
    cluster = make_cluster(2, 1)
    gateway = serve(cluster, *PATIENT)
    old = cluster.owner(slot_of("k"))
    new = cluster.failover(old)
    wait_until(lambda: f"8192 slots went from {old.address} to {new.address}" in gateway.log and
               f"{old.address} is now a replica" in gateway.log, "the failover's lines")
    other = other_than(cluster, new)
    cluster.move_slot(slot_of("k"), other)
    wait_until(lambda: f"slot {slot_of('k')} went from {new.address} to {other.address}"
               in gateway.log, "the slot's line")
