"""A host's network stack, between a simulated PHY and a UDP socket on the loopback address."""

import socket
import struct
from contextlib import suppress
from ipaddress import IPv4Address

from compiler.errors import HardwareError
from sim.board.phy import Phy

LOOPBACK = "127.0.0.1"
HOST_ADDRESS, BOARD_ADDRESS = IPv4Address("192.0.2.1"), IPv4Address("192.0.2.2")
"""From a block that is kept for documentation. They exist only on the simulated wire."""
HOST_MAC, BROADCAST = bytes.fromhex("020000000001"), b"\xff" * 6
ROUND_TRIP_SECONDS = 200e-6
"""Through a switch and a computer's network stack."""
IP, ARP, UDP = b"\x08\x00", b"\x08\x06", 17
FRAGMENT_BYTES, MORE_FRAGMENTS = 1480, 0x2000


def _checksum(content: bytes) -> int:
    return 0xFFFF - (int.from_bytes(content + bytes(len(content) % 2), "big") % 0xFFFF or 0xFFFF)


class Loopback:
    """Each datagram to ``port`` goes on the wire for the board's ``board_port``, and back."""

    def __init__(self, board_port: int) -> None:
        self.phy = Phy(delay=ROUND_TRIP_SECONDS)
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.bind((LOOPBACK, 0))
        self.socket.setblocking(False)
        self.port: int = self.socket.getsockname()[1]
        self._board_port, self._board_mac = board_port, b""
        self._unsent: list[bytes] = []

    def exchange(self) -> None:
        while self.phy.received:
            self._deliver(self.phy.received.pop(0))
        with suppress(BlockingIOError):
            while True:
                content, (_, port) = self.socket.recvfrom(0xFFFF)
                header = struct.pack("!HHHH", port, self._board_port, 8 + len(content), 0)
                self._unsent.append(header + content)
                if not self._board_mac:
                    self._ask_who_has()
        while self._board_mac and self._unsent:
            self._send(self._unsent.pop(0))

    def _ask_who_has(self) -> None:
        ours, theirs = HOST_MAC + HOST_ADDRESS.packed, bytes(6) + BOARD_ADDRESS.packed
        request = struct.pack("!H2sBBH", 1, IP, 6, 4, 1) + ours + theirs
        self.phy.send(BROADCAST + HOST_MAC + ARP + request)

    def _send(self, datagram: bytes) -> None:
        for start in range(0, len(datagram), FRAGMENT_BYTES):
            piece = datagram[start : start + FRAGMENT_BYTES]
            place = start // 8 | MORE_FRAGMENTS * (start + len(piece) < len(datagram))
            fields = struct.pack("!BBHHHBB", 0x45, 0, 20 + len(piece), 0, place, 64, UDP)
            ends = HOST_ADDRESS.packed + BOARD_ADDRESS.packed
            header = fields + _checksum(fields + ends).to_bytes(2, "big") + ends
            self.phy.send(self._board_mac + HOST_MAC + IP + header + piece)

    def _deliver(self, frame: bytes) -> None:
        kind, packet = frame[12:14], frame[14:]
        if kind == ARP:
            self._board_mac = packet[8:14]
            return
        port, length = struct.unpack("!HH", packet[22:26])
        if _checksum(packet[:20]) or frame[:6] + packet[16:20] != HOST_MAC + HOST_ADDRESS.packed:
            raise HardwareError("the board sent a datagram that no host would accept")
        self.socket.sendto(packet[28 : 20 + length], (LOOPBACK, port))
