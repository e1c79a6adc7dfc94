"""The command of the table engine."""

from amaranth.lib import data

from rtl.isa.operands import ADDRESS_BITS

TABLE_BYTES = 256
TABLE_BYTES_PER_CYCLE = 4

TABLE = data.StructLayout(
    {"table": ADDRESS_BITS, "source": ADDRESS_BITS, "target": ADDRESS_BITS, "words": ADDRESS_BITS}
)
"""Replace each byte of ``words`` words, at least one, by that entry of the table at ``table``.

``source`` and ``target`` may be the same.
"""
