"""What carries a link's frames: a serial port, or UDP."""

import errno
import re
import socket
import time
import zlib
from contextlib import suppress
from typing import Protocol

import serial

from compiler.errors import UserError
from fpga_rcnn.driver import tokens
from rtl.io.link.protocol import BAUD, BUFFER_BYTES, CRC_BYTES, ESCAPE, ESCAPE_MASK, FLAG

LONGEST_FRAME = 2 * BUFFER_BYTES
UNREACHABLE = errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENOBUFS

_FLAG, _ESCAPE = bytes([FLAG]), bytes([ESCAPE])
_ESCAPED = re.compile(re.escape(_ESCAPE) + b"(.)", re.DOTALL)


def seal(content: bytes) -> bytes:
    return content + zlib.crc32(content).to_bytes(CRC_BYTES, "little")


def unseal(sealed: bytes) -> bytes:
    """The content; empty if it is damaged."""
    content = sealed[:-CRC_BYTES]
    return content if seal(content) == sealed else b""


def encode(content: bytes) -> bytes:
    content = seal(content)
    for special in ESCAPE, FLAG:
        content = content.replace(bytes([special]), bytes([ESCAPE, special ^ ESCAPE_MASK]))
    return _FLAG + content + _FLAG


def decode(frame: bytes) -> bytes:
    """The content of what came between two flags; empty if it is damaged."""
    return unseal(_ESCAPED.sub(lambda match: bytes([match[1][0] ^ ESCAPE_MASK]), frame))


class Wire(Protocol):
    quiet_seconds: float
    """How long a silence may last before something is likely to have been lost."""
    advice: str
    """For when the board does not answer."""

    def send(self, content: bytes) -> None: ...

    def receive(self) -> list[bytes]:
        """What has arrived, after a wait of at most ``quiet_seconds``."""

    def close(self) -> None: ...


class SerialWire:
    quiet_seconds = 0.25
    advice = "check the cable, and load the bitstream with `fpga-rcnn build --program`"

    def __init__(self, port: str, *, patience: float) -> None:
        self._port, self._unread = port, b""
        try:
            self._serial = serial.Serial(
                port, BAUD, timeout=self.quiet_seconds, write_timeout=patience, exclusive=True
            )
        except (OSError, ValueError) as error:
            denied = getattr(error, "errno", None) == errno.EACCES
            hint = "; join the dialout group, and log in again" if denied else ""
            raise UserError(f"cannot open serial port {port}: {error}{hint}") from error

    def send(self, content: bytes) -> None:
        # A port that takes nothing gives no answer either, and that is what gets reported.
        with suppress(serial.SerialTimeoutException):
            self._serial.write(encode(content))

    def receive(self) -> list[bytes]:
        arrived = self._serial.read(max(1, self._serial.in_waiting))
        *frames, rest = (self._unread + arrived).split(_FLAG)
        self._unread = rest[-LONGEST_FRAME:]
        return [decode(frame) for frame in frames]

    def close(self) -> None:
        self._serial.close()


class UdpWire:
    """A network that cannot be reached only loses datagrams, since its cable may come back."""

    quiet_seconds = 0.05
    advice = "check its cable, and run `fpga-rcnn pair` again if it has been powered off"

    def __init__(self, device: str) -> None:
        endpoint = tokens.parse_device(device)
        self._token = tokens.load(endpoint)
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.settimeout(self.quiet_seconds)
        try:
            self._socket.connect((str(endpoint.address), endpoint.port))
        except OSError as error:
            self._socket.close()
            raise UserError(f"cannot reach {device}: {error.strerror}") from error

    def send(self, content: bytes) -> None:
        try:
            self._socket.send(self._token + seal(content))
        except OSError as error:
            self._forgive(error)

    def receive(self) -> list[bytes]:
        try:
            return [unseal(self._socket.recv(LONGEST_FRAME))]
        except OSError as error:
            self._forgive(error)
            return []

    def close(self) -> None:
        self._socket.close()

    def _forgive(self, error: OSError) -> None:
        if isinstance(error, ConnectionError) or error.errno in UNREACHABLE:
            time.sleep(self.quiet_seconds)
        elif not isinstance(error, TimeoutError):
            raise error


def open_wire(device: str, *, patience: float) -> Wire:
    return UdpWire(device) if tokens.is_network(device) else SerialWire(device, patience=patience)
