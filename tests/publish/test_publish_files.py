"""The file itself: who may read it, and what happens when it or its controller goes."""

import os
import shutil

import pytest
from publish_support import KEYS, RING, config_of, wait_for_health

from lab.libringlb import Ring
from lab.process import wait_until
from lab.publisher import Publisher


def refusal_of(ring):
    def check():
        try:
            ring.refresh()
        except OSError as refusal:
            return refusal
    return wait_until(check, "the reader to notice")


def with_path(config, path):
    return {**config, "services": [{**config["services"][0], "publish": str(path)}]}


def test_other_users_may_read_it_whatever_the_umask(publisher, publish, servers):
    publish(config_of(servers))
    path = publisher.home / RING
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o644, 0o755)
    assert list(path.parent.iterdir()) == [path]


def test_readers_carry_on_without_a_controller(publisher, publish, servers):
    ring = publish(config_of(servers))
    servers[0].stop()
    wait_for_health(ring, servers[0], up=False)
    owners, generation = ring.owners(KEYS), ring.generation
    publisher.controller.kill()
    assert not ring.refresh()
    assert Ring.open(publisher.home / RING).owners(KEYS) == owners
    status = publisher.json("status", check=False)
    assert not status["controller"] and status["pools"][0]["backends"][0]["health"] == "down"

    publisher.start()
    assert ring.refresh() and ring.generation > generation and ring.owners(KEYS) == owners
    servers[0].start()
    wait_for_health(ring, servers[0], up=True)


def overwrite(path):
    with path.open("r+b") as file:
        file.seek(100)
        file.write(b"\xff" * (path.stat().st_size - 100))


def replace(path):
    path.with_name("other").write_text("not a ring")
    path.with_name("other").rename(path)


@pytest.mark.parametrize("harm", [
    lambda path: shutil.rmtree(path.parent), lambda path: os.truncate(path, 0), overwrite, replace],
    ids=["deleted", "truncated", "overwritten", "replaced"])
def test_a_reader_outlasts_the_loss_of_its_file(publisher, publish, servers, harm):
    ring = publish(config_of(servers, ring="ketama"))
    publisher.ringlb("backend", "drain", "web", servers[0].address)
    assert ring.refresh()
    owners = ring.owners(KEYS)
    publisher.controller.stop()
    harm(publisher.home / RING)
    assert set(ring.owners(KEYS)) <= {None, *ring.backends}
    assert str(publisher.home / RING) in str(refusal_of(ring))
    assert ring.owners(KEYS) == owners

    publisher.start()
    publisher.ringlb("backend", "enable", "web", servers[0].address)

    def follows_again():
        try:
            return ring.refresh() and servers[0].address in ring.owners(KEYS)
        except OSError:
            return False
    wait_until(follows_again, "the reader to find the new file")


@pytest.mark.parametrize("harm", [os.unlink, overwrite])
def test_a_running_controller_writes_it_again(publisher, publish, servers, harm):
    owners = publish(config_of(servers)).owners(KEYS)
    harm(publisher.home / RING)

    def reopened():
        try:
            return Ring.open(publisher.home / RING)
        except OSError:
            return None
    assert wait_until(reopened, "a new file").owners(KEYS) == owners


def test_a_file_that_cannot_be_written(publisher, publish, servers):
    config = config_of(servers)
    config["services"].append({"name": "other", "pool": "web", "publish": "other/web.ring"})
    ring, other = publish(config), Ring.open(publisher.home / "other/web.ring")
    (publisher.home / "rings").chmod(0o555)
    refused = publisher.ringlb("backend", "drain", "web", servers[1].address, check=False)
    assert "cannot write" in refused.stderr and not other.refresh()
    assert not publisher.json("status")["pools"][0]["backends"][1]["drained"]

    servers[0].stop()
    wait_for_health(other, servers[0], up=False)
    assert "out of date" in publisher.json("status")["problems"][0] and not ring.refresh()
    (publisher.home / "rings").chmod(0o755)
    wait_for_health(ring, servers[0], up=False)
    assert publisher.json("status")["problems"] == []


def test_nothing_else_is_overwritten(publisher, publish, servers):
    config = config_of(servers)
    ring = publish(config)
    (publisher.home / "link").symlink_to(RING)
    (publisher.home / "alias").symlink_to("rings")
    for path, words in [("ringlb.yaml", "is not a ring"), ("rings", "is a folder"),
                        ("link", "symbolic link"), ("alias/web.ring", "another service")]:
        assert words in publisher.apply(with_path(config, path), check=False).stderr
    with Publisher() as second:
        publisher.home.chmod(0o755)
        result = second.ringlb("run", second.write_config(with_path(config, publisher.home / RING)),
                               check=False)
        assert "another service or controller publishes" in result.stderr
    assert not ring.refresh() and "pools" in publisher.config_path.read_text()


def test_the_file_goes_with_its_service(publisher, publish, servers):
    ring = publish(config_of(servers))
    owners = ring.owners(KEYS)
    publisher.apply(with_path(config_of(servers), "moved.ring"))
    assert isinstance(refusal_of(ring), FileNotFoundError) and ring.owners(KEYS) == owners
    assert "Deleted" in publisher.ringlb("detach").stdout
    assert not (publisher.home / "moved.ring").exists()

    publisher.controller.wait()
    publisher.start()
    publisher.controller.stop()
    assert publisher.json("detach")["files"] == [str(publisher.home / RING)]


def test_doctor(publisher, servers):
    servers[0].stop()
    path = publisher.write_config(config_of(servers))
    text = publisher.ringlb("doctor", path, check=False).stdout
    assert "4 backends passed" in text and f"{servers[0].address}: connection refused" in text
    assert f"only the owner of {publisher.home}" in text and "root" not in text


@pytest.mark.parametrize("service, words", [
    ({"publish": None}, "needs `listen` or `publish`"),
    ({"publish": "rings/"}, "is a folder"),
    ({"allow": "192.0.2.0/24"}, "`allow` acts on packets"),
    ({"forward": "ipip"}, "`forward` acts on packets"),
    ({"listen": "203.0.113.1:80"}, "needs `interfaces`"),
    ({"listen": "203.0.113.1:80", "steer": "key"}, "no ring to publish"),
    ({"name": "twin", "publish": f"./{RING}"}, "duplicate path")])
def test_refused_configs(publisher, service, words):
    config = config_of(["192.0.2.1:80"])
    config["services"].append({"name": "second", "pool": "web", "publish": "second", **service})
    assert words in publisher.ringlb("check", publisher.write_config(config), check=False).stderr
