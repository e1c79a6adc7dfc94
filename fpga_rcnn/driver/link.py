"""The host's end of the serial link: frames, and resending whatever is lost."""

import re
import secrets
import time
import zlib
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import serial
from amaranth.lib import data

from compiler.errors import UserError
from rtl.io.link.protocol import (
    BAUD,
    BLOCK_BYTES,
    CRC_BYTES,
    ESCAPE,
    ESCAPE_MASK,
    FLAG,
    HEADER,
    STATE,
    Command,
    size_bytes,
)

WINDOW = 16
"""Requests in flight: enough to hide the 16 ms for which a USB serial chip holds bytes back."""
QUIET_SECONDS = 0.25
LONGEST_FRAME = 2 * (size_bytes(HEADER) + BLOCK_BYTES + size_bytes(STATE) + CRC_BYTES)

_FLAG, _ESCAPE = bytes([FLAG]), bytes([ESCAPE])
_ESCAPED = re.compile(re.escape(_ESCAPE) + b"(.)", re.DOTALL)


class Request(NamedTuple):
    command: int
    address: int = 0
    beats: int = 0
    run: int = 0
    content: bytes = b""

    def header(self, tag: int) -> bytes:
        fields = {name: getattr(self, name) for name in HEADER.members if name != "tag"}
        return HEADER.const({"tag": tag, **fields}).as_bits().to_bytes(size_bytes(HEADER), "little")


class Reply(NamedTuple):
    body: bytes
    state: Any


def unpack(layout: data.Layout, content: bytes) -> Any:
    return layout.from_bits(int.from_bytes(content, "little"))


def encode(content: bytes) -> bytes:
    content += zlib.crc32(content).to_bytes(CRC_BYTES, "little")
    for special in ESCAPE, FLAG:
        content = content.replace(bytes([special]), bytes([ESCAPE, special ^ ESCAPE_MASK]))
    return _FLAG + content + _FLAG


def decode(frame: bytes) -> bytes:
    """The content of what came between two flags; empty if it is damaged."""
    plain = _ESCAPED.sub(lambda match: bytes([match[1][0] ^ ESCAPE_MASK]), frame)
    content, crc = plain[:-CRC_BYTES], plain[-CRC_BYTES:]
    return content if zlib.crc32(content).to_bytes(CRC_BYTES, "little") == crc else b""


class Link:
    """Gives up after ``patience`` seconds in which no request is answered."""

    def __init__(self, port: str, *, patience: float) -> None:
        self.port, self.patience = port, patience
        try:
            self._serial = serial.Serial(port, BAUD, timeout=QUIET_SECONDS, exclusive=True)
        except (OSError, ValueError) as error:
            raise UserError(f"cannot open serial port {port}: {error}") from error
        # A random start keeps replies to an earlier host from matching.
        self._tag = secrets.randbits(31)
        self._unread = b""

    def close(self) -> None:
        self._serial.close()

    def ask(self, request: Request) -> Reply:
        return self.exchange([request])[0]

    def exchange(
        self, requests: Sequence[Request], on_reply: Callable[[], object] = lambda: None
    ) -> list[Reply]:
        """The reply to each request. The board may see them in any order, and more than once."""
        try:
            if self._serial.write_timeout != self.patience:
                self._serial.write_timeout = self.patience
            return self._exchange(requests, on_reply)
        except serial.SerialTimeoutException as error:
            raise self._no_answer() from error
        except OSError as error:
            raise UserError(f"lost serial port {self.port} (was it unplugged?): {error}") from error

    def _exchange(self, requests: Sequence[Request], on_reply: Callable[[], object]) -> list[Reply]:
        replies: dict[int, Reply] = {}
        unsent = deque(range(len(requests)))
        in_flight: dict[bytes, int | None] = {}
        answered = heard = time.monotonic()
        quiet = QUIET_SECONDS
        while len(replies) < len(requests):
            while unsent and len(in_flight) < WINDOW:
                number = unsent.popleft()
                in_flight[self._send(requests[number])] = number
            for header, reply in self._receive():
                # The board answers in order, so whatever was sent before this request is lost.
                while header in in_flight:
                    oldest = next(iter(in_flight))
                    sent, heard = in_flight.pop(oldest), time.monotonic()
                    if sent is not None and oldest == header:
                        replies[sent], answered = reply, heard
                        on_reply()
                    elif sent is not None:
                        unsent.append(sent)
                    else:
                        quiet = QUIET_SECONDS
            if time.monotonic() - answered > self.patience:
                raise self._no_answer()
            if time.monotonic() - heard > quiet:
                # A short request tells a slow board from a lost frame. Waiting longer each time
                # keeps them from piling up in front of a slow one.
                in_flight[self._send(Request(Command.IDENTIFY))] = None
                heard, quiet = time.monotonic(), 2 * quiet
        return [replies[number] for number in range(len(requests))]

    def _send(self, request: Request) -> bytes:
        self._tag += 1
        header = request.header(self._tag)
        self._serial.write(encode(header + request.content))
        return header

    def _receive(self) -> list[tuple[bytes, Reply]]:
        arrived = self._serial.read(max(1, self._serial.in_waiting))
        *frames, rest = (self._unread + arrived).split(_FLAG)
        self._unread = rest[-LONGEST_FRAME:]
        start, end = size_bytes(HEADER), size_bytes(STATE)
        return [
            (content[:start], Reply(content[start:-end], unpack(STATE, content[-end:])))
            for content in map(decode, frames)
            if len(content) >= start + end
        ]

    def _no_answer(self) -> UserError:
        return UserError(
            f"no answer from the board on {self.port} in {self.patience:g} s; check the cable, "
            "and load the bitstream with `python -m boards.build --program`"
        )
