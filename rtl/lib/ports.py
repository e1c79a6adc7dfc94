"""The interfaces between the core's parts, and between the core and a board."""

from amaranth.hdl import Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.isa.header import Engine, Status
from rtl.isa.operands import ADDRESS_BITS
from rtl.isa.transfer import BEAT_BYTES, MEMORY_ADDRESS_BITS

BURST_BEATS = 32
READS_IN_FLIGHT = 16
COUNTER_BITS = 32


def transfer(port: stream.Interface) -> Value:
    """Whether a payload moves on this cycle."""
    return port.valid & port.ready


def word_layout(lanes: int) -> data.ArrayLayout:
    return data.ArrayLayout(8, lanes)


def read_port(lanes: int) -> wiring.Signature:
    """Scratchpad reads, as an engine sees them.

    Words come back in order, after any delay; about 8 cycles is usual, at one word a cycle. The
    scratchpad buffers them, so an engine may leave ``data`` waiting as long as it likes.
    """
    return wiring.Signature(
        {
            "address": Out(stream.Signature(ADDRESS_BITS)),
            "data": In(stream.Signature(word_layout(lanes))),
        }
    )


def write_layout(lanes: int) -> data.StructLayout:
    """A scratchpad write. A read whose address is offered after it was accepted sees it."""
    return data.StructLayout({"address": ADDRESS_BITS, "data": word_layout(lanes)})


def engine_ports(
    command: data.Layout, *, lanes: int, reads: tuple[str, ...] = ("read",)
) -> dict[str, wiring.Member]:
    """What every compute engine has.

    ``done`` pulses once for each command, in order, once its last read has come back and its last
    write has been accepted.
    """
    return {
        "command": In(stream.Signature(command)),
        "done": Out(1),
        "write": Out(stream.Signature(write_layout(lanes))),
        **{name: Out(read_port(lanes)) for name in reads},
    }


MEMORY_REQUEST = data.StructLayout(
    {"address": MEMORY_ADDRESS_BITS, "length": range(BURST_BEATS), "write": 1}
)
"""A burst of ``length + 1`` beats from beat ``address``, inside one aligned ``BURST_BEATS``."""

MEMORY_PORT = wiring.Signature(
    {
        "request": Out(stream.Signature(MEMORY_REQUEST)),
        "read": In(stream.Signature(BEAT_BYTES * 8)),
        "write": Out(stream.Signature(BEAT_BYTES * 8)),
        "written": In(1),
        "error": In(1),
    }
)
"""External memory, as the core sees it. Several requests may be in flight.

``read`` and ``write`` carry the beats of their bursts in request order. A write's beats may be
offered before or after its request, with gaps, but never wait on a later request. ``written``
pulses once for each write burst, when later reads will see it. ``error`` pulses for a failed
access, whose burst must still run its full length.
"""

COUNTERS = data.StructLayout(
    {
        "cycles": COUNTER_BITS,
        "busy": data.ArrayLayout(COUNTER_BITS, len(Engine)),
        "stalled": data.ArrayLayout(COUNTER_BITS, len(Engine)),
    }
)
"""Cycles since the start; for each engine, those with a command in hand, and those idle in WAIT."""

CONTROL_PORT = wiring.Signature(
    {
        "start": Out(1),
        "entry": Out(MEMORY_ADDRESS_BITS),
        "busy": In(1),
        "status": In(Status),
        "counter_index": Out(range(COUNTERS.size // COUNTER_BITS)),
        "counter": In(COUNTER_BITS),
    }
)
"""Running a program, as a host sees it.

A ``start`` pulse while idle runs the program at beat ``entry``, a multiple of ``BURST_BEATS``; the
core may read up to 512 bytes past its end. ``busy`` rises on the next cycle and falls when the core
has stopped and memory is quiet. After a fault the core needs no reset. ``counter`` is word
``counter_index`` of ``COUNTERS``, one cycle later.
"""
