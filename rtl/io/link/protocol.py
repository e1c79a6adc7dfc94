"""What travels on the serial link, for both the hardware and the driver.

A request is a ``HEADER``, and for a write its data. The reply is the same header, a body that
depends on the command, and the board's ``STATE``. Each is sent as a frame: its bytes and their
CRC-32, escaped, between two flags. Numbers are little-endian.
"""

from enum import IntEnum

from amaranth.lib import data
from amaranth.lib.crc.catalog import CRC32_ISO_HDLC

from rtl.isa.header import Status

VERSION = 1
BAUD = 3_000_000

FLAG = 0x7E
ESCAPE = 0x7D
ESCAPE_MASK = 0x20
"""Inside a frame, either byte is sent as ``ESCAPE``, then itself with this bit flipped."""

CRC = CRC32_ISO_HDLC(data_width=8)
"""The same as ``zlib.crc32``."""
CRC_BYTES = 4

BUFFER_BYTES = 2048
"""The board holds this much of the requests that it has not yet served, and drops any more."""
BLOCK_BYTES = BUFFER_BYTES // 2
"""Most data in one write, so that the next can arrive while it is stored."""


class Command(IntEnum):
    """Each can be repeated without harm, so a host may resend whatever went unanswered."""

    IDENTIFY = 1
    """The body is an ``IDENTITY``."""
    COUNTERS = 2
    """The body is ``rtl.lib.ports.COUNTERS``."""
    WRITE = 3
    """Store the request's data at ``address``."""
    READ = 4
    """The body is ``beats`` beats from ``address``."""
    CHECKSUM = 5
    """The body is the CRC-32 of ``beats`` beats from ``address``."""
    START = 6
    """Run the program at ``address``, unless ``run`` is that of the last start."""


HEADER = data.StructLayout({"tag": 32, "command": 8, "run": 8, "beats": 16, "address": 32})
"""``tag`` is the host's own, to match replies with requests. ``address`` counts beats."""

STATE = data.StructLayout({"status": Status, "busy": 1, "refused": 1, "reserved": 3, "run": 8})
"""An unknown command is refused; so, while the core is busy, is any that needs memory."""

NAME_BYTES = 16
IDENTITY = data.StructLayout(
    {"version": 32, "core": 32, "memory_bytes": 32, "clock_hz": 32, "name": 8 * NAME_BYTES}
)
"""``core`` is ``CoreConfig.identity``; ``name`` is the target's, padded with zeros."""


def size_bytes(layout: data.Layout) -> int:
    return layout.size // 8
