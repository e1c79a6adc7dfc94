"""A LAN8720 at its RMII pins, with a cable to some other station."""

import zlib

import numpy as np

from compiler.errors import HardwareError
from sim.board.buses import MdioTarget

PREAMBLE = bytes([0x55] * 7 + [0xD5])
SHORTEST_FRAME, GAP_CYCLES = 60, 48
CARRIER = 0b100
"""A sample is a cycle's two bits, and above them CRS_DV or TX_EN."""
DRAINING_NIBBLES = 5
ADDRESS = 1
REGISTERS = {0: 0x3000, 1: 0x782D, 2: 0x0007, 3: 0xC0F1, 4: 0x01E1}
"""Control, status with the link up, the two identifiers, and the modes that it offers."""


def with_check_sequence(frame: bytes) -> bytes:
    frame = frame.ljust(SHORTEST_FRAME, b"\0")
    return frame + zlib.crc32(frame).to_bytes(4, "little")


class Phy:
    """Frames reach the pins ``delay`` seconds after ``send``, or as soon after as the wire is free.

    Its clock is by default 50 ppm slow, so that it drifts against the core's.
    """

    def __init__(self, *, clock_hz: float = 50e6 * (1 - 50e-6), delay: float = 0) -> None:
        self.clock_hz, self._delay_cycles = clock_hz, round(delay * clock_hz)
        self.registers = dict(REGISTERS)
        self.bus = MdioTarget(ADDRESS, self.registers)
        self.received: list[bytes] = []
        """What the FPGA has sent, without the frame check sequence."""
        self._waiting, self._heard, self._silence = bytearray(), b"", GAP_CYCLES

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._heard)

    def send(self, frame: bytes) -> None:
        self.send_raw(with_check_sequence(frame))

    def send_raw(self, frame: bytes) -> None:
        octets = np.frombuffer(PREAMBLE + frame, np.uint8)
        samples = (octets[:, None] >> np.arange(0, 8, 2, dtype=np.uint8) & 3).ravel() | CARRIER
        # The carrier is sensed before there is data, and is gone while the buffer still drains.
        samples[-2 * DRAINING_NIBBLES :: 2] &= 3
        self._waiting += bytes(max(0, self._delay_cycles - len(self._waiting)))
        self._waiting += bytes([CARRIER] * 3) + samples.tobytes() + bytes(GAP_CYCLES - 3)

    def samples(self, count: int) -> bytes:
        return bytes(self._waiting[:count]).ljust(count, b"\0")

    def advance(self, heard: bytes) -> None:
        """Move on by as many cycles as there are samples from the FPGA."""
        del self._waiting[: len(heard)]
        heard = self._heard + heard
        while True:
            rest = heard.lstrip(b"\0")
            self._silence += len(heard) - len(rest)
            burst, ended, heard = rest.partition(b"\0")
            if not ended:
                self._heard = burst
                return
            self.received.append(self._decode(burst))
            self._silence = 1

    def _decode(self, burst: bytes) -> bytes:
        samples = np.frombuffer(burst, np.uint8)
        pairs = (samples[: len(samples) // 4 * 4] & 3).reshape(-1, 4)
        octets = (pairs @ (1 << np.arange(0, 8, 2))).astype(np.uint8).tobytes()
        frame = octets[len(PREAMBLE) : -4]
        if self._silence < GAP_CYCLES:
            raise HardwareError(f"a frame was sent only {self._silence} cycles after the last")
        if len(samples) % 4 or samples.min() < CARRIER:
            raise HardwareError("TX_EN did not span whole bytes")
        if octets != PREAMBLE + with_check_sequence(frame):
            raise HardwareError("a frame was sent with a wrong preamble, length or check sequence")
        return frame
