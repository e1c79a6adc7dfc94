"""The display: a raster over two line buffers, one being shown while the other is painted."""

from typing import Any, NamedTuple

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from rtl.io.live import scene as s
from rtl.io.live.boxes import BoxTable
from rtl.io.live.camera import RGB565
from rtl.io.live.dvi import DVI_PINS, Dvi
from rtl.io.live.painter import COLUMN_BITS, Painter
from rtl.io.memory.streams import Reader
from rtl.lib.pipeline import assign, delay
from rtl.lib.ports import MEMORY_PORT
from rtl.lib.ram import Ram


class Sweep(NamedTuple):
    visible: int
    sync_start: int
    sync_end: int
    total: int


ACROSS, DOWN = Sweep(640, 656, 752, 800), Sweep(480, 490, 492, 525)
WAITING_COLOUR = RGB565.const({"blue": 12})
SWAP_CYCLES = 8
"""From ``blank`` until ``slot`` is the next frame's, and its list's address has been looked up."""


def _sweep(m: Module, sweep: Sweep, step: Value) -> tuple[Signal, Signal, Signal, Value]:
    """The position; whether it is visible, and in the pulse; and whether it is the last."""
    position, visible, pulse = Signal(range(sweep.total)), Signal(init=1), Signal()
    hide, begin, end, last = (delay(m, position == place - 1) for place in sweep)
    with m.If(step):
        m.d.sync += position.eq(Mux(last, 0, position + 1))
        m.d.sync += [visible.eq(visible & ~hide | last), pulse.eq(pulse & ~end | begin)]
    return position, visible, pulse, last


class Display(wiring.Component):
    """Shows ``slot`` with its boxes, or plain blue. ``blank`` pulses below the last line."""

    enabled: In(1)
    scene: In(s.SCENE)
    slot: In(s.SLOT_BITS)
    has_picture: In(1)
    blank: Out(1)
    memory: Out(MEMORY_PORT)
    pins: Out(DVI_PINS)

    def __init__(self, *, lanes: int) -> None:
        self._lanes = lanes
        super().__init__()

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.reader = reader = Reader(word_bits=16)
        m.submodules.boxes = boxes = BoxTable(lanes=self._lanes)
        m.submodules.painter = painter = Painter()
        m.submodules.lines = lines = Ram(RGB565.size, 2 << COLUMN_BITS)
        m.submodules.dvi = dvi = Dvi()
        wiring.connect(m, reader.memory, wiring.flipped(self.memory))
        wiring.connect(m, painter.table, boxes.table)
        wiring.connect(m, dvi.pins, wiring.flipped(self.pins))
        self._share(m, reader, painter.fetch, boxes.fetch)

        step, shown = Signal(), Signal()
        m.d.sync += step.eq(dvi.room & ~step)
        x, across, hsync, line_ends = _sweep(m, ACROSS, step)
        y, down, vsync, _ = _sweep(m, DOWN, step & line_ends)
        new_line = delay(m, step & line_ends, 2, reset=True)

        # Each row is painted during the two lines before its own.
        first = delay(m, y == DOWN.total - 2)
        later = delay(m, ~y[0] & (y < DOWN.visible - 2))
        due = delay(m, new_line, reset=True) & (first | later)
        with m.If(due):
            m.d.sync += painter.row.eq(Mux(first, 0, painter.row + 1))
        swapped = delay(m, self.blank, SWAP_CYCLES, reset=True)
        with m.If(swapped):
            m.d.sync += shown.eq(self.has_picture & self.enabled)
        m.d.sync += [
            self.blank.eq(new_line & (y == DOWN.visible)),
            painter.begin.eq(due & (self.enabled | shown)),
            boxes.list_address.eq(self.scene.slots[self.slot].boxes),
        ]
        stroke = painter.stroke
        m.d.comb += [
            painter.slot.eq(self.slot),
            boxes.scene.eq(self.scene),
            boxes.load.eq(swapped),
            boxes.wanted.eq(self.has_picture & self.enabled),
            *lines.store(Cat(stroke.column, stroke.odd), stroke.colour, when=stroke.write),
            lines.read_address.eq(Cat(x[1:], y[1])),
        ]

        pixel = RGB565(delay(m, Mux(shown, delay(m, lines.read_data), WAITING_COLOUR)))
        dot = dvi.i.payload
        for name, field in RGB565:
            level = pixel[name]
            m.d.comb += dot.colour[name].eq(Cat(level[2 * field.width - 8 :], level))
        # Both pulses are low in this mode.
        flags = {"visible": across & down, "hsync": ~hsync, "vsync": ~vsync}
        m.d.comb += assign(dot, **{name: delay(m, flag, 3) for name, flag in flags.items()})
        m.d.comb += dvi.i.valid.eq(delay(m, step, 3, reset=True))
        return m

    def _share(self, m: Module, reader: Reader, first: Any, second: Any) -> None:
        """The painter works during the picture and the table between pictures, so never both."""
        m.d.comb += [
            reader.i.valid.eq(first.extent.valid | second.extent.valid),
            reader.i.payload.eq(
                Mux(first.extent.valid, first.extent.payload, second.extent.payload)
            ),
            reader.o.ready.eq(first.words.ready | second.words.ready),
        ]
        for fetch in first, second:
            m.d.comb += [
                fetch.extent.ready.eq(reader.i.ready),
                fetch.words.valid.eq(reader.o.valid),
                fetch.words.payload.eq(reader.o.payload),
            ]
