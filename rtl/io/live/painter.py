"""Making one row of the display: the picture's own pixels, and then boxes and names over them."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from rtl.io.live import scene as s
from rtl.io.live.boxes import FETCH, TABLE, TABLE_CYCLES, WORDS_IN_A_BEAT
from rtl.io.live.camera import RGB565
from rtl.lib.pipeline import assign, delay

LABEL_ROWS = s.LABEL_BITS + 2
"""A name has a plain row above it and below."""
COLUMN_BITS = 9
BOX = data.StructLayout(
    dict.fromkeys(("left", "top", "right", "bottom", "colour", "width"), s.LABEL_BITS)
)
STROKE = data.StructLayout({"write": 1, "column": COLUMN_BITS, "odd": 1, "colour": RGB565})
"""A pixel for the line buffer of the odd rows or of the even ones."""


class Painter(wiring.Component):
    """Paints ``row`` on ``begin``, best box first. Boxes not reached by the next are left out."""

    begin: In(1)
    row: In(range(s.PICTURE_ROWS))
    slot: In(s.SLOT_BITS)
    fetch: Out(FETCH)
    table: Out(TABLE)
    stroke: Out(STROKE)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        extent, words, table = self.fetch.extent, self.fetch.words, self.table
        row, column, due = Signal.like(self.row), Signal(COLUMN_BITS), Signal()
        number, index, box = Signal.like(table.boxes), Signal(range(s.LABEL_WORDS)), Signal(BOX)
        m.d.comb += table.address.eq(Cat(index, number))

        # A name stands on its box, or inside it at the top of the picture.
        name_top = delay(m, Mux(box.top < LABEL_ROWS, box.top, box.top - LABEL_ROWS))
        name_row = delay(m, (row - name_top).as_unsigned())
        named = delay(m, name_row < LABEL_ROWS)
        glyph_row = delay(m, (1 << name_row[:4])[1 : 1 + s.LABEL_BITS])
        inside = delay(m, (row >= box.top) & (row <= box.bottom))
        edge = delay(m, (row == box.top) | (row == box.bottom))
        more = delay(m, number != table.boxes)
        left, last = Signal(COLUMN_BITS), Signal()

        blue, green, red = box.colour[:3], box.colour[3:6], box.colour[6:]
        colour = Cat(blue[1:], blue, green, green, red[1:], red)
        inked = delay(m, (table.word & glyph_row).any())
        reading, lettering = Signal(), Signal()
        arrived = delay(m, reading, TABLE_CYCLES, reset=True)
        lettered = delay(m, lettering, TABLE_CYCLES + 1, reset=True)
        compared = delay(m, arrived & ~delay(m, reading, TABLE_CYCLES - 1), 3)
        m.d.sync += [self.stroke.write.eq(0), due.eq(due | self.begin)]
        with m.If(extent.ready):
            m.d.sync += extent.valid.eq(0)
        with m.If(arrived):
            m.d.sync += box.eq(Cat(box.as_value()[s.LABEL_BITS :], table.word))

        def paint(value: Any) -> None:
            m.d.sync += assign(self.stroke, write=1, column=column, odd=row[0], colour=value)
            m.d.sync += column.eq(column + 1)

        def count_from(total: Any) -> None:
            """``last`` will be high on step ``total``, counted from 0."""
            m.d.sync += [left.eq(total), last.eq(total == 0)]

        def step(*, then: str) -> None:
            m.d.sync += [left.eq(left - 1), last.eq(left == 1)]
            with m.If(last):
                m.next = then

        with m.If(lettered):
            paint(Mux(inked, 0, colour))
        span = delay(m, (box.right - box.left)[:COLUMN_BITS])
        with m.FSM():
            with m.State("idle"), m.If(due):
                address = s.picture_row(self.slot, self.row)
                beats = Const(s.PICTURE_COLUMNS // WORDS_IN_A_BEAT)
                m.d.sync += [*assign(extent.payload, address=address, beats=beats), due.eq(0)]
                m.d.sync += [extent.valid.eq(1), row.eq(self.row), column.eq(0), number.eq(0)]
                count_from(Const(s.PICTURE_COLUMNS - 1))
                m.next = "picture"
            with m.State("picture"):
                m.d.comb += words.ready.eq(1)
                with m.If(words.valid):
                    paint(words.payload)
                    step(then="next box")
            with m.State("next box"):
                m.d.sync += index.eq(0)
                count_from(Const(s.FIRST_COLUMN_WORD - 1))
                m.next = "idle"
                with m.If(more & ~due):
                    m.next = "read"
            with m.State("read"):
                m.d.comb += reading.eq(1)
                m.d.sync += index.eq(index + 1)
                step(then="compare")
            with m.State("compare"), m.If(compared):
                m.d.sync += column.eq(box.left)
                count_from(span)
                m.next = "name"
                with m.If(inside):
                    m.next = "left side"
                    with m.If(edge):
                        m.next = "edge"
            with m.State("edge"):
                paint(colour)
                step(then="name")
            with m.State("left side"):
                paint(colour)
                m.d.sync += column.eq(box.right)
                m.next = "right side"
            with m.State("right side"):
                paint(colour)
                m.next = "name"
            with m.State("name"):
                m.d.sync += [column.eq(box.left), left.eq(box.width - 1), last.eq(0)]
                m.next = "done"
                with m.If(named):
                    m.next = "letters"
            with m.State("letters"):
                m.d.comb += lettering.eq(1)
                m.d.sync += index.eq(index + 1)
                step(then="finish letters")
            with m.State("finish letters"), m.If(~lettered):
                m.next = "done"
            with m.State("done"):
                m.d.sync += number.eq(number + 1)
                m.next = "count"
            with m.State("count"):
                m.next = "next box"
        return m
