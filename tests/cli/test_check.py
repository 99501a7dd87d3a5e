"""`ringlb check`: what it accepts, and what it says about the rest."""

import codecs
import json
import re
import resource
import subprocess

import pytest
import yaml

from lab.machine import PATIENCE, ROOT

EXAMPLE = ROOT / "docs/examples/ringlb.yaml"
MANUAL = (ROOT / "docs/config.md").read_text()
ALLOW = "allow: 198.51.100.0/24"
LIMITED = "backends: [{address: 192.0.2.11, max_connections: 5}]"
CLUSTER = "redis_cluster: 192.0.2.21:7001"


def config(top="", pool="backends: [192.0.2.11]", service="", listen="203.0.113.1:80", more=""):
    """`top` is on line 2, `pool` on 5, `listen` on 8, `service` from 10, and `more` after it."""
    service = service.replace("; ", "\n    ")
    pool = pool.replace("; ", "\n    ")
    return (f"interfaces: [eth0]\n{top}\npools:\n  - name: web\n    {pool}\nservices:\n"
            f"  - name: www\n    listen: {listen}\n    pool: web\n    {service}\n{more}")


def health(text):
    return config(pool=f"health: {text}; backends: [192.0.2.11]")


@pytest.fixture
def check(ringlb, tmp_path):
    def cap_memory():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 29, 1 << 29))

    def run(text, *options):
        (tmp_path / "lb.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return subprocess.run([ringlb, "check", *options, "lb.yaml"], cwd=tmp_path, text=True,
                              capture_output=True, timeout=20 * PATIENCE, preexec_fn=cap_memory)
    return run


@pytest.fixture
def printed(check):
    def run(text):
        result = check(text, "--print")
        assert result.returncode == 0, result.stderr
        assert check(result.stdout, "--print").stdout == result.stdout
        return result.stdout
    return run


def test_the_example(check, printed):
    text = EXAMPLE.read_text()
    assert check(text).stdout == "lb.yaml is valid: 4 services, 3 pools, 5 backends\n"
    assert json.loads(check(text, "--json").stdout) == dict(
        valid=True, services=4, pools=3, backends=5)
    assert printed(re.sub(r"(?m)^# (xdp|tracked_flows|nat):", r"\1:", text)) == printed(text)


@pytest.mark.parametrize("text", re.findall(r"```yaml\n(.*?)```", MANUAL, re.S))
def test_the_manual_s_examples(printed, text):
    assert yaml.safe_load(printed(text))["interfaces"] == ["eth0"]


SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "json": lambda text: json.dumps(yaml.safe_load(text), separators=(",", ":")),
    "json with tabs": lambda text: json.dumps(yaml.safe_load(text), indent="\t"),
    "block style": lambda text: yaml.dump(yaml.safe_load(text)),
    "markers": lambda text: f"%YAML 1.1\n---\n{text}...\n",
    "upper case": lambda text: re.sub(r"\b(tcp|udp|ipip|slot|listen|http|30s|slow_start)\b",
                                      lambda word: word[0].upper().replace("_", "-"), text),
}


@pytest.mark.parametrize("way", SAVED)
def test_files_as_people_save_them(printed, way):
    assert printed(SAVED[way](EXAMPLE.read_text())) == printed(EXAMPLE.read_text())


@pytest.mark.parametrize("text, meaning", [
    ("none", "none"), ("Off", "none"), ("false", "none"), ("true", None), ("null", None),
    ("TCP", {"tcp": True}), ("{tcp: 81}", {"tcp": True, "port": 81}), ("{tcp: {}}", {"tcp": True}),
    ("redis", {"redis": True}), ("{redis: ping}", {"redis": True}), ("http", {"http": "/"}),
    ("/up", {"http": "/up"}), ("{path: /up, type: http}", {"http": "/up"}),
    ("{dns: true}", {"dns": "."}), ("{interval: 1.5s, rise: 2.0}", {"interval": "1s500ms"}),
    ("{path: /up, type: https}", {"https": "/up"}), ("{udp: 514}", {"udp": True, "port": 514}),
    ("{https: true, status: [401, 2XX, 300], body: 1}",
     {"https": "/", "status": ["200-300", "401"], "body": "1"}),
    ("{command: false}", {"command": "false"}),
])
def test_spellings_of_health(printed, text, meaning):
    assert yaml.safe_load(printed(health(text)))["pools"][0].get("health") == meaning


