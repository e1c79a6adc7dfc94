"""A board's memory and core, through an open link."""

import struct
import sys
import time
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tqdm import tqdm

from compiler.errors import HardwareError, UserError
from compiler.job import Counters, Segment, Span, check_status
from fpga_rcnn.driver.link import Link, Reply, Request, unpack
from rtl.config import Target
from rtl.io.link.protocol import BLOCK_BYTES, IDENTITY, NAME_BYTES, REPORT, VERSION, Command, Page
from rtl.io.live.scene import MODE
from rtl.isa.transfer import BEAT_BYTES

CHECKSUM_BYTES = 16 * 1024
POLL_SECONDS = 0.001
MOST_CYCLES = 2**31
"""Hundreds of frames' worth: a core that is still busy by then is not going to stop."""
RUNS = 254
"""They are numbered from 1, odd and even by turns. The camera's runs, and a reset board, show 0."""


class Identity(NamedTuple):
    name: str
    core: int
    memory_bytes: int
    clock_hz: int


def _pieces(segments: Sequence[Segment], size: int) -> list[Segment]:
    return [
        Segment(address + offset, content[offset : offset + size])
        for address, content in segments
        for offset in range(0, len(content), size)
    ]


def _request(command: Command, address: int, length: int, content: bytes = b"") -> Request:
    return Request(command, address // BEAT_BYTES, length // BEAT_BYTES, content=content)


def write_requests(segments: Sequence[Segment]) -> list[Request]:
    blocks = _pieces(segments, BLOCK_BYTES)
    return [_request(Command.WRITE, at, len(block), block) for at, block in blocks]


class Connection:
    """It can only look until it has been told to ``take_over``."""

    def __init__(self, link: Link) -> None:
        self.link, self._run = link, 0
        found = unpack(IDENTITY, link.ask(Request(Command.IDENTIFY)).body)
        if found.version != VERSION:
            raise UserError(
                f"the board on {link.port} speaks version {found.version} of the link, not "
                f"{VERSION}; rebuild it with `fpga-rcnn build --program`"
            )
        name = found.name.to_bytes(NAME_BYTES, "little").rstrip(b"\0").decode(errors="replace")
        self.identity = Identity(name, found.core, found.memory_bytes, found.clock_hz)

    def take_over(self) -> None:
        """Shut out any other host, stop the camera, and wait out what they left running."""
        self.link.claim()
        self.link.ask(Request.to_set(Page.MODE, MODE))
        self._run = self._wait(lambda state: not state.busy, 0, 1).state.run

    def report(self) -> Any:
        """A ``rtl.io.link.protocol.REPORT``."""
        return unpack(REPORT, self.link.ask(Request(Command.REPORT)).body)

    def require(self, target: Target) -> None:
        """Refuse a program that was compiled for another core or memory."""
        name, core, memory_bytes, _ = self.identity
        if (core, memory_bytes) == (target.core.identity, target.memory.size_bytes):
            return
        if name == target.name[:NAME_BYTES]:
            remedy = f"its bitstream is from another version; rebuild it for {name}"
        else:
            remedy = f"it is {name}; use --board {name}"
        raise UserError(
            f"a program for {target.name} cannot run on the board on {self.link.port}: {remedy}"
        )

    def write(self, segments: Sequence[Segment]) -> None:
        self._use_memory(write_requests(segments), "uploading", BLOCK_BYTES)

    def read(self, span: Span) -> bytes:
        end = span.address + span.length
        requests = [
            _request(Command.READ, address, min(BLOCK_BYTES, end - address))
            for address in range(span.address, end, BLOCK_BYTES)
        ]
        return b"".join(self._use_memory(requests, "downloading", BLOCK_BYTES))

    def missing(self, segments: Sequence[Segment]) -> list[Segment]:
        """The pieces of ``segments`` that memory does not hold, by the board's own checksums."""
        pieces = _pieces(segments, CHECKSUM_BYTES)
        requests = [_request(Command.CHECKSUM, at, len(piece)) for at, piece in pieces]
        sums = self._use_memory(requests, "checking memory", CHECKSUM_BYTES)
        return [
            piece
            for piece, crc in zip(pieces, sums, strict=True)
            if zlib.crc32(piece.content) != int.from_bytes(crc, "little")
        ]

    def upload(self, segments: Sequence[Segment]) -> None:
        """Write, then verify."""
        self.write(segments)
        if wrong := self.missing(segments):
            raise HardwareError(
                f"the board's memory did not keep what was written near {wrong[0].address:#x}; "
                f"run `fpga-rcnn selftest {self.link.port}`"
            )

    def execute(self, entry: int) -> Counters:
        return self.finish(self.start(entry))

    def start(self, entry: int) -> int:
        """Give the run's number. At most two may be started and not yet finished."""
        self._run = self._run % RUNS + 1
        if self.link.ask(Request(Command.START, entry // BEAT_BYTES, run=self._run)).state.refused:
            raise HardwareError(f"the board on {self.link.port} would not start a program")
        return self._run

    def has_stopped(self, run: int) -> bool:
        return self.link.ask(Request(Command.REPORT)).state.finished in (run, self._run)

    def finish(self, run: int) -> Counters:
        reply = self._wait(lambda state: state.finished in (run, self._run), run)
        *words, status = _words(reply)
        check_status(status)
        return Counters.from_words(words)

    def _wait(self, until: Callable[[Any], bool], *runs: int) -> Reply:
        """The last of these runs' records, once the board's state is as wanted."""
        requests = [Request(Command.RECORD, run=run) for run in runs]
        seen, advanced = None, time.monotonic()
        while not until((replies := self.link.exchange(requests))[-1].state):
            cycles = [_words(reply)[0] for reply in replies]
            if cycles != seen:
                seen, advanced = cycles, time.monotonic()
            if max(cycles) >= MOST_CYCLES or time.monotonic() - advanced > self.link.patience:
                raise HardwareError(
                    f"the core on {self.link.port} is stuck after {max(cycles):,} cycles; "
                    "load the bitstream again"
                )
            time.sleep(POLL_SECONDS)
        return replies[-1]

    def _use_memory(self, requests: Sequence[Request], label: str, size: int) -> list[bytes]:
        with tqdm(
            desc=label,
            total=len(requests) * size,
            unit="B",
            unit_scale=True,
            delay=1,
            mininterval=0.1 if sys.stderr.isatty() else 10,
            leave=False,
        ) as bar:
            replies = self.link.exchange(requests, lambda: bar.update(size))
        return [reply.body for reply in replies]


def _words(reply: Reply) -> list[int]:
    return [word for (word,) in struct.iter_unpack("<I", reply.body)]
