"""The command of the load and store engines."""

from amaranth.lib import data

from rtl.isa.operands import ADDRESS_BITS

BEAT_BYTES = 8
MEMORY_ADDRESS_BITS = 29

TRANSFER = data.StructLayout(
    {
        "memory_address": MEMORY_ADDRESS_BITS,
        "memory_stride": 19,
        "scratchpad_address": ADDRESS_BITS,
        "words": ADDRESS_BITS,
        "runs": ADDRESS_BITS,
    }
)
"""``runs`` runs of ``words`` words: ``memory_stride`` apart in memory, back to back on chip.

The memory address and stride count beats, and are multiples of a word.
"""
