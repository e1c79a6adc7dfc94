"""The top of the bitstream: the system, with its PLL and I/O cells."""

from typing import Any

from amaranth.hdl import Cat, ClockDomain, Elaboratable, Module, Value, ValueLike
from amaranth.lib import io, wiring

from boards.board import BoardDefinition
from boards.pll import Pll
from rtl.io.link.protocol import BAUD
from rtl.io.link.uart import bit_rate
from rtl.system import System


class Top(Elaboratable):
    def __init__(self, board: BoardDefinition, core: wiring.Component) -> None:
        self._board, self._core = board, core

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        board = self._board
        m.domains += [ClockDomain("sync"), ClockDomain("sdram")]
        m.submodules.pll = pll = Pll(
            input_hz=platform.default_clk_frequency, clock_hz=board.clock_hz
        )
        m.submodules.system = system = System(self._core, board.target, clock_hz=board.clock_hz)

        uart = platform.request("uart", dir="-")
        m.d.comb += [
            pll.reference.eq(_input(m, platform.request(platform.default_clk, dir="-"))),
            system.bit_rate.eq(bit_rate(BAUD, board.clock_hz)),
            system.rx.eq(_input(m, uart.rx)),
        ]
        _output(m, io.Buffer("o", uart.tx), system.tx)
        for number, lit in enumerate(Cat(pll.locked, system.leds)):
            if ("led", number) in platform.resources:
                _output(m, io.Buffer("o", platform.request("led", number, dir="-")), lit)
        for resource, pin in board.held_high:
            _output(m, io.Buffer("o", getattr(platform.request(resource, dir="-"), pin)), 1)
        _connect_sdram(m, system.sdram, platform.request("sdram", dir="-"))
        return m


def _input(m: Module, port: io.PortLike) -> Value:
    buffer = io.Buffer("i", port)
    m.submodules += buffer
    return buffer.i


def _output(m: Module, buffer: Any, value: ValueLike) -> None:
    m.submodules += buffer
    m.d.comb += buffer.o.eq(value)


def _connect_sdram(m: Module, pins: Any, port: Any) -> None:
    # The clock leaves through an I/O register like the rest, so that their delays track each other.
    _output(m, io.DDRBuffer("o", port.clk, o_domain="sdram"), Cat(1, 0))
    _output(m, io.Buffer("o", port.cs), 1)
    for pad, value in (
        (port.clk_en, pins.clock_enable),
        (port.we + port.cas + port.ras, pins.command),
        (port.ba, pins.bank),
        (port.a, pins.address),
        (port.dqm, pins.mask.replicate(len(port.dqm))),
    ):
        _output(m, io.FFBuffer("o", pad), value)
    m.submodules.dq = dq = io.FFBuffer("io", port.dq)
    m.d.comb += [dq.o.eq(pins.data_out), dq.oe.eq(pins.drive), pins.data_in.eq(dq.i)]