@pytest.mark.parametrize("name", [
    'a "b" \\', "it's", "x: y # z", "\n\t\x1b[2J\x7f\x85\u2028\ufeff", "caf\u00e9 \U0001f600",
    "null", "No", "y", "~", "007", "1e3", "1:2", "<<", "-", " ", "*a", "%s%n", r"\ud83d\ude00",
    "1.2.3.4:",
])
def test_names_stay_text(printed, name):
    document = dict(interfaces="eth0", pools=[dict(name=name, backends=[
        dict(address="192.0.2.1", name=name, labels=f"<{name}>")])], services=[
        dict(name=name, pool=name, require=f"<{name}>", listen="203.0.113.1:80")])
    text = printed(yaml.dump(document, default_style='"'))
    back = yaml.safe_load(text)
    assert all(line.isprintable() for line in text.split("\n"))
    assert back["pools"][0]["backends"][0]["name"] == back["pools"][0]["name"] == name
    assert back["services"][0]["require"] == [f"<{name}>"]
    assert printed(json.dumps(document)) == text


def test_merge_keys(printed):
    text = config(top="x-a: [&a {forward: ipip, steer: client}, &b {<<: *a, forward: gue}]",
                  service="<<: [*b, {forward: l2, protocol: udp}]; steer: flow")
    assert printed(text) == printed(config(service="forward: gue; protocol: udp"))


def test_a_relative_password_file_starts_from_the_config(printed, tmp_path):
    text = config(pool=f"{CLUSTER}; password_file: redis.pass", service=f"steer: node; {ALLOW}")
    assert yaml.safe_load(printed(text))["pools"][0]["password_file"] == f"{tmp_path}/redis.pass"


@pytest.mark.parametrize("text", [
    config(pool="backends: [192.0.2.11, '2001:db8::1']", listen="[203.0.113.1:80, '[::9]:80']"),
    config(pool="backends: [192.0.2.11:80, '2001:db8::1']", service="forward: gue; gue_port: 9"),
    config(pool="backends: [203.0.113.1:8080]"),
    config(pool="backends: [web.example:8080, web, 1st.example., {srv: _a._tcp.b, weight: 2}]"),
    config(more="  - {name: b, pool: web, listen: 203.0.113.1:80, protocol: udp, udp_replies: 1}"),
    config(listen="203.0.113.1:49152", service=f"steer: slot; {ALLOW}; flow_timeout: 0"),
    config(service=f"steer: key; {ALLOW}; flow_timeout: 7d"),
    config(top="nat: {sources: 192.0.2.1, ports: 2000 - 3000, flows: 9}\nmetrics: 9464"),
])
def test_accepted(printed, text):
    assert "name: www" in printed(text)


