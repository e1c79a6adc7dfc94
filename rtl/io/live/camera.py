"""An OV7670's pins, in VGA and RGB565, and the scaler behind them."""

import math
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

from rtl.clocks import Clocks
from rtl.io.live.scene import CAMERA_COLUMNS, CAMERA_ROWS, SCENE
from rtl.lib.pipeline import assign, delay
from rtl.lib.ram import Ram

CAMERA_PINS = wiring.Signature(
    {"xclk": Out(2), "pclk": In(1), "href": In(1), "vsync": In(1), "data": In(8)}
)
"""``xclk`` has a bit for each half of a cycle, so that it is square whatever its period."""
FASTEST_XCLK_HZ = 25e6
RGB565 = data.StructLayout({"blue": 5, "green": 6, "red": 5})
RGB = data.StructLayout({"red": 8, "green": 8, "blue": 8})

CAPTURED = data.StructLayout(
    {"colour": RGB565, "column": range(CAMERA_COLUMNS), "row": range(CAMERA_ROWS)}
)
SCALED = data.StructLayout(
    {"colour": RGB, "for_model": 1, "for_display": 1, "first": 1, "row_ends": 1, "last": 1}
)
"""A row's last pixel is for whichever of the two any of that row was."""


def xclk_cycles(clock_hz: float) -> int:
    """Fewer than four would leave too few samples of the camera's own clock."""
    return max(4, math.ceil(clock_hz / FASTEST_XCLK_HZ))


class Capture(wiring.Component):
    """Pixels at least 8 cycles apart, which hold still between. A faulty line ends its frame.

    The camera runs on a fraction of our clock, so its own clock can be sampled like its data.
    """

    slow: In(1)
    pins: Out(CAMERA_PINS)
    o: Out(stream.Signature(CAPTURED, always_ready=True))

    def __init__(self, clocks: Clocks) -> None:
        self._clocks = clocks
        super().__init__()

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        pins, period = self.pins, self._clocks.follow(m, self.slow, xclk_cycles)
        divider = Signal.like(period)
        m.d.sync += divider.eq(Mux(divider == 0, period, divider) - 1)
        m.d.sync += pins.xclk.eq(Cat(2 * divider + later >= period for later in (1, 0)))
        now = Signal(data.StructLayout({"pclk": 1, "href": 1, "vsync": 1, "data": 8}))
        m.submodules.pins = FFSynchronizer(Cat(pins.pclk, pins.href, pins.vsync, pins.data), now)
        # The sample before a rising edge lies inside the camera's setup time.
        rose, sample = delay(m, now.pclk & ~delay(m, now.pclk)), delay(m, now, 2)

        column, row = Signal(range(CAMERA_COLUMNS + 1)), Signal(range(CAMERA_ROWS + 1))
        high, second, in_line, sound = Signal(8), Signal(), Signal(), Signal()
        line_full, frame_full = delay(m, column == CAMERA_COLUMNS), delay(m, row == CAMERA_ROWS)
        m.d.sync += self.o.valid.eq(0)
        with m.If(rose):
            m.d.sync += [high.eq(sample.data), in_line.eq(sample.href)]
            m.d.sync += second.eq(sample.href & ~second)
            with m.If(sample.vsync):
                m.d.sync += [column.eq(0), row.eq(0), sound.eq(1)]
            with m.Elif(sample.href & (line_full | frame_full)):
                m.d.sync += sound.eq(0)
            with m.Elif(sample.href & second):
                colour = Cat(sample.data, high)
                m.d.sync += assign(self.o.payload, colour=colour, column=column, row=row)
                m.d.sync += [self.o.valid.eq(sound), column.eq(column + 1)]
            with m.Elif(in_line & ~sample.href):
                m.d.sync += [column.eq(0), row.eq(row + 1), sound.eq(sound & line_full)]
        return m


def _picks(m: Module, step: Value, *, restart: Value, wanted: Value, of: int) -> Value:
    """Whether this is the last of its share, when ``of`` steps are shared out among ``wanted``.

    It holds from the cycle after ``step``, and steps must be 4 cycles apart.
    """
    owed, picked = Signal(range(of)), Signal()
    total = delay(m, Mux(restart, 0, owed) + wanted)
    rest = delay(m, total - of)
    with m.If(step):
        m.d.sync += [picked.eq(~rest[-1]), owed.eq(Mux(rest[-1], total, rest))]
    return picked


class Scaler(wiring.Component):
    """Averages each pixel with those above and to its left, and marks the ones to keep.

    At half size that is the exact mean of each square of four.
    """

    i: In(stream.Signature(CAPTURED, always_ready=True))
    scene: In(SCENE)
    o: Out(stream.Signature(SCALED, always_ready=True))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.line = line = Ram(RGB565.size, 1 << len(self.i.payload.column))
        pixel, scene = self.i.payload, self.scene
        left_edge, top_edge = delay(m, pixel.column == 0), delay(m, pixel.row == 0)
        row_ends = delay(m, pixel.column == CAMERA_COLUMNS - 1)
        bottom = delay(m, pixel.row == CAMERA_ROWS - 1)
        summed = delay(m, self.i.valid, 4, reset=True)
        m.d.comb += line.store(pixel.column, pixel.colour, when=summed)
        m.d.comb += line.read_address.eq(pixel.column)
        above = RGB565(delay(m, Mux(top_edge, pixel.colour, delay(m, line.read_data))))

        for name, field in RGB565:
            pair = delay(m, pixel.colour[name] + above[name])
            before, four = Signal.like(pair), Signal(field.width + 2)
            with m.If(summed):
                m.d.sync += [before.eq(pair), four.eq(pair + Mux(left_edge, pair, before))]
            # Repeating the top bits below makes the brightest value 255.
            widened = (four << 8 - len(four)) + (four >> 2 * field.width - 6)
            m.d.sync += self.o.payload.colour[name].eq(widened)

        column = _picks(m, summed, restart=left_edge, wanted=scene.columns, of=CAMERA_COLUMNS)
        row = _picks(m, summed & left_edge, restart=top_edge, wanted=scene.rows, of=CAMERA_ROWS)
        m.d.sync += self.o.valid.eq(delay(m, summed, reset=True))
        m.d.sync += assign(
            self.o.payload,
            for_model=column & row,
            for_display=pixel.column[0] & pixel.row[0],
            first=left_edge & top_edge,
            row_ends=row_ends,
            last=row_ends & bottom,
        )
        return m
