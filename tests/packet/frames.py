"""Packets as the RFCs lay them out, built with none of ringlb's code."""

import functools
import socket
import struct
from dataclasses import dataclass, replace

import xxhash

HOP_BY_HOP, ICMP, IPIP, TCP, UDP, IPV6, ROUTING, FRAGMENT, AH, ICMPV6, DESTINATION = (
    0, 1, 4, 6, 17, 41, 43, 44, 51, 58, 60)
FIN, SYN, RST, ACK = 0x01, 0x02, 0x04, 0x10
DONT_FRAGMENT, MORE_FRAGMENTS = 0x4000, 0x2000
CUSTOMER_TAG, SERVICE_TAG = 0x8100, 0x88a8
TAGS = [(), [(CUSTOMER_TAG, 0x6007)], [(SERVICE_TAG, 5), (CUSTOMER_TAG, 7)]]
ETHER_TYPES = {4: 0x0800, 6: 0x86dd}
HEADER_SIZES = {4: 20, 6: 40}
LONGEST_ERRORS = {4: 576, 6: 1280}


def family_of(address):
    return 6 if ":" in address else 4


@functools.lru_cache(4096)
def packed(address):
    return socket.inet_pton(socket.AF_INET6 if ":" in address else socket.AF_INET, address)


def unpacked(data):
    return socket.inet_ntop(socket.AF_INET6 if len(data) == 16 else socket.AF_INET, data)


def checksum(data):
    """Adding 16-bit words with carry is taking the remainder by 65,535."""
    number = int.from_bytes(data + b"\0" * (len(data) % 2), "big")
    return -number % 0xffff if number else 0xffff


def put(data, offset, value, size=2):
    return data[:offset] + value.to_bytes(size, "big") + data[offset + size:]


def get(data, offset, size=2):
    return int.from_bytes(data[offset:offset + size], "big")


def pseudo_header(source, destination, protocol, length):
    return packed(source) + packed(destination) + struct.pack("!HH", protocol, length)


