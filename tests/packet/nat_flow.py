"""A flow through NAT, each of whose packets is checked whole."""

from frames import ACK, SYN, TCP, flow_in, too_big
from rig import HERE, NEAR, TX, arriving, leaving, mac_of, pool, request, returning, service

SOURCES = {4: ["192.0.2.1", "192.0.2.2", "192.0.2.3"],
           6: ["2001:db8:5::1", "2001:db8:5::2", "2001:db8:5::3"]}
FEW_PORTS = range(2000, 2008)
# So many flows that the replies of a few ports do not collide in the table's index.
ROOMY = 1 << 20


class NatFlow:
    """`outside` is a packet as the client sends it, and `inside` as the backend gets it."""

    def __init__(self, rig, packet, source=None):
        self.rig, self.outside = rig, packet
        verdict, frame = rig.send(packet.but(flags=SYN))
        assert verdict == TX
        self.inside = packet.but(**flow_in(frame))
        self.backend = self.inside.destination
        assert self.inside.source in (source or [HERE[packet.family]])
        assert frame == self.to_backend(flags=SYN)

    @classmethod
    def established(cls, rig, packet, **options):
        flow = cls(rig, packet, **options)
        flow.reply(flags=SYN | ACK, sequence=packet.ack - 1)
        if packet.protocol == TCP:
            flow.request()
        return flow

    @classmethod
    def lasting(cls, rig, packet, **options):
        """A connection, or a UDP session: so many datagrams that it never gives way."""
        flow = cls.established(rig, packet, **options)
        if packet.protocol != TCP:
            flow.make_session()
        return flow

    def make_session(self):
        """Twice what it takes, so that one pause of the test's does not matter."""
        frame = arriving(self.outside)
        assert {self.rig.run(frame)[0] for _ in range(30)} == {TX}

    def to_backend(self, **fields):
        return leaving("nat", self.backend, self.inside.but(**fields).hopped(), 0)

    def to_client(self, **fields):
        return self.outside.reversed(**fields).hopped()

    def send_reply(self, **fields):
        return self.rig.send(self.inside.reversed(**fields), sender=mac_of(self.backend))

    def request(self, **fields):
        assert self.rig.send(self.outside.but(**fields)) == (TX, self.to_backend(**fields))

    def reply(self, **fields):
        assert self.send_reply(**fields) == (TX, returning(self.to_client(**fields)))

    def check(self):
        self.request()
        self.reply()

    def is_gone(self):
        """Asks with an ICMP error, which does not refresh the entry."""
        error = too_big(self.backend, self.inside.source, 1300, bytes(self.inside))
        return self.rig.passes(error)


def serve(rig, family=4, backends=None, nat=None, **settings):
    rig.configure([pool(backends or NEAR[family][:1])], [service(family, "nat", **settings)],
                  nat=rig.settings["nat"] | (nat or {}))


def serve_on_few_ports(rig, family=4, sources=1, **settings):
    nat = {"ports": f"{FEW_PORTS[0]}-{FEW_PORTS[-1]}", "flows": ROOMY,
           "sources": SOURCES[family][:sources]}
    serve(rig, family, nat=nat, **settings)


def open_flows(rig, count, family=4, protocol=TCP, make=NatFlow.established):
    return [make(rig, request(family, protocol), source=SOURCES[family]) for _ in range(count)]
