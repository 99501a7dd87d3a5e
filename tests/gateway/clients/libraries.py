"""Real client libraries, each through the death of a primary. `make test-clients` runs this file.

The programs beside it take the gateway's port, and do one round of work for each name that they
read, on the same connections. docs/gateway.md lists the settings that they need.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from gateway_support import blocked_clients, catch_up, slot_of, wait_for_layout

from lab.redis_cluster import wait_until

HERE = Path(__file__).parent
BUILT = Path(os.environ["CLIENTS_BUILD"])
PYTHON = [sys.executable, "-u"]


@pytest.fixture
def launch(cleanup):
    def start(*command, **how):
        process = cleanup.enter_context(subprocess.Popen(
            [str(word) for word in command], stdin=subprocess.PIPE, text=True, cwd=HERE, **how))
        cleanup.callback(process.kill)
        return process
    return start


def ask(program, line):
    print(line, file=program.stdin, flush=True)
    return json.loads(program.stdout.readline())


def node_program(name):
    """Node.js looks for packages beside a program, and they are installed in the build folder."""
    return ["node", shutil.copy(HERE / name, BUILT)]


# Each writes 100 keys with an expiry in one transaction, in the library's usual way. It returns the
# values of this round and of the first, and the shortest time to live.
CACHES = {
    "redis-py": lambda: [*PYTHON, "with_redis_py.py"],
    "django": lambda: [*PYTHON, "with_django.py"],
    "ioredis": lambda: node_program("with_ioredis.js"),
    "go-redis": lambda: [BUILT / "with_go_redis"],
}


@pytest.mark.parametrize("library", CACHES)
def test_a_cache(make_cluster, serve, launch, library):
    cluster = make_cluster(3, 1, node_timeout_ms=2000)
    gateway = serve(cluster, "--split-transactions", "--timeout", "60s")
    program = launch(*CACHES[library](), gateway.port, stdout=subprocess.PIPE)

    def run_round(name):
        values, first, ttl = ask(program, name)
        assert values == [f"{name}{n}" for n in range(100)] and 500 < ttl <= 600
        assert first == [f"before{n}" for n in range(100)]

    run_round("before")
    catch_up(cluster)
    victim = cluster.owner(0)
    successor = cluster.replica_of(victim)
    victim.kill()
    run_round("during")
    assert successor.is_primary
    run_round("after")
    assert gateway.metrics()["split_transactions_total"] >= 3
    assert gateway.metrics()["connections_total"] == 1


# The tag of its keys, the gateway's options, and the commands of its worker and its producer. A job
# creates a file.
QUEUES = {
    "celery": ("celery", [], lambda: (
        [*PYTHON, "-m", "celery", "-A", "with_celery", "worker", "--pool=solo"],
        [*PYTHON, "with_celery.py"])),
    "rq": ("rq", [], lambda: ([*PYTHON, "with_rq.py", "work"], [*PYTHON, "with_rq.py"])),
    "sidekiq": ("jobs", ["--split-transactions"], lambda: (
        ["sidekiq", "-r", "./with_sidekiq.rb", "-c", 1, "-q", "{jobs}urgent", "-q", "{jobs}usual"],
        ["ruby", "with_sidekiq.rb"])),
    "bullmq": ("bull", [], lambda: ([*node_program("with_bullmq.js"), "work"],
                                    node_program("with_bullmq.js"))),
}


@pytest.mark.parametrize("library", QUEUES)
def test_a_job_queue(make_cluster, serve, launch, tmp_path, library):
    """The failover takes longer than --timeout, as it does with the defaults of both."""
    tag, options, commands = QUEUES[library]
    cluster = make_cluster(3, 1, node_timeout_ms=5000)
    gateway = serve(cluster, "--timeout", "3s", *options)
    environment = {**os.environ, "REDIS_URL": f"redis://127.0.0.1:{gateway.port}"}
    work, produce = commands()
    worker = launch(*work, env=environment)
    producer = launch(*produce, env=environment, stdout=subprocess.PIPE)

    def run_job(name):
        assert ask(producer, tmp_path / name) == "sent"
        wait_until(lambda: (tmp_path / name).exists() or worker.poll() is not None, name, 60)
        wait_until(lambda: blocked_clients(cluster) or worker.poll() is not None, "it to block")
        assert worker.poll() is None

    run_job("before")
    catch_up(cluster)
    cluster.kill(cluster.owner(slot_of(tag)))
    wait_for_layout(gateway, cluster)
    run_job("after")
    assert not [name for name in gateway.metrics() if name.startswith("crossslot_total")]
