"""What travels on a link, for both the hardware and the driver.

A request is a ``HEADER``, and for some commands data. The reply is the same header, a body that
depends on the command, and the board's ``STATE``. Each is followed by its CRC-32. On the serial
line that is escaped and put between two flags; over Ethernet it is one datagram, and a request is
led by the token. Numbers are little-endian.
"""

from enum import IntEnum

from amaranth.lib import data
from amaranth.lib.crc.catalog import CRC32_ISO_HDLC

from rtl.lib.ports import COUNTER_BITS, COUNTERS

VERSION = 2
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


SYMBOL = data.StructLayout({"byte": 8, "end": 1})
"""A byte of a frame, or the mark that follows its last."""


class Command(IntEnum):
    """Each can be repeated without harm, so a host may resend whatever went unanswered."""

    IDENTIFY = 1
    """The body is an ``IDENTITY``."""
    RECORD = 2
    """The body is the ``RECORD`` of the latest run whose number is as odd or even as ``run``."""
    WRITE = 3
    """Store the request's data at ``address``."""
    READ = 4
    """The body is ``beats`` beats from ``address``: at most ``BLOCK_BYTES``."""
    CHECKSUM = 5
    """The body is the CRC-32 of ``beats`` beats from ``address``."""
    START = 6
    """Run the program at ``address`` next, unless ``run`` is that of the last start."""
    SET = 7
    """The request's data are the settings of the ``Page`` that ``address`` names."""
    PINS = 8
    """Each byte of data is a ``BUS_STEP``, and the body has the data line's level after each."""
    REPORT = 9
    """The body is a ``REPORT``."""


ORDERED = (Command.WRITE, Command.START, Command.SET, Command.PINS)
"""Those that change the board. One whose tag is not above ``latest`` is stale, and does nothing,
so neither a late copy nor an earlier host can undo newer work."""

TAG_BITS = 32
HEADER = data.StructLayout({"tag": TAG_BITS, "command": 8, "run": 8, "beats": 16, "address": 32})
"""``tag`` matches a reply with its request, and wraps round. ``address`` counts beats."""

STATE = data.StructLayout(
    {"busy": 1, "refused": 1, "stale": 1, "spare": 13, "run": 8, "finished": 8, "latest": TAG_BITS}
)
"""As it was before the body was read. ``run`` is the last to be started, ``finished`` the last to
have stopped, and ``latest`` the tag of the last ordered request."""

RECORD = data.StructLayout({"counters": COUNTERS, "status": COUNTER_BITS})


class Page(IntEnum):
    NETWORK = 0
    """A ``NETWORK``. Only a link that needs no token may set it."""
    MODE = 1
    SCENE = 2
    """Both are in ``rtl.io.live.scene``."""


UDP_PORT = 7474
TOKEN_BYTES = 16
NETWORK = data.StructLayout({"address": 32, "token": 8 * TOKEN_BYTES, "enabled": 1, "spare": 7})
"""The address's bytes are in the order in which they are written and sent."""
MAC_PREFIX = bytes([0x02, 0x52])
"""Locally administered. The IP address follows it."""


class Bus(IntEnum):
    """The two-wire buses, which the host drives a step at a time."""

    CAMERA = 0
    PHY = 1
    MONITOR = 2


BUS_STEP = data.StructLayout({"clock": 1, "data": 1, "drive": 1, "bus": 2, "spare": 3})
BUS_STEP_SECONDS = 1.5e-6
"""At least: a step is longer on the fallback clock."""


class Store(IntEnum):
    """What the board found in its flash."""

    EMPTY = 0
    LOADING = 1
    LOADED = 2
    DAMAGED = 3


REPORT = data.StructLayout(
    {
        "has_ethernet": 1,
        "has_camera": 1,
        "has_flash": 1,
        "phy_clock": 1,
        "frame_dropped": 1,
        "store": 2,
        "live": 1,
        "camera_frames": 8,
        "slot": 3,
        "results": 13,
        "has_search": 1,
        "window_first": 5,
        "window_width": 5,
        "phase": 5,
    }
)
"""``camera_frames`` counts whole frames from the camera, and ``results`` those that the core has
finished, of which the last is in ``slot``. The window is the longest run of the SDRAM clock's
phases that kept a pattern, at the clock in use, and ``phase`` is the one that was chosen."""

NAME_BYTES = 16
IDENTITY = data.StructLayout(
    {"version": 32, "core": 32, "memory_bytes": 32, "clock_hz": 32, "name": 8 * NAME_BYTES}
)
"""``core`` is ``CoreConfig.identity``; ``name`` is the target's, padded with zeros."""


def size_bytes(layout: data.Layout) -> int:
    return layout.size // 8
