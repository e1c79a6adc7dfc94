"""The board's RMII pins against Scapy, which here only builds and reads frames."""

import random
from contextlib import closing
from pathlib import Path

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP, IPOption_NOP, fragment
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import ARP, Dot1Q, Ether
from scapy.utils import checksum

from fpga_rcnn.driver.link import Request, unpack
from fpga_rcnn.driver.wires import encode, seal, unseal
from rtl.io.link.protocol import NETWORK, STATE, UDP_PORT, Command, Page
from sim.board.phy import Phy, with_check_sequence
from tests.sim.board import stand_in

HOST_MAC, HOST, MAC, ADDRESS = (
    "3c:52:82:01:fe:9a",
    "10.255.7.201",
    "02:52:0a:ff:fe:32",
    "10.255.254.50",
)
RNG = random.Random(0)
TOKEN = RNG.randbytes(16)
WHO_HAS = Ether(src=HOST_MAC, dst="ff:ff:ff:ff:ff:ff") / ARP(
    hwsrc=HOST_MAC, psrc=HOST, pdst=ADDRESS
)


def to_board(*, mac=MAC, **fields):
    return Ether(src=HOST_MAC, dst=mac) / IP(**{"src": HOST, "dst": ADDRESS, **fields})


def datagram(request, tag, *, token=TOKEN, port=UDP_PORT, **fields):
    content = token + seal(request.header(tag) + request.content)
    return to_board(**fields) / UDP(sport=50123, dport=port) / content


def pairing(token=TOKEN):
    address = int.from_bytes(bytes(map(int, ADDRESS.split("."))), "little")
    token = int.from_bytes(token, "little")
    return Request.to_set(Page.NETWORK, NETWORK, address=address, token=token, enabled=1)


class Wire:
    def __init__(self, **options):
        self.phy = Phy(**options)
        self.board = stand_in.board(ethernet=self.phy)
        self.close = self.board.close
        self()

    def pair(self):
        Path(self.board.port).write_bytes(encode(pairing().header(1) + pairing().content))
        self()

    def __call__(self, *frames):
        """The answers to frames that are sent back to back."""
        for frame in frames:
            self.phy.send(bytes(frame))
        start = self.board.cycles
        self.board.serve(
            lambda: self.board.cycles > start and self.board.idle and not self.phy.busy
        )
        answers, self.phy.received = self.phy.received, []
        return answers


@pytest.fixture
def wire():
    with closing(Wire()) as wire:
        wire.pair()
        yield wire


def padded(packet):
    return bytes(packet).ljust(60, b"\0")


def from_board(**fields):
    return Ether(src=MAC, dst=HOST_MAC) / IP(src=ADDRESS, dst=HOST, **fields)


def reply_in(frame):
    """The body and state, once Scapy has agreed with every header."""
    content = bytes(Ether(frame)[UDP].payload)
    assert frame == bytes(from_board() / UDP(sport=UDP_PORT, dport=50123, chksum=0) / content)
    return unseal(content)[12:-8], unpack(STATE, unseal(content)[-8:])


def test_a_board_that_is_not_paired_answers_nothing():
    blank = {"mac": "02:52:00:00:00:00", "dst": "0.0.0.0"}
    with closing(Wire()) as wire:
        assert not wire(
            WHO_HAS,
            Ether(src=HOST_MAC, dst=WHO_HAS.dst) / ARP(hwsrc=HOST_MAC, psrc=HOST, pdst="0.0.0.0"),
            to_board(**blank) / ICMP(),
            datagram(Request(Command.IDENTIFY), 1, token=bytes(16), **blank),
        )


def test_arp(wire):
    answer = Ether(src=MAC, dst=HOST_MAC) / ARP(
        op="is-at", hwsrc=MAC, psrc=ADDRESS, hwdst=HOST_MAC, pdst=HOST
    )
    direct = WHO_HAS.copy()
    direct.dst = MAC
    assert wire(WHO_HAS, direct) == [padded(answer)] * 2


@pytest.mark.parametrize("size", [0, 1, 17, 18, 19, 56, 1472])
def test_ping(wire, size):
    for content, number in (
        (bytes(size), 0),
        (b"\xff" * size, 0xFFFF),
        (RNG.randbytes(size), 0xF7FF),
    ):
        fields = {"id": number, "flags": "DF", "tos": 0xB8}
        (answer,) = wire(to_board(ttl=1, **fields) / ICMP(id=number) / content)
        # A ones' complement sum has two zeros, and either will do.
        sums = (
            [None] if checksum(bytes(ICMP(type=0, id=number, chksum=0) / content)) else [0, 0xFFFF]
        )
        echoes = (ICMP(type=0, id=number, chksum=total) / content for total in sums)
        assert answer in [padded(from_board(**fields) / echo) for echo in echoes]