def extension(kind, size=8):
    """An IPv6 extension header, whose first byte ip() fills in."""
    return kind, bytes([0, size // 4 - 2 if kind == AH else size // 8 - 1]) + bytes(size - 2)


def ip(source, destination, protocol, payload, ttl=64, tos=0, ident=0, fragment=DONT_FRAGMENT,
       label=0, options=()):
    """`options` is bytes for IPv4, and extension headers for IPv6."""
    addresses = packed(source) + packed(destination)
    if family_of(source) == 6:
        for kind, header in reversed(options):
            payload, protocol = bytes([protocol]) + header[1:] + payload, kind
        first_word = 6 << 28 | tos << 20 | label
        return struct.pack("!IHBB", first_word, len(payload), protocol, ttl) + addresses + payload
    size = 20 + len(options)
    header = struct.pack("!BBHHHBBH", 0x40 | size // 4, tos, size + len(payload), ident, fragment,
                         ttl, protocol, 0) + addresses + bytes(options)
    return put(header, 10, checksum(header)) + payload


def ethernet(destination, source, packet, tags=(), ether_type=None):
    packet = bytes(packet)
    return (bytes.fromhex((destination + source).replace(":", "")) +
            b"".join(struct.pack("!HH", *tag) for tag in tags) +
            struct.pack("!H", ether_type or ETHER_TYPES[packet[0] >> 4]) + packet)


@dataclass(frozen=True)
class Packet:
    """TCP or UDP. `checksum` is "right", "unfinished" as veth leaves it, or "none"."""

    source: str
    sport: int
    destination: str
    dport: int
    protocol: int = TCP
    flags: int = ACK
    sequence: int = 1000
    ack: int = 5001
    window: int = 512
    payload: bytes = b"hello"
    ttl: int = 64
    tos: int = 0
    ident: int = 0
    options: tuple | bytes = ()
    checksum: str = "right"
    tcp_options: bytes = b""

    @property
    def family(self):
        return family_of(self.source)

    def but(self, **changes):
        return replace(self, **changes)

    def reversed(self, **changes):
        return self.but(source=self.destination, sport=self.dport, destination=self.source,
                        dport=self.sport).but(**changes)

    def hopped(self):
        """As it is one router later."""
        finished = "right" if self.checksum == "unfinished" else self.checksum
        return self.but(ttl=self.ttl - 1, checksum=finished)

    def sized(self, size):
        """With that many bytes, IP header included."""
        room = size - len(bytes(self.but(payload=b"")))
        return self.but(payload=(bytes(range(1, 252)) * (room // 251 + 1))[:room])

    def segment(self):
        if self.protocol == TCP:
            field, header = 16, struct.pack("!HHIIBBHHH", self.sport, self.dport, self.sequence,
                                            self.ack, 5 + len(self.tcp_options) // 4 << 4,
                                            self.flags, self.window, 0, 0) + self.tcp_options
        else:
            field, header = 6, struct.pack("!4H", self.sport, self.dport, 8 + len(self.payload), 0)
        data = header + self.payload
        pseudo = pseudo_header(self.source, self.destination, self.protocol, len(data))
        if self.checksum == "right":
            return put(data, field, checksum(pseudo + data) or 0xffff * (self.protocol == UDP))
        return put(data, field, 0 if self.checksum == "none" else checksum(pseudo) ^ 0xffff)

    def __bytes__(self):
        return ip(self.source, self.destination, self.protocol, self.segment(), self.ttl, self.tos,
                  self.ident, options=self.options)

    def fragments(self, size, ident):
        """`size` is of the data in each."""
        data = self.segment()
        return [self.fragment(data[offset:offset + size], offset, offset + size < len(data), ident)
                for offset in range(0, len(data), size)]

    def fragment(self, data, offset, more, ident):
        fields = self.source, self.destination, self.protocol, data, self.ttl, self.tos
        if self.family == 4:
            return ip(*fields, ident, MORE_FRAGMENTS * more | offset // 8, options=self.options)
        header = FRAGMENT, struct.pack("!HHI", 0, offset | more, ident)
        return ip(*fields, options=(*self.options, header))

    def position(self, steer="flow"):
        if steer == "client":
            return xxhash.xxh64_intdigest(packed(self.source)) >> 32
        flow = (packed(self.source) + packed(self.destination) +
                struct.pack("!HH", self.sport, self.dport))
        return xxhash.xxh64_intdigest(flow, self.protocol) >> 32


def icmp(source, destination, kind, code, detail, body, **fields):
    protocol = ICMP if family_of(source) == 4 else ICMPV6
    message = struct.pack("!BBHI", kind, code, 0, detail) + body
    pseudo = pseudo_header(source, destination, protocol, len(message)) * (protocol == ICMPV6)
    return ip(source, destination, protocol, put(message, 2, checksum(pseudo + message)), **fields)


def too_big(source, destination, mtu, quote, **fields):
    kind, code = (3, 4) if family_of(source) == 4 else (2, 0)
    return icmp(source, destination, kind, code, mtu, quote, **fields)


def error_about(packet, mtu=None):
    """Too-big from the packet's destination, or with no `mtu`, time-exceeded."""
    ends = packet.destination, packet.source
    quote = bytes(packet)[:LONGEST_ERRORS[packet.family] - HEADER_SIZES[packet.family] - 8]
    if mtu:
        return too_big(*ends, mtu, quote)
    return icmp(*ends, 11 if packet.family == 4 else 3, 0, 0, quote)


def tunnel(forward, source, backend, inner, position, port=6080, other=None):
    """RFC 2003 and RFC 2473, or GUE. The outer header takes the inner's DSCP and ECN."""
    protocol, tos = (IPIP, inner[1]) if inner[0] >> 4 == 4 else (IPV6, get(inner, 0) >> 4 & 0xff)
    if forward == "gue":
        surplus = packed(other if ":" in other else f"::ffff:{other}") if other else b""
        payload = struct.pack("!BBH", len(surplus) // 4, protocol, 0) + surplus + inner
        datagram = Packet(source, position & 0xffff | 0xc000, backend, port, UDP, payload=payload,
                          checksum="none" if family_of(source) == 4 else "right")
        protocol, inner = UDP, datagram.segment()
    return ip(source, backend, protocol, inner, tos=tos, label=position & 0xfffff)


def flow_in(frame):
    """The addresses and ports of an untagged frame with no IPv6 extension header, as keywords."""
    start, size, ports = ((26, 4, 14 + 4 * (frame[14] & 15)) if frame[14] >> 4 == 4
                          else (22, 16, 54))
    return {"source": unpacked(frame[start:start + size]), "sport": get(frame, ports),
            "destination": unpacked(frame[start + size:start + 2 * size]),
            "dport": get(frame, ports + 2)}
