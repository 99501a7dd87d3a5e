"""A password that is put in the wrong place is not repeated."""

import subprocess

import pytest

from lab.machine import PATIENCE

LONG = "s3cret" * 20
CAPTURE = '1700000000.000001 [0 192.0.2.1:50000] "GET" "key"\n'


@pytest.fixture
def output(ringlb):
    def run(*words, given="", fails=False):
        done = subprocess.run([ringlb, *words], input=given, capture_output=True, text=True,
                              timeout=20 * PATIENCE)
        assert bool(done.returncode) == fails, done.stderr
        assert "s3cret" not in done.stdout + done.stderr
        return done.stdout + done.stderr
    return run


@pytest.mark.parametrize("pool", [
    "redis_cluster: 'redis://:s3cret@192.0.2.21:7001'",
    f"redis_cluster: [192.0.2.22, 'rediss://default:{LONG}@192.0.2.21']",
    "redis_cluster: 'user:s3cret@192.0.2.21:7001'", "backends: ['redis://:s3cret@192.0.2.21']",
    "backends: [192.0.2.11], health: {http: 'http://user:s3cret@192.0.2.11/'}",
    "redis_cluster: 192.0.2.21, password: s3cret", "redis_cluster: 192.0.2.21, password:s3cret"])
def test_errors_in_a_config(output, pool):
    config = f"interfaces: [eth0]\npools: [{{name: cache, {pool}}}]\nservices: []\n"
    assert "`password_file`" in output("check", "-", given=config, fails=True)


@pytest.mark.parametrize("text", ["s3cret", "two s3cret words", "OPTIONS=--user s3cret"])
def test_another_file_given_as_the_config(output, text):
    assert "the right file" in output("check", "-", given=text, fails=True)


@pytest.mark.parametrize("command", [["gateway"], ["redis", "tags"]], ids=" ".join)
@pytest.mark.parametrize("options, complaint", [
    (["--cluster", "redis://:s3cret@127.0.0.1:1"], "HOST:PORT"),
    (["--cluster", "redis://:s3cret,more@127.0.0.1:1"], "HOST:PORT"),
    (["--cluster", "s3cret@127.0.0.1:1"], "HOST:PORT"),
    (["--cluster", "127.0.0.1:1", "--password=s3cret"], "option --password")])
def test_errors_in_options(output, command, options, complaint):
    assert complaint in output(*command, *options, fails=True)


SECRET_COMMANDS = ["AUTH s3cret", "AUTH user s3cret", "HELLO 3 AUTH user s3cret",
                   "CONFIG SET requirepass s3cret", "ACL SETUSER user on >s3cret",
                   "MIGRATE 192.0.2.1 7001 key 0 1000 AUTH s3cret", "SET key s3cret"]


def captured(lead):
    return "".join(lead + '1700000000.000001 [0 192.0.2.1:50000] "'
                   + '" "'.join(command.split()) + '"\n' for command in SECRET_COMMANDS)


@pytest.mark.parametrize("options", [[], ["--json"]])
@pytest.mark.parametrize("text", [
    "\n".join(SECRET_COMMANDS) + "\n", captured(""), captured("node1.txt:"),
    captured("[redis-1] 2027-01-05T10:00:00Z "), '.2.1:50000] "AUTH" "s3cret"\n' * 2 + CAPTURE],
    ids=["commands", "capture", "from grep", "from a log", "cut at the start"])
def test_redis_keys_shows_only_keys(output, text, options):
    shown = output("redis", "keys", "-", *options, given=text * 3)
    assert '"slot": 12539' in shown or "key (slot 12539" in shown