@pytest.mark.parametrize("text, line, words", [
    ("# nothing\n", 1, "the config is empty"),
    ("hello", 1, "is this the right file"),
    ("interfaces: eth0\npools: []\n", 1, "needs `services`"),
    (config(more="---\na: b"), 11, "a second YAML document"),
    (config(top="# \0"), 2, "control characters"),
    (config(top="# caf\xe9 au").encode("latin-1"), 2, "UTF-8"),
    (config(top='xdp: "auto\\0"'), 2, "NUL"),
    (config(top="xdp: !env MODE"), 2, '"!env" is not supported'),
    (config(top="x-a: &a [*a]"), 2, "*a names no anchor"),
    (config(top="nat:\n\tflows: 5"), 3, "spaces, not tabs"),
    (f"```yaml\n{config()}```", 1, "Markdown fence"),
    ('// note\n{\n"interfaces": []}', 3, "start a comment with #"),
    (config(top="xdp:\u00a0auto"), 3, "no-break spaces"),
    (config(service="require: a, b"), 10, "holds a comma"),
    (config(service="require: ['a ']"), 10, "ends with a space"),
    (config(listen="[2001:db8::1]:80"), 8, "IPv6 address in quotes"),
    (config(top="metrcis: 1"), 2, 'unknown key "metrcis" in the config; did you mean "metrics"?'),
    (config(service="colour: red"), 10, "the keys here are name, listen"),
    (config(service='"\\e[2J": 1'), 10, r'"\x1b[2J"'),
    (config(service="POOL: web"), 10, 'duplicate key "pool", also on line 9'),
    (config(service="<<: 1"), 10, "merges maps"),
    (config(service="forward:"), 10, "forward: the value is missing"),
    (config(service="forward: [l2]"), 10, "not a list"),
    (config(service="forward: ipp"), 10, 'did you mean "ipip"'),
    (config(service="protocol: sctp6"), 10, "choose from tcp, udp"),
    (config(service="flow_timeout: 30"), 10, '"30" is not a duration'),
    (config(service="flow_timeout: 8d"), 10, "from 0s to 7d"),
    (config(service="allow:"), 10, "remove the key to allow everyone"),
    (config(service="allow: 10.0.0.1/8"), 10, "write 10.0.0.0/8"),
    (config(service="deny: [10.0.0.0/8, example.com]"), 10, "is not a prefix"),
    (config(service="udp_replies: 1"), 10, "needs `forward: nat` and `protocol: udp`"),
    (config(service="proxy_protocol: true; forward: l2"), 10, "needs `forward: nat`"),
    (config(service="proxy_protocol: true; protocol: udp"), 10, "use `forward: dnat`"),
    (config(service=f"proxy_protocol: true; steer: slot; {ALLOW}"), 10, "reads no PROXY header"),
    (config(service="steer: least; forward: ipip"), 10, "use `forward: nat`"),
    (config(pool=LIMITED, service="forward: l2"), 9, "use `forward: nat`"),
    (config(pool=LIMITED, service=f"steer: key; {ALLOW}"), 9, "remove the limit"),
    (config(service="gue_port: 1"), 10, "needs `forward: gue`"),
    (config().replace("[eth0]", "[eth0, eth0]"), 1, 'duplicate interface "eth0"'),
    (config().replace("[eth0]", "eth0, eth1"), 1, "not an interface name"),
    (config().replace("pool: web", "pool: wbe"), 9, 'no pool "wbe"; did you mean "web"?'),
    (config(top="announce: {table: 254}"), 2, "254 is one of the kernel's"),
    (config(top="metrics: 203.0.113.1:80"), 2, 'service "www" already takes'),
    (config(top="nat: {ports: 9-1}"), 2, '"9-1" is not a range'),
    (config(top="nat: {sources: ['2001:db8::1']}"), 8, "no IPv4 address for 203.0.113.1:80"),
    (config(listen="203.0.113.1"), 8, "not an IP address and port"),
    (config(listen="2001:db8::1:80"), 8, "not an IP address and port"),
    (config(listen="203.0.113.1:65536"), 8, "bad port"),
    (config(listen="0.0.0.0:80"), 8, "unspecified"),
    (config(listen="'[ff02::1]:80'"), 8, "multicast"),
    (config(listen="[203.0.113.1:1-90, 203.0.113.1:90]"), 8, "overlaps 203.0.113.1:1-90"),
    (config(more="  - {name: b, pool: web, listen: 203.0.113.1:70-80}"), 11, 'of service "www"'),
    (config(more="  - {name: www, pool: web, listen: 203.0.113.1:81}"), 11, "duplicate service"),
    (config(pool="backends: 192.0.2.1\n  - {name: web, backends: 192.0.2.1}"), 6, "duplicate pool"),
    (config(more="  - {name: p0006006, pool: web, listen: 203.0.113.1:81}\n"
                 "  - {name: mMDM6tmR, pool: web, listen: 203.0.113.1:82}"), 12, "64-bit hash"),
    (config(pool="backends: []"), 5, 'pool "web" is empty'),
    (config(pool="backends: [192.0.2.1x]"), 5, "not an IP address"),
    (config(pool="backends: [web.example:0]"), 5, "has a bad port"),
    (config(pool="backends: [_http._tcp.example]"), 5, "write {srv: _http._tcp.example}"),
    (config(pool="backends: [web.example:80, WEB.example:80]"), 5, "duplicate backend WEB"),
    (config(pool="backends: [web.example:81]", service="forward: l2"), 8, "cannot change the port"),
    (config(pool="backends: {srv: web.example:80}"), 5, "with no port"),
    (config(pool="backends: {srv: web.example, address: 192.0.2.1}"), 5, "not both"),
    (config(pool="backends: {srv: web.example, name: a}"), 5, "cannot share `name`"),
    (config(pool="backends: [127.0.0.1:81]"), 5, "use the host's own address"),
    (config(pool="backends:; - 2001:db8::1; - 2001:DB8:0::1"), 7, "duplicate backend 2001:DB8"),
    (config(pool="backends:; - 192.0.2.1; - {address: 192.0.2.2, name: 192.0.2.1}"), 7,
     "duplicate backend name"),
    (config(pool="backends: {address: 192.0.2.1, weight: 0}"), 5, "has weight 0"),
    (config(pool="backends: {address: 192.0.2.1, weight: -1}"), 5, "from 0 to 65535"),
    (config(pool="backends: {weight: 1}"), 5, "a backend needs `address`"),
    (config(pool=f"backends: 192.0.2.1; {CLUSTER}"), 5, "keep one"),
    (config(pool=f"user: a; {CLUSTER}"), 5, "add `password_file`"),
    (config(pool="redis_cluster: 192.0.2.300:1"), 5, "not a host and port"),
    (config(service="require: ssd"), 10, "has the labels [ssd]"),
    (config(pool="backends: [192.0.2.1, {address: 192.0.2.2, weight: 0, labels: a}]",
            service="require: a"), 10, "and a weight above 0"),
    (config(pool="backends: [192.0.2.1:80, 192.0.2.2:81]", service="forward: l2"), 8,
     "backend 192.0.2.2:81"),
    (config(pool="backends: '2001:db8::1'"), 8, "no IPv4 backend"),
    (config(pool="backends: [192.0.2.1, '2001:db8::1']"), 8, "listen on an IPv6 address too"),
    (config(pool="backends: 203.0.113.1"), 8, "would loop"),
    (config(pool="backends: 203.0.113.2:9",
            more="  - {name: b, pool: web, listen: 203.0.113.2:1-10}"), 8, 'service "b" listens'),
    (config(service="rate_limit: 0"), 10, "from 1 to 1000000"),
    (config(service="steer: quic; protocol: [tcp, udp]"), 11, "another service for tcp"),
    (config(service="steer: quic; forward: ipip"), 10, "or use `forward: nat`"),
    (config(service="steer: quic; udp_replies: 1"), 11, "its first answer"),
    (config(pool="backends: [{address: 192.0.2.1, quic_id: a01}]"), 5, "two digits a byte"),
    (config(pool="backends: [{address: 192.0.2.1, quic_id: 01}, 192.0.2.2]"), 5, "same length"),
    (config(pool="backends: [{address: 192.0.2.1, quic_id: 0a}, "
                 "{address: 192.0.2.2, quic_id: 0A}]"), 5, "duplicate `quic_id` 0a"),
    (config(service="steer: slot"), 10, "needs `allow`"),
    (config(service=f"steer: slot; protocol: udp; {ALLOW}"), 11, "use `protocol: tcp`"),
    (config(service=f"steer: key; protocol: tcp; {ALLOW}"), 11, "use `protocol: udp`"),
    (config(service=f"steer: key; forward: l2; {ALLOW}"), 11, "use `forward: nat`"),
    (config(service=f"steer: slot; {ALLOW}", listen="203.0.113.1:49153"), 8, "49152 or lower"),
    (config(service=f"steer: slot; {ALLOW}", listen="203.0.113.1:1-2"), 8, "only the first"),
    (config(service=f"steer: node; {ALLOW}", listen="203.0.113.1:1-2"), 8, "give one port"),
    (config(service=f"steer: node; {ALLOW}"), 10, "needs a cluster"),
    (config(pool=CLUSTER), 7, "`steer: flow` cannot use"),
    (config(pool=CLUSTER, service=f"steer: key; {ALLOW}"), 10, "`steer: key` cannot use"),
    (health("{http: /a, dns: b}"), 5, "choose between http and dns"),
    (health("{http: healthz}"), 5, "write it like /healthz"),
    (health('{http: "/a\\r\\nb: c"}'), 5, "is not a path"),
    (health("{dns: a..b}"), 5, "not a DNS name"),
    (health("{tcp: false}"), 5, "health: none"),
    (health("{host: a}"), 5, "Host header"),
    (health("{http: /, ca: ca.pem}"), 5, "use `https: /path`"),
    (health("{tcp: true, body: ok}"), 5, "`http`, `https` or `udp`"),
    (health("{dns: a, status: 200}"), 5, "add `http: /path`"),
    (health("{http: /, send: a}"), 5, "use `udp: true`"),
    (health("{http: /, status: 299-200}"), 5, "write it like 200, 2xx"),
    (health("{http: /, status: []}"), 5, "the list is empty"),
    (health("{http: /, body: ''}"), 5, "is empty"),
    (health("{https: /, command: a}"), 5, "choose between https and command"),
    (health("{tcp: true, path: /a}"), 5, "choose between tcp and http"),
    (config(pool="tls: true; backends: [192.0.2.11]"), 5, "check with `health: https`"),
    (config(pool="tls: {key: a}; backends: [192.0.2.11]"), 5, "add `cert`"),
    (config(pool="tls: ca.pem; backends: [192.0.2.11]"), 5, "as in {ca: ca.pem}"),
    (health("command"), 5, "needs its command"),
    (health("{rise: 0}"), 5, "from 1 to 1000"),
], ids=lambda value: value if isinstance(value, str) and "\n" not in value else "")
def test_refused(check, text, line, words):
    result = check(text)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith(f"ringlb: lb.yaml:{line}: ") and words in result.stderr


