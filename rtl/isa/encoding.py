"""Turning field values into instruction words."""

from collections.abc import Mapping
from typing import Any

from amaranth.hdl import Shape
from amaranth.lib import data

from rtl.isa.header import HEADER, WORD_BITS, Engine, Opcode, brief_words, command_words

Fields = Mapping[str, Any]


def pack(layout: data.Layout, values: Fields) -> int:
    """The bits of ``values``; missing fields are zero.

    Unlike ``layout.const`` this refuses a value that does not fit, and is fast enough for programs
    of many thousands of instructions.
    """
    fields = _fields(layout)
    bits = 0
    for name, value in values.items():
        offset, width, lowest, shape = fields[name]
        number = pack(shape, value) if isinstance(value, Mapping) else int(value)
        if not 0 <= number - lowest < 1 << width:
            raise ValueError(f"{name} = {number} does not fit in {width} bits")
        bits |= (number % (1 << width)) << offset
    return bits


def encode_run(engine: Engine, layout: data.Layout, command: Fields) -> bytes:
    words = command_words(layout)
    body = pack(layout, command).to_bytes(words * WORD_BITS // 8, "little")
    spare = (words - brief_words(words)) * WORD_BITS // 8
    brief = not any(body[:spare])
    return _header({"opcode": Opcode.RUN, "engine": engine, "brief": brief}) + body[spare * brief :]


def encode_wait(engine: Engine, other: Engine, count: int) -> bytes:
    """Hold ``engine`` until ``other`` has finished ``count`` commands since the start."""
    return _header({"opcode": Opcode.WAIT, "engine": engine, "other": other, "count": count})


def encode_end() -> bytes:
    return _header({"opcode": Opcode.END})


def _header(values: Fields) -> bytes:
    return pack(HEADER, values).to_bytes(WORD_BITS // 8, "little")


_FieldTable = dict[str, tuple[int, int, int, Any]]
_tables: dict[int, tuple[data.Layout, _FieldTable]] = {}


def _fields(layout: data.Layout) -> _FieldTable:
    # Layouts are not hashable; holding each one here keeps its id from being reused.
    if id(layout) not in _tables:
        table = {}
        for name, field in layout:
            lowest = -(1 << (field.width - 1)) if Shape.cast(field.shape).signed else 0
            table[name] = (field.offset, field.width, lowest, field.shape)
        _tables[id(layout)] = (layout, table)
    return _tables[id(layout)][1]