@pytest.mark.parametrize("clock_hz", [50e6 * (1 - 200e-6), 50e6 * (1 + 200e-6), 66.7e6])
def test_writes_back_to_back_and_reads_with_an_unrelated_clock(clock_hz):
    """The last rate is how the wire looks to the slowest core."""
    blocks = [RNG.randbytes(1024) for _ in range(8)]
    writes = [Request(Command.WRITE, 5 + 128 * n, content=block) for n, block in enumerate(blocks)]
    with closing(Wire(clock_hz=clock_hz)) as wire:
        wire.pair()
        answers = wire(*(datagram(request, tag) for tag, request in enumerate(writes, 2)))
        assert [reply_in(answer)[1].latest for answer in answers] == [*range(2, 10)]
        answers = wire(*(datagram(Request(Command.READ, 5 + 128 * n, 128), 0) for n in range(8)))
        assert [reply_in(answer)[0] for answer in answers] == blocks


WRITE = Request(Command.WRITE, content=b"8 bytes!")


def flipped(content, position):
    return (
        content[:position]
        + bytes([content[position] ^ 1 << position % 8])
        + content[position + 1 :]
    )


def test_other_traffic_changes_nothing_and_gets_no_reply(wire):
    good, before = datagram(WRITE, 2), wire.board.memory[:8].copy()
    content = bytes(good[UDP].payload)
    udp = UDP(sport=50123, dport=UDP_PORT)
    others = [
        *(to_board() / udp / flipped(content, n) for n in range(len(content))),
        *(to_board() / udp / content[:n] for n in (0, 15, 16, 20, len(content) - 1)),
        *(to_board() / udp / (TOKEN + seal(bytes(n))) for n in (0, 11)),
        to_board() / udp / content[16:],
        datagram(WRITE, 2, port=UDP_PORT + 256),
        datagram(WRITE, 2, dst="10.255.254.51"),
        datagram(WRITE, 2, mac="02:52:0a:ff:fe:33"),
        datagram(WRITE, 2, mac="ff:ff:ff:ff:ff:ff"),
        datagram(WRITE, 2, chksum=0x1234),
        datagram(WRITE, 2, len=500),
        datagram(WRITE, 2, len=2048 + len(good[IP])),
        datagram(WRITE, 2, flags="MF"),
        datagram(WRITE, 2, frag=1),
        datagram(WRITE, 2, frag=256),
        datagram(WRITE, 2, options=[IPOption_NOP()] * 4),
        *(datagram(WRITE._replace(content=bytes(n)), 2) for n in (1448, 2048, 4096, 8900)),
        *fragment(to_board() / ICMP() / bytes(2000), 1480),
        to_board() / ICMP(type="echo-reply"),
        to_board() / TCP(dport=UDP_PORT) / content,
        Ether(src=HOST_MAC, dst=MAC) / Dot1Q() / good[IP],
        Ether(src=HOST_MAC, dst=MAC) / IPv6(src="fe80::1", dst="fe80::2") / udp / content,
        Ether(src=HOST_MAC, dst=MAC) / ARP(hwsrc=HOST_MAC, psrc=HOST, pdst="10.255.254.51"),
        Ether(src=HOST_MAC, dst=MAC) / ARP(op="is-at", hwsrc=HOST_MAC, psrc=HOST, pdst=ADDRESS),
    ]
    assert not wire(*others)
    assert (wire.board.memory[:8] == before).all()
    assert len(wire(good)) == 1
    assert wire.board.memory[:8].tobytes() == WRITE.content


def test_damage_on_the_wire_loses_only_that_frame(wire):
    for packet in WHO_HAS, to_board() / ICMP() / b"ping", datagram(WRITE, 2):
        frame = with_check_sequence(bytes(packet))
        for position in range(len(frame)):
            wire.phy.send_raw(flipped(frame, position))
            wire.phy.send_raw(frame[:position])
        assert len(wire(packet)) == 1


def test_a_flood_loses_whole_frames_only(wire):
    pings = [to_board() / ICMP(seq=n) / bytes([n] * 1400) for n in range(12)]
    wanted = [bytes(from_board() / ICMP(type=0, seq=n) / bytes([n] * 1400)) for n in range(12)]
    answers = wire(*pings)
    assert 4 <= len(answers) < 12
    assert {*answers} <= {*wanted}


def test_a_late_copy_cannot_undo_a_newer_write(wire):
    old, new = datagram(WRITE, 2), datagram(WRITE._replace(content=b"and more"), 3)
    assert [reply_in(answer)[1].stale for answer in wire(old, new, old, new)] == [0, 0, 1, 1]
    assert wire.board.memory[:8].tobytes() == b"and more"


def test_the_token_cannot_be_changed_over_ethernet(wire):
    (answer,) = wire(datagram(pairing(token=bytes(16)), 2))
    assert reply_in(answer)[1].refused
    assert not wire(datagram(WRITE, 3, token=bytes(16)))
    assert wire(datagram(WRITE, 3))