def test_an_error_in_json(check):
    result = check(config(service="steer: x"), "--json")
    report = json.loads(result.stdout)
    assert result.returncode == 1 and not report["valid"] and "lb.yaml:10" in report["error"]


@pytest.mark.parametrize("path, words", [
    ("/absent", "No such file"), ("/", "Is a directory"), ("/dev/zero", "limit of 32 MiB")])
def test_what_is_not_a_config_file(ringlb, path, words):
    result = subprocess.run([ringlb, "check", path], capture_output=True, text=True, timeout=60)
    assert result.returncode == 1 and path in result.stderr and words in result.stderr


def test_standard_input(ringlb):
    result = subprocess.run([ringlb, "check", "-"], input=config(), capture_output=True, text=True)
    assert result.stdout == "- is valid: 1 service, 1 pool, 1 backend\n"


def large(pools=1, backends=1, services=1, pool=None, service=None):
    return json.dumps(dict(
        interfaces="eth0",
        pools=[dict(name=f"p{p}", **pool or {}, backends=[
            dict(address=f"10.{b >> 16}.{b >> 8 & 255}.{b & 255}", labels=["a", f"l{b % services}"])
            for b in range(backends)]) for p in range(pools)],
        services=[{"name": f"s{s}", "pool": f"p{s % pools}", "listen": f"203.0.113.1:{s + 1}",
                   **(service(s) if service else {})} for s in range(services)]))


