"""`ringlb deny`, with real clients."""

import pytest

from changes_support import reboot, refusal
from lab import VIP4, endpoint, wait_until


def two_services(site, **keys):
    config = site.config(**keys)
    config["services"] = [config["services"][0] | {"name": name, "listen": endpoint(VIP4, port)}
                          for name, port in (("www", 80), ("api", 81))]
    return config


def await_denial(site):
    before = site.balancer.status()["drops"]["denied"]
    with pytest.raises(TimeoutError):
        site.client.connect(VIP4, 80, timeout=0.2)
    wait_until(lambda: site.balancer.status()["drops"]["denied"] > before, "the SYN is counted")


def test_a_source_is_denied_live_and_after_a_reboot(site):
    lb, client = site.balancer, site.client.ip4
    lb.start(two_services(site, deny="192.0.2.0/24"))
    connection = site.client.http(VIP4)
    backend = connection.get()
    assert f'service "www": deny {client}/32' in lb.ringlb("deny", "add", "www", client).stdout
    await_denial(site)
    assert "`deny`" in refusal(site, "which", "tcp", f"{client}:5", endpoint(VIP4, 80))
    lb.ringlb("which", "tcp", f"{client}:5", endpoint(VIP4, 81))
    assert "prefixes in `deny`: 2" in lb.ringlb("status").stdout
    assert not lb.json("deny", "add", "www", client)["changed"]

    lb.ringlb("deny", "remove", "www", client)
    assert connection.get() == backend
    lb.ringlb("deny", "add", client)
    reboot(site)
    await_denial(site)
    assert lb.json("deny", "list") == {"services": [
        {"name": name, "deny": [f"{client}/32", "192.0.2.0/24"]} for name in ("www", "api")]}

    changes = lb.json("apply", lb.config_path)["changes"]
    assert changes == [f'service "{name}": stop denying {client}/32' for name in ("www", "api")]
    assert site.client.get(VIP4).startswith("web")


def test_lists_come_from_files_and_mistakes_change_nothing(site):
    lb = site.balancer
    lb.start(two_services(site))
    listed = "; a header\n\n2001:db8::/32 ; SBL1\n 192.0.2.7 # why\r\n192.0.2.7\n198.18.0.0/15"
    lb.ringlb("deny", "add", "api", "--file", "-", input=listed)
    saved = lb.ringlb("deny", "list", "api").stdout
    assert saved.split() == ["192.0.2.7/32", "198.18.0.0/15", "2001:db8::/32"]

    result = lb.ringlb("deny", "add", "--file", "-", input="10.9.0.0/16\n10.9.0/8\n", check=False)
    assert result.returncode == 1 and ':2: "10.9.0/8" is not a prefix' in result.stderr
    for words in ("api",), ("api", "10.0.0.1/8"), ("300.1.1.1",), ():
        assert lb.ringlb("deny", "add", *words, check=False).returncode == 2
    assert '"api"' in refusal(site, "deny", "add", "apu", "192.0.2.1")
    assert '"api"' in refusal(site, "deny", "list", "apu")
    assert "part of 198.18.0.0/15" in refusal(site, "deny", "remove", "198.18.0.1")
    assert not lb.json("deny", "remove", "192.0.2.8")["changed"]
    assert lb.ringlb("deny", "list").stdout == saved.replace("\n", " api\n")

    lb.ringlb("deny", "remove", "--file", "-", input=saved)
    assert lb.ringlb("deny", "list").stdout == ""
    lb.ringlb("rollback")
    lb.stop()
    assert lb.ringlb("deny", "list", "api").stdout == saved
