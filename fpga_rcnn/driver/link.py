"""The host's end of a link: requests in order, and resending whatever is lost."""

import secrets
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from amaranth.lib import data

from compiler.errors import UserError
from fpga_rcnn.driver.wires import open_wire
from rtl.io.link.protocol import HEADER, STATE, TAG_BITS, Command, Page, size_bytes
from rtl.isa import encoding

WINDOW = 16
"""Requests in flight: enough to hide the 16 ms for which a USB serial chip holds bytes back."""
LONGEST_QUIET_SECONDS = 2
TAGS = 1 << TAG_BITS
LEAP = 1 << 24
"""A new host's tags start at least this far above the last one's, and at most twice as far."""


def pack(layout: data.Layout, fields: Mapping[str, Any]) -> bytes:
    return encoding.pack(layout, fields).to_bytes(-(-layout.size // 8), "little")


def unpack(layout: data.StructLayout, content: bytes) -> Any:
    """Each field as a plain number."""
    bits = int.from_bytes(content, "little")
    return SimpleNamespace(**{n: bits >> f.offset & (1 << f.width) - 1 for n, f in layout})


class Request(NamedTuple):
    command: int
    address: int = 0
    beats: int = 0
    run: int = 0
    content: bytes = b""

    @classmethod
    def to_set(cls, page: Page, layout: data.Layout, **fields: Any) -> "Request":
        return cls(Command.SET, page, content=pack(layout, fields))

    def header(self, tag: int) -> bytes:
        fields = {name: getattr(self, name) for name in HEADER.members if name != "tag"}
        return pack(HEADER, {"tag": tag, **fields})


class Reply(NamedTuple):
    body: bytes
    state: Any


class Link:
    """Gives up after ``patience`` seconds in which no request is answered."""

    def __init__(self, port: str, *, patience: float) -> None:
        self.port, self.patience = port, patience
        self._wire = open_wire(port, patience=patience)
        # A random start keeps replies to an earlier host from matching.
        self._tag = secrets.randbits(TAG_BITS)
        self._claimed: int | None = None

    def close(self) -> None:
        self._wire.close()

    def claim(self) -> None:
        """Make every earlier host's requests stale. Only a link that has can change the board."""
        latest = self.ask(Request(Command.IDENTIFY)).state.latest
        self._claimed = self._tag = latest + LEAP + secrets.randbelow(LEAP)
        self.ask(Request(Command.PINS))

    def ask(self, request: Request) -> Reply:
        return self.exchange([request])[0]

    def exchange(
        self, requests: Sequence[Request], on_reply: Callable[[], object] = lambda: None
    ) -> list[Reply]:
        """The reply to each request. The board may obey them in any order, and more than once, but
        never after this returns."""
        try:
            return self._exchange(requests, on_reply)
        except OSError as error:
            raise UserError(f"lost {self.port} (was it unplugged?): {error}") from error

    def _exchange(self, requests: Sequence[Request], on_reply: Callable[[], object]) -> list[Reply]:
        replies: dict[int, Reply] = {}
        unsent = deque(range(len(requests)))
        in_flight: dict[bytes, int | None] = {}
        answered = heard = time.monotonic()
        quiet = self._wire.quiet_seconds
        while len(replies) < len(requests):
            while unsent and len(in_flight) < WINDOW and not self._impatient(answered):
                number = unsent.popleft()
                in_flight[self._send(requests[number])] = number
            for header, reply in self._receive():
                # The board answers in order, so whatever was sent before this request is lost.
                while header in in_flight:
                    oldest = next(iter(in_flight))
                    sent, heard = in_flight.pop(oldest), time.monotonic()
                    if sent is None:
                        quiet = self._wire.quiet_seconds
                    elif oldest == header and self._accepted(reply):
                        replies[sent], answered = reply, heard
                        on_reply()
                    else:
                        unsent.append(sent)
            if self._impatient(answered):
                raise UserError(
                    f"no answer from the board on {self.port} in {self.patience:g} s; "
                    f"{self._wire.advice}"
                )
            if time.monotonic() - heard > quiet:
                # A short request tells a slow board from a lost frame. Waiting longer each time
                # keeps them from piling up in front of a slow one.
                in_flight[self._send(Request(Command.IDENTIFY))] = None
                heard, quiet = time.monotonic(), min(2 * quiet, LONGEST_QUIET_SECONDS)
        return [replies[number] for number in range(len(requests))]

    def _impatient(self, since: float) -> bool:
        return time.monotonic() - since > self.patience

    def _accepted(self, reply: Reply) -> bool:
        """False for a request that one of our own overtook."""
        if self._claimed is None:
            return True
        if (reply.state.latest - self._claimed) % TAGS > self._tag - self._claimed:
            raise UserError(f"the board on {self.port} was reset, or another host has taken it")
        return not reply.state.stale

    def _send(self, request: Request) -> bytes:
        self._tag += 1
        header = request.header(self._tag % TAGS)
        self._wire.send(header + request.content)
        return header

    def _receive(self) -> list[tuple[bytes, Reply]]:
        start, end = size_bytes(HEADER), size_bytes(STATE)
        return [
            (content[:start], Reply(content[start:-end], unpack(STATE, content[-end:])))
            for content in self._wire.receive()
            if len(content) >= start + end
        ]
