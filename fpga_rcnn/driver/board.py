"""Running programs on a board, real or emulated, through its serial port."""

import struct
import sys
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import NamedTuple

from tqdm import tqdm

from compiler.errors import UserError
from compiler.job import Counters, Job, Outcome, Segment, Span, check_status
from fpga_rcnn.driver.link import Link, Reply, Request, unpack
from rtl.config import Target
from rtl.io.link.protocol import BLOCK_BYTES, IDENTITY, NAME_BYTES, VERSION, Command, size_bytes
from rtl.isa.header import Status
from rtl.isa.transfer import BEAT_BYTES

CHECKSUM_BYTES = 16 * 1024
POLL_SECONDS = 0.005
MOST_CYCLES = 2**31
"""Hundreds of frames' worth: a core that is still busy by then is not going to stop."""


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


class Connection:
    """A board's memory and core, while its port is open."""

    def __init__(self, link: Link) -> None:
        self._link = link
        body = link.ask(Request(Command.IDENTIFY)).body
        found = unpack(IDENTITY, body[: size_bytes(IDENTITY)])
        if found.version != VERSION:
            raise UserError(
                f"the board on {link.port} speaks version {found.version} of the link, not "
                f"{VERSION}; rebuild it with `python -m boards.build --program`"
            )
        name = found.name.to_bytes(NAME_BYTES, "little").rstrip(b"\0").decode(errors="replace")
        self.identity = Identity(name, found.core, found.memory_bytes, found.clock_hz)

    def require(self, target: Target) -> None:
        """Refuse a program that was compiled for another core or memory."""
        name, core, memory_bytes, _ = self.identity
        if (core, memory_bytes) == (target.core.identity, target.memory.size_bytes):
            return
        if name == target.name:
            remedy = f"its bitstream is from another version; rebuild it for {name}"
        else:
            remedy = f"it is {name}; use --board {name}"
        raise UserError(
            f"a program for {target.name} cannot run on the board on {self._link.port}: {remedy}"
        )

    def write(self, segments: Sequence[Segment]) -> None:
        blocks = _pieces(segments, BLOCK_BYTES)
        requests = [_request(Command.WRITE, at, len(block), block) for at, block in blocks]
        self._use_memory(requests, "uploading", BLOCK_BYTES)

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
            raise UserError(
                f"the board's memory did not keep what was written near {wrong[0].address:#x}; "
                f"run `fpga-rcnn selftest {self._link.port}`"
            )

    def execute(self, entry: int) -> Counters:
        # Never 0, which is what a board shows after a reset.
        run = self.wait_until_idle().state.run % 255 + 1
        self._link.ask(Request(Command.START, entry // BEAT_BYTES, run=run))
        reply = self.wait_until_idle()
        if reply.state.run != run:
            raise UserError(f"the board on {self._link.port} was reset while it ran")
        check_status(Status(reply.state.status))
        return _counters(reply)

    def wait_until_idle(self) -> Reply:
        cycles, advanced = None, time.monotonic()
        while (reply := self._link.ask(Request(Command.COUNTERS))).state.busy:
            if cycles != (cycles := _counters(reply).cycles):
                advanced = time.monotonic()
            if cycles >= MOST_CYCLES or time.monotonic() - advanced > self._link.patience:
                raise UserError(
                    f"the core on {self._link.port} is stuck after {cycles:,} cycles; "
                    "load the bitstream again"
                )
            time.sleep(POLL_SECONDS)
        # That reply's counters were read before its state, perhaps while they still ran.
        return self._link.ask(Request(Command.COUNTERS))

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
            replies = self._link.exchange(requests, lambda: bar.update(size))
        if any(reply.state.refused for reply in replies):
            raise UserError(f"the board on {self._link.port} is busy with another host's program")
        return [reply.body for reply in replies]


def _counters(reply: Reply) -> Counters:
    return Counters.from_words([word for (word,) in struct.iter_unpack("<I", reply.body)])


class Board:
    """A ``compiler.job.Machine``. It holds the port only while it works.

    Progress, and with ``report_times`` each run's core and link times, go to standard error. A
    board that answers nothing for ``patience`` seconds is an error; at first, for a third of
    that.
    """

    def __init__(self, port: str, *, patience: float = 30, report_times: bool = True) -> None:
        self._port, self._patience, self._report_times = port, patience, report_times
        with self.connect() as board:
            self.identity = board.identity

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """Open the port, and wait out any program that an earlier host left running."""
        with closing(Link(self._port, patience=self._patience / 3)) as link:
            board = Connection(link)
            link.patience = self._patience
            board.wait_until_idle()
            yield board

    def run(self, job: Job) -> Outcome:
        began = time.monotonic()
        with self.connect() as board:
            board.require(job.target)
            board.upload([*board.missing(job.resident), *job.inputs])
            started = time.monotonic()
            counters = board.execute(job.entry)
            running = time.monotonic() - started
            outputs = [board.read(span) for span in job.outputs]
        if self._report_times:
            clock_hz = board.identity.clock_hz
            tqdm.write(
                f"core: {1e3 * counters.cycles / clock_hz:.1f} ms at {clock_hz / 1e6:.4g} MHz; "
                f"link: {time.monotonic() - began - running:.2f} s",
                file=sys.stderr,
            )
        return Outcome(outputs, counters)
