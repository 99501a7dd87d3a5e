"""One host with a controller, nginx with the module, and backends all over its loopback."""

import contextlib
from collections import namedtuple

from lab import Balancer, wait_until
from lab.nginx import KEEP_ALIVE, RINGS, Nginx, built_module

RING = f"{RINGS}/web.ring"
# Every local address answers on PORT, and none on CLOSED_PORT.
PORT, CLOSED_PORT, SILENT_PORT = 9000, 9001, 9002
KEYS = [f"/objects/{n}" for n in range(200)]

BACKENDS = f"""
server {{
    listen {PORT}; listen [::]:{PORT}; listen 80;
    add_header Connection-Number $connection always;
    add_header Previous-Seen $http_previous;
    location / {{ return 200 "$server_addr"; }}
    location /missing {{ return 404 "$server_addr"; }}
    location /brief {{ keepalive_timeout 50ms; return 200 "$server_addr"; }}
    location /stale {{
        if ($connection_requests != 1) {{ return 444; }}
        return 200 "$server_addr";
    }}
}}
"""
FRONT = """
upstream web {{ {upstream} }}
server {{
    listen 8000 reuseport;
    keepalive_requests 1000000;
    add_header Tried $upstream_addr always;
    add_header Worker $pid always;
    {keep_alive}
    proxy_set_header Previous $ringlb_previous;
    location / {{ proxy_pass http://web; }}
    {server}
}}
{http}
"""

Answer = namedtuple("Answer", "status body tried headers")


def addresses(count, port=PORT):
    return [f"127.0.1.{n}:{port}" for n in range(1, count + 1)]


def config(backends, **pool):
    return {"pools": [{"name": "web", "backends": backends, "health": "none", **pool}],
            "services": [{"name": "web", "pool": "web", "publish": RING}]}


def front(upstream=f"ringlb {RING} $request_uri;", server="", http=""):
    return FRONT.format(upstream=upstream, server=server, http=http, keep_alive=KEEP_ALIVE)


class Client:
    """One connection, and so one worker."""

    def __init__(self, host, port=8000):
        self.connection = host.http("127.0.0.1", port, timeout=30)
        host.lab.cleanup.callback(self.connection.close)

    def send(self, path, headers=None, method="GET", body=None):
        self.connection.request(method, path, body, headers or {})

    def receive(self):
        response = self.connection.getresponse()
        return Answer(response.status, response.read().decode(),
                      response.getheader("Tried", "").split(", "), response.headers)

    def get(self, path="/", headers=None, **options):
        self.send(path, headers, **options)
        return self.receive()

    def owners(self, keys=KEYS, headers=None):
        """The backend that answers each key. None may take a second try."""
        answers = [self.get(key, headers) for key in keys]
        assert {(answer.status, len(answer.tried)) for answer in answers} == {(200, 1)}
        return [answer.tried[0] for answer in answers]


class Router(Balancer):
    expects_crash = False

    def __init__(self, lab):
        super().__init__(lab, "router")
        self.backends = Nginx(self, "backends", BACKENDS).start()

    def serve(self, http=None, **options):
        self.nginx = Nginx(self, "front", http or front(), built_module(), **options).start()
        return Client(self)

    def client_of_each_worker(self):
        clients = {}

        def all_found():
            client = Client(self)
            clients[client.get("/").headers["Worker"]] = client
            return len(clients) == self.nginx.worker_count
        wait_until(all_found, "a connection to each worker")
        return list(clients.values())

    def ring_owners(self, keys=KEYS):
        """By `ringlb ring lookup`, for the config in force."""
        path = self.write_config(self.ringlb("config").stdout, "in-force.yaml")
        lines = self.ringlb("ring", "lookup", path, "web", input="\n".join(keys) + "\n").stdout
        return [line.split()[-1] for line in lines.splitlines()]

    def connections_to(self, port=PORT):
        """The peers of the sockets that nginx holds to backends, even if those have closed."""
        lines = self.run("ss", "-Htn", "state", "established", "state", "close-wait",
                         f"dport = :{port}").stdout.splitlines()
        return sorted(line.split()[-1] for line in lines)


class SilentBackends:
    """Accepts connections to SILENT_PORT, and answers only when told to."""

    def __init__(self, host):
        self.cleanup = host.lab.cleanup
        self.listener = self.cleanup.enter_context(host.open_socket(timeout=30))
        self.listener.bind(("0.0.0.0", SILENT_PORT))
        self.listener.listen(256)
        self.waiting = []

    def accept(self):
        """Returns the address that the next request came to."""
        stream = self.cleanup.enter_context(self.listener.accept()[0])
        self.waiting.append(stream)
        return "%s:%d" % stream.getsockname()

    def answer_all(self, keep_alive=False):
        for stream in self.waiting:
            with contextlib.suppress(ConnectionError):
                stream.settimeout(30)
                stream.recv(4096)
                stream.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n%s\r\n"
                               % (b"" if keep_alive else b"Connection: close\r\n"))
        self.waiting = []
