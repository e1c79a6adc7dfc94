"""How a program is laid out: 32-bit little-endian words, each instruction led by a header.

The sequencer deals instructions to one in-order queue for each engine. Engines run at the same
time; a ``WAIT`` holds its queue until another engine (or the same one) has finished a given number
of commands. Those counts are the only ordering there is, even between commands of one engine.
"""

from enum import IntEnum

from amaranth.lib import data

ISA_VERSION = 3
WORD_BITS = 32
COUNT_BITS = 20
BRIEF_WORDS = 3
"""A ``brief`` instruction leaves out this many zero words from the start of a longer command."""


class Engine(IntEnum):
    LOAD = 0
    STORE = 1
    POINTWISE = 2
    DEPTHWISE = 3
    POOL = 4
    BOXES = 5
    TABLE = 6


class Opcode(IntEnum):
    """Any other value is a fault, so that neither blank nor erased memory is a program."""

    RUN = 0x9
    """The engine's command follows, padded to whole words."""
    WAIT = 0xA
    END = 0xC
    """The core stops once every queue has drained and every command has finished."""


HEADER = data.StructLayout(
    {"opcode": 4, "engine": 3, "other": 3, "brief": 1, "reserved": 1, "count": COUNT_BITS}
)


class Status(IntEnum):
    """Why the core last stopped."""

    OK = 0
    BAD_INSTRUCTION = 1
    SCRATCHPAD_RANGE = 2
    MEMORY_RANGE = 3
    MEMORY_ERROR = 4
    DEADLOCK = 5


def command_words(layout: data.Layout) -> int:
    return -(-layout.size // WORD_BITS)


def brief_words(words: int) -> int:
    """What is left of a command of this many words in a ``brief`` instruction."""
    return words - BRIEF_WORDS if words > BRIEF_WORDS else words
