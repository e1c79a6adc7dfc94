"""The register map. The hardware, the C header and the printed map are all made from it."""

from enum import Enum
from typing import NamedTuple

from amaranth.utils import exact_log2

from rtl.io.axi.bus import LITE_BYTES, PAGE_BITS
from rtl.isa.header import Engine, Status
from rtl.isa.transfer import BEAT_BYTES
from rtl.lib.ports import BURST_BEATS

REGISTER_BITS = 8 * LITE_BYTES
BURST_BITS = exact_log2(BURST_BEATS * BEAT_BYTES)
COUNTERS_OFFSET = 0x80


class Access(Enum):
    READ = "read only"
    WRITE = "read and write"
    WRITE_IDLE = "read and write; writes are ignored while the core is busy"
    PULSE = "write 1 to act; reads as 0"
    CLEAR = "read; write 1 to clear"


class Field(NamedTuple):
    name: str
    low: int
    width: int
    meaning: str


class Register(NamedTuple):
    """32 bits. Bits outside the fields read as 0, and a reset clears all that can be written."""

    name: str
    offset: int
    access: Access
    fields: tuple[Field, ...]


def _number(name: str, offset: int, access: Access, meaning: str, low: int = 0) -> Register:
    if low:
        meaning += f"; a multiple of {1 << low}"
    return Register(name, offset, access, (Field("value", low, REGISTER_BITS - low, meaning),))


def _flag(name: str, offset: int, access: Access, flag: str, meaning: str) -> Register:
    return Register(name, offset, access, (Field(flag, 0, 1, meaning),))


SETTINGS = (
    _number("identity", 0x00, Access.READ, "Which core this is; an image runs on one core only"),
    _flag("control", 0x04, Access.PULSE, "start", "Run the program; ignored while busy"),
    Register(
        "status",
        0x08,
        Access.READ,
        (
            Field("busy", 0, 1, "The core is running, or memory is not yet quiet"),
            Field("code", 4, max(Status).bit_length(), "Why the core last stopped"),
        ),
    ),
    _flag("interrupt", 0x0C, Access.CLEAR, "done", "The core has stopped; a start clears it too"),
    _flag("interrupt_enable", 0x10, Access.WRITE, "done", "Drive irq high while done is set"),
    _number("base_low", 0x14, Access.WRITE_IDLE, "The image's bus address", PAGE_BITS),
    _number("base_high", 0x18, Access.WRITE_IDLE, "Bits 63 to 32 of that address"),
    _number("size", 0x1C, Access.WRITE_IDLE, "Bytes from there that the core may use", PAGE_BITS),
    _number("entry", 0x20, Access.WRITE_IDLE, "The program's offset in the image", BURST_BITS),
)

_COUNTED = {
    "cycles": "Cycles from the start to the stop",
    **{f"{e.name.lower()}_busy": f"Cycles in which {e.name} had a command" for e in Engine},
    **{f"{e.name.lower()}_stalled": f"Cycles in which {e.name} waited its turn" for e in Engine},
}
COUNTER_REGISTERS = tuple(
    _number(name, COUNTERS_OFFSET + LITE_BYTES * index, Access.READ, meaning)
    for index, (name, meaning) in enumerate(_COUNTED.items())
)
"""The words of ``rtl.lib.ports.COUNTERS``."""

REGISTERS = {register.name: register for register in SETTINGS + COUNTER_REGISTERS}
