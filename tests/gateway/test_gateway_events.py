"""Keyspace notifications, which each node raises for its own keys."""

import pytest
from gateway_support import PATIENT, is_closed, key_on, slot_of, wait_for_layout

from lab.redis_cluster import Place, free_port, wait_until

EVENTS = ["notify-keyspace-events KEA"]
EXPIRED = "__keyevent@0__:expired"
KEYS = [b"key%d" % n for n in range(300)]


def expire_keys(client, subscriber, keys=KEYS):
    assert set(client.pipeline([("SET", key, 1, "PX", 20) for key in keys])) == {"OK"}
    assert sorted(subscriber.read()[-1] for _ in keys) == sorted(keys)
    assert subscriber("PING") == [b"pong", b""]


@pytest.mark.parametrize("command", [
    f"SUBSCRIBE {EXPIRED}", pytest.param("PSUBSCRIBE *:expired", marks=pytest.mark.long)])
def test_each_event_comes_once_before_and_after_a_failover(make_cluster, serve, dial, command):
    cluster = make_cluster(3, 1, config=EVENTS)
    gateway = serve(cluster, *PATIENT)
    client, subscriber = dial(gateway), dial(gateway)
    assert subscriber(*command.split())[2] == 1
    expire_keys(client, subscriber)
    cluster.failover(cluster.owner(0))
    expire_keys(client, subscriber)


def test_a_pattern_gets_messages_once_and_events_from_all(make_cluster, serve, dial):
    cluster = make_cluster(3, config=["notify-keyspace-events K$"])
    gateway = serve(cluster, *PATIENT)
    client, subscriber = dial(gateway), dial(gateway)
    keys = [key_on(cluster, node) for node in cluster.nodes]
    subscriber("HELLO", 3)
    assert subscriber("SUBSCRIBE", "other")[2] == 1 and subscriber("PSUBSCRIBE", "*")[2] == 2
    assert client("PUBLISH", "news", "hi") == 1 and subscriber.read()[2:] == [b"news", b"hi"]
    for key in keys:
        client("SET", key, 1)
        assert subscriber.read() == [b"pmessage", b"*", f"__keyspace@0__:{key}".encode(), b"set"]
    assert subscriber("PUNSUBSCRIBE") == [b"punsubscribe", b"*", 1]
    wait_until(lambda: not any(node.call("PUBSUB", "NUMPAT") for node in cluster.nodes),
               "every node to hear")


def test_a_node_that_joins_is_heard(make_cluster, serve, dial):
    cluster = make_cluster(2, config=EVENTS)
    gateway = serve(cluster, *PATIENT)
    client, subscriber = dial(gateway), dial(gateway)
    subscriber("SUBSCRIBE", EXPIRED)
    newcomer = cluster.add_node(Place("127.0.0.1", free_port()))
    wait_until(lambda: newcomer.call("PUBSUB", "NUMSUB", EXPIRED)[1], "the subscription")
    cluster.move_slot(slot_of("moved"), newcomer)
    expire_keys(client, subscriber, [b"moved"])


@pytest.mark.long
def test_losing_a_primary_closes_the_subscriber_but_losing_a_replica_does_not(make_cluster, serve,
                                                                              dial):
    cluster = make_cluster(3, 1, node_timeout_ms=2000, config=EVENTS)
    gateway = serve(cluster, *PATIENT)
    client, subscriber = dial(gateway), dial(gateway)
    subscriber("SUBSCRIBE", EXPIRED)
    replica = cluster.replica_of(cluster.owner(0))
    replica.kill()
    expire_keys(client, subscriber)
    replica.start()
    cluster.wait_replicated()
    wait_until(lambda: replica.call("PUBSUB", "NUMSUB", EXPIRED)[1], "the subscription")
    cluster.kill(cluster.owner(16383))
    assert is_closed(subscriber)
    wait_for_layout(gateway, cluster)
    subscriber = dial(gateway)
    subscriber("SUBSCRIBE", EXPIRED)
    expire_keys(client, subscriber)
