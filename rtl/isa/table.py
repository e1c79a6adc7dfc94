"""The command of the table engine."""

from amaranth.lib import data

from rtl.isa.operands import ADDRESS_BITS

TABLE_CYCLES_PER_WORD = 2
TABLE_ROW_BYTES = 4
TABLE_WORDS = 256 // (TABLE_CYCLES_PER_WORD * TABLE_ROW_BYTES)
"""Each half of a table's words holds four entries, in its lowest bytes."""

TABLE_ROWS = data.StructLayout({"address": ADDRESS_BITS, "step": ADDRESS_BITS})
"""The first word, and how far each row's first word is from the last of the row before."""

TABLE = data.StructLayout(
    {
        "table": ADDRESS_BITS,
        "source": TABLE_ROWS,
        "target": TABLE_ROWS,
        "words": ADDRESS_BITS,
        "rows": 12,
    }
)
"""Replace each byte of ``rows`` rows of ``words`` words by that entry of the table at ``table``.

Both counts are at least one. ``source`` and ``target`` may be the same.
"""
