"""The commands of the load and store engines."""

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

PICTURE = data.StructLayout(
    {
        "used": 1,
        "triple": 1,
        "blank": 1,
        "pitch": 5,
        "phase": 3,
        "first": 10,
        "last": 15,
        "units": 15,
        "beats": 13,
        "border": data.ArrayLayout(8, 4),
    }
)
"""How to make words from rows of plain pixels, by sliding a word along each row.

A row is ``units`` units: bytes, or with ``triple`` threes of bytes. Units ``first`` to ``last``
come from a run of ``beats`` beats, or none do if ``blank``. The others are the first three bytes of
``border``, or else its byte ``n % 4`` for unit ``n``. ``phase`` is the place in a beat of the last
byte of unit 0, were it there.

Units enter the word from the top. It is written once it is full, and then after every ``pitch``
units, the last time at the row's end. Unless ``used``, all fields are zero.
"""

LOAD = data.StructLayout({"picture": PICTURE, **TRANSFER.members})
"""With a picture, ``words`` is ignored, and the memory address and stride are any beats."""
