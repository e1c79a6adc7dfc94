"""Starting without a host, by replaying the link's own requests from the configuration flash.

A store is the core's ``store_key``, then each request after its length in two bytes, then a length
of zero and the CRC-32 of all that. It is read twice, and only the second time obeyed.
"""

import zlib
from typing import Any

from amaranth.hdl import Cat, Const, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

from rtl.config import Target
from rtl.io.link.ports import LinkPort, Sender
from rtl.io.link.protocol import BUFFER_BYTES, CRC, CRC_BYTES, VERSION, Store
from rtl.lib.pipeline import delay

STORE_ADDRESS = 0x30_0000
"""Past the largest ECP5's bitstream."""
FLASH_BYTES = 16 << 20
"""What three bytes of address reach."""
READ_DATA = 0x03
KEY_BYTES, LENGTH_BYTES = 4, 2
FLASH_PINS = wiring.Signature({"select": Out(1), "clock": Out(1), "copi": Out(1), "cipo": In(1)})


def store_key(target: Target) -> bytes:
    """So that a store is never given to a bitstream that would misread it."""
    return zlib.crc32(repr((VERSION, target.core.identity)).encode()).to_bytes(KEY_BYTES, "little")


class _Spi(wiring.Component):
    """Swaps a byte in mode 0, at an eighth of the clock. It rests unless told to ``go``."""

    go: In(1)
    sent: In(8)
    done: Out(1)
    received: Out(8)
    clock: Out(1)
    copi: Out(1)
    cipo: In(1)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        timer, running, level, shift = Signal(6), Signal(), Signal(), self.received
        m.submodules.synchroniser = FFSynchronizer(self.cipo, level)
        m.d.sync += [self.clock.eq(timer[2]), self.copi.eq(shift[-1]), self.done.eq(0)]
        with m.If(running):
            m.d.sync += timer.eq(timer + 1)
            with m.If(timer[:3].all()):
                m.d.sync += shift.eq(Cat(level, shift))
            with m.If(timer.all()):
                m.d.sync += [running.eq(0), self.done.eq(1)]
        with m.Elif(self.go & ~self.done):
            m.d.sync += [running.eq(1), shift.eq(self.sent)]
        return m


class FlashLink(LinkPort):
    """Its requests are tagged from 1 up, so any host that takes the board makes the rest stale."""

    def __init__(self, target: Target) -> None:
        self._key = int.from_bytes(store_key(target), "little")
        super().__init__(FLASH_PINS)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.spi = spi = _Spi()
        m.submodules.crc = crc = CRC.create()
        pins, send, store = self.pins, Sender(m, self.request), Signal(Store, init=Store.LOADING)
        index, word, left = Signal(2), Signal(32), Signal(range(BUFFER_BYTES))
        obeying, summing, select = Signal(), Signal(), Signal()
        opening = bytes([READ_DATA]) + STORE_ADDRESS.to_bytes(3, "big")
        length = word[-8 * LENGTH_BYTES :]
        is_key, is_erased = delay(m, word == self._key), delay(m, word.all())
        is_last, too_long = delay(m, length == 0), delay(m, length[len(left) :].any())
        intact, none_left = delay(m, crc.match_detected), delay(m, left == 0)
        m.d.comb += [
            pins.clock.eq(spi.clock),
            pins.copi.eq(spi.copi),
            spi.cipo.eq(pins.cipo),
            spi.sent.eq(Const(int.from_bytes(opening, "little"), 32).word_select(index, 8)),
            self.reply.ready.eq(1),
            self.report.has_flash.eq(1),
            self.report.store.eq(store),
        ]
        m.d.sync += [pins.select.eq(select), crc.data.eq(spi.received)]
        m.d.sync += [crc.valid.eq(spi.done & summing), crc.start.eq(~summing)]

        def swap(name: str, count: int, *, then: str) -> None:
            """States that swap some bytes, and wait for what is worked out from them."""
            with m.State(name):
                m.d.comb += spi.go.eq(1)
                with m.If(spi.done):
                    m.d.sync += [word.eq(Cat(word[8:], spi.received)), index.eq(index + 1)]
                    with m.If(index == count - 1):
                        m.d.sync += index.eq(0)
                        m.next = f"{name} summed"
            with m.State(f"{name} summed"):
                m.next = f"{name} compared"
            with m.State(f"{name} compared"):
                m.next = then

        def stop(result: Any) -> None:
            m.d.sync += store.eq(result)
            m.next = "stopped"

        with m.FSM():
            swap("deselected", 1, then="select")
            with m.State("select"):
                m.d.sync += select.eq(1)
                m.next = "command"
            swap("command", len(opening), then="begin")
            with m.State("begin"):
                m.d.sync += summing.eq(1)
                m.next = "key"
            swap("key", KEY_BYTES, then="check key")
            with m.State("check key"):
                with m.If(is_key):
                    m.next = "length"
                with m.Elif(is_erased):
                    stop(Store.EMPTY)
                with m.Else():
                    stop(Store.DAMAGED)
            swap("length", LENGTH_BYTES, then="check length")
            with m.State("check length"):
                m.d.sync += left.eq(length - 1)
                with m.If(too_long):
                    stop(Store.DAMAGED)
                with m.Elif(is_last):
                    m.next = "crc"
                with m.Else():
                    m.next = "byte"
            swap("byte", 1, then="pass on")
            with m.State("pass on"), m.If(send.room):
                with m.If(obeying):
                    send(word[-8:])
                m.d.sync += left.eq(left - 1)
                m.next = "byte"
                with m.If(none_left):
                    m.next = "end"
            with m.State("end"), m.If(send.room):
                with m.If(obeying):
                    send(end=1)
                m.next = "length"
            swap("crc", CRC_BYTES, then="check crc")
            with m.State("check crc"):
                m.d.sync += [select.eq(0), summing.eq(0), obeying.eq(1)]
                with m.If(~intact):
                    stop(Store.DAMAGED)
                with m.Elif(obeying):
                    stop(Store.LOADED)
                with m.Else():
                    m.next = "deselected"
            with m.State("stopped"):
                m.d.sync += select.eq(0)
        return m