def test_the_largest_config(check):
    text = large(backends=65535, services=4096, service=lambda s: dict(require=["a", f"l{s}"]))
    assert "4096 services, 1 pool, 65535 backends" in check(text).stdout


TOO_MUCH = {
    "65535 backends": lambda: large(backends=65536),
    "more than 65535 backends": lambda: large(pools=2, backends=32768),
    "services: there are 4097": lambda: large(services=4097),
    "pools: there are 4097": lambda: large(pools=4097),
    "16384 listeners": lambda: large(service=lambda s: dict(
        protocol=["tcp", "udp"], listen=[f"203.0.113.1:{n + 1}" for n in range(8193)])),
    "32768 prefixes": lambda: large(service=lambda s: dict(allow=["10.0.0.0/8"] * 32769)),
    "`steer: key` is 1024": lambda: large(
        backends=1025, service=lambda s: dict(steer="key", allow="10.0.0.0/8")),
    "limit is 33554432": lambda: large(backends=513, pool=dict(points=65535)),
    "134217728 points in all": lambda: large(5, 512, 5, pool=dict(points=65535)),
    "at most 255 bytes": lambda: config().replace("www", "w" * 256),
    "32 deep": lambda: "[" * 10**7,
    "nest more": lambda: "x-0: &a0 {}\n" + "".join(
        f"x-{n + 1}: &a{n + 1} {{<<: *a{n}}}\n" for n in range(999)),
    "aliases written out": lambda: "x-0: &a0 [x]\n" + "".join(
        f"x-{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(20)),
    "directives": lambda: "".join(f"%TAG !a{n}! b\n" for n in range(10**6)) + "---\n",
    "limit of 32 MiB": lambda: "#" * (2**25 + 1),
}


@pytest.mark.parametrize("words", TOO_MUCH)
def test_past_the_limits(check, words):
    result = check(TOO_MUCH[words]())
    assert result.returncode == 1 and words in result.stderr


def test_services_that_share_a_ring_count_its_points_once(check):
    assert check(large(1, 512, 5, pool=dict(points=65535))).returncode == 0


def test_other_balancers_words_lead_to_ours(check):
    """Each row of the manual's table, as a value and as a key."""
    table = (ROOT / "docs/coming-from.md").read_text().split("## ")[1]
    rows = re.findall(r"^\| (`.*?) \| `(.*?)`", table, re.M)
    assert len(rows) == table.count("\n| ") - 1
    for theirs, ours in rows:
        words = re.findall(r"\w+", theirs)
        for text in [f"steer: {word}" for word in words] + [f"{words[0]}: 1"]:
            assert f"in ringlb that is `{ours}`" in check(config(service=text)).stderr

        # Ours must exist: on a service, a pool or a backend, whether or not it suits the rest.
        setting = ours if ":" in ours else f"{ours}: null"
        places = [config(top=setting), config(service=setting),
                  config(pool=f"{setting}; backends: 192.0.2.1"),
                  config(pool=f"backends: {{address: 192.0.2.1, {setting}}}")]
        assert any(not re.search("unknown key|not known", check(text).stderr)
                   for text in places), ours
