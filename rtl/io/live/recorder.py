"""Storing each frame twice: as the model's input, and as the picture to show."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.io.live.camera import SCALED
from rtl.io.live.scene import PICTURE_ROWS, SCENE, SLOT_BITS, picture_row
from rtl.io.memory import ADDRESS_BITS
from rtl.io.memory.streams import Writer
from rtl.lib.pipeline import Queue, Skid, assign, delay, forward
from rtl.lib.ports import MEMORY_PORT

BACKLOG_PIXELS = 512
BURST = 16
"""Half of what a writer holds, so that it fills one burst while another waits for the memory."""
SWAP_CYCLES = 8
"""From ``done`` until the next slot's address has arrived."""


class _Spooler(wiring.Component):
    """On ``load``, gives a writer up to three bytes, one for each bit of ``used``, or an end."""

    load: In(1)
    content: In(24)
    used: In(3)
    end: In(1)
    busy: Out(1)
    address: In(ADDRESS_BITS)
    memory: Out(MEMORY_PORT)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.writer = writer = Writer(burst=BURST)
        wiring.connect(m, writer.memory, wiring.flipped(self.memory))
        content, left, end = Signal.like(self.content), Signal.like(self.used), Signal()
        m.d.comb += [
            *assign(writer.i.payload, byte=content, end=end),
            writer.i.valid.eq(left[0]),
            writer.address.eq(self.address),
            self.busy.eq(left[0]),
        ]
        with m.If(~left[0]):
            m.d.sync += [content.eq(self.content), end.eq(self.end)]
            m.d.sync += left.eq(Mux(self.load, self.used, 0))
        with m.Elif(writer.i.ready):
            m.d.sync += [content.eq(content >> 8), left.eq(left >> 1)]
        return m


class Recorder(wiring.Component):
    """``done`` pulses when a whole frame is in ``slot``. One that lost a pixel is written over."""

    i: In(stream.Signature(SCALED, always_ready=True))
    enabled: In(1)
    scene: In(SCENE)
    slot: In(SLOT_BITS)
    done: Out(1)
    model_memory: Out(MEMORY_PORT)
    picture_memory: Out(MEMORY_PORT)

    def _backlog(self, m: Module) -> Any:
        """Pixels that wait for the memory. An overflow drops the rest of the frame."""
        m.submodules.backlog = backlog = Queue(SCALED, BACKLOG_PIXELS)
        m.submodules.pixels = pixels = Skid(SCALED)
        whole = Signal()
        m.d.sync += [backlog.i.payload.eq(self.i.payload), backlog.i.valid.eq(0)]
        with m.If(self.i.valid):
            kept = (whole | self.i.payload.first) & backlog.i.ready
            m.d.sync += [whole.eq(kept), backlog.i.valid.eq(kept)]
        forward(m, backlog.o, pixels.i)
        return pixels.o

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.model = model = _Spooler()
        m.submodules.picture = picture = _Spooler()
        wiring.connect(m, model.memory, wiring.flipped(self.model_memory))
        wiring.connect(m, picture.memory, wiring.flipped(self.picture_memory))
        pixels, scene = self._backlog(m), self.scene
        pixel, row, closing = Signal(SCALED), Signal(range(PICTURE_ROWS)), Signal()
        red, green, blue = (pixel.colour[name] for name in ("red", "green", "blue"))
        grey, free = Signal(8), ~model.busy & ~picture.busy
        start, offered = delay(m, scene.slots[self.slot].input), pixels.payload
        m.d.comb += [
            model.content.eq(pixel.colour),
            model.used.eq(Mux(scene.grey | closing, 0b1, 0b111)),
            picture.content.eq(Cat(blue[3:], green[2:], red[3:])),
            picture.used.eq(Mux(closing, 0b1, 0b11)),
            picture.address.eq(picture_row(self.slot, row)),
            *(spooler.end.eq(closing) for spooler in (model, picture)),
        ]
        with m.If(scene.grey):
            m.d.comb += model.content[:8].eq(grey)
        m.d.sync += self.done.eq(0)
        swapped = delay(m, self.done, SWAP_CYCLES, reset=True)

        def take() -> None:
            m.d.comb += pixels.ready.eq(1)
            mixed = (offered.colour.red + offered.colour.blue >> 1) + offered.colour.green
            m.d.sync += [pixel.eq(offered), grey.eq(mixed >> 1)]

        with m.FSM():
            with m.State("wait for a frame"):
                take()
                m.d.sync += [model.address.eq(start), row.eq(0)]
                with m.If(pixels.valid & offered.first & self.enabled):
                    m.next = "store"
            with m.State("store"), m.If(free):
                m.d.comb += [model.load.eq(pixel.for_model), picture.load.eq(pixel.for_display)]
                m.d.sync += closing.eq(pixel.row_ends)
                m.next = "next"
                with m.If(pixel.row_ends):
                    m.next = "close"
            with m.State("next"):
                with m.If(~self.enabled | pixels.valid & offered.first):
                    m.d.sync += [closing.eq(1), pixel.row_ends.eq(0)]
                    m.next = "close"
                with m.Else():
                    take()
                    with m.If(pixels.valid):
                        m.next = "store"
            with m.State("close"), m.If(free):
                m.d.comb += [model.load.eq(1), picture.load.eq(1)]
                m.next = "closed"
            with m.State("closed"), m.If(free):
                m.d.sync += [closing.eq(0), row.eq(row + pixel.for_display)]
                with m.If(pixel.for_model):
                    m.d.sync += model.address.eq(model.address + scene.row_beats)
                m.next = "next"
                with m.If(~pixel.row_ends):
                    m.next = "wait for a frame"
                with m.Elif(pixel.last):
                    m.d.sync += self.done.eq(1)
                    m.next = "swap"
            with m.State("swap"), m.If(swapped):
                m.next = "wait for a frame"
        return m
