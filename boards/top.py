"""The top of the bitstream: the system, with its PLLs and I/O cells."""

from typing import Any

from amaranth.build import Resource
from amaranth.hdl import (
    Cat,
    ClockDomain,
    ClockSignal,
    Elaboratable,
    Instance,
    Module,
    Value,
    ValueLike,
)
from amaranth.lib import io, wiring

from boards.board import BoardDefinition
from boards.pll import Pll, TmdsPll
from boards.wiring import held_low
from rtl.io.link.protocol import Bus
from rtl.system import System


class Top(Elaboratable):
    def __init__(self, board: BoardDefinition, core: wiring.Component) -> None:
        self._board, self._core = board, core

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        board = self._board
        m.domains += [ClockDomain("sync"), ClockDomain("sdram")]
        m.submodules.pll = pll = Pll(board.clocks, input_hz=platform.default_clk_frequency)
        system: Any = System(self._core, board.target, board.fitted, board.clocks)
        m.submodules.system = system
        wiring.connect(m, system.pll, pll.control)
        oscillator = io.Buffer("i", platform.request(platform.default_clk, dir="-"))
        m.submodules.oscillator, reference = oscillator, oscillator.i
        uart = platform.request("uart", dir="-")
        m.d.comb += [pll.reference.eq(reference), system.serial.rx.eq(_input(m, uart.rx))]
        _output(m, io.Buffer("o", uart.tx), system.serial.tx)
        for number, lit in enumerate(Cat(pll.locked, system.leds)):
            if ("led", number) in platform.resources:
                _output(m, io.Buffer("o", platform.request("led", number, dir="-")), lit)
        for resource, pin in board.held_high:
            _output(m, io.Buffer("o", getattr(platform.request(resource, dir="-"), pin)), 1)
        if board.held_low:
            _output(m, io.Buffer("o", _request(platform, held_low(board.held_low))), 0)
        _connect_sdram(m, system.memory, platform.request("sdram", dir="-"))

        if board.ethernet:
            _connect_phy(m, system, _request(platform, board.ethernet))
        if board.camera:
            m.domains.tmds = ClockDomain()
            m.submodules.tmds_pll = tmds_pll = TmdsPll(input_hz=platform.default_clk_frequency)
            m.d.comb += tmds_pll.reference.eq(reference)
            _connect_camera(m, system, _request(platform, board.camera))
            _connect_monitor(m, system, platform.request("hdmi", dir="-"))
        if board.flash:
            _connect_flash(m, system.flash, platform.request("spi_flash", dir="-"))
        return m


def _request(platform: Any, resource: Resource) -> Any:
    platform.add_resources([resource])
    return platform.request(resource.name, dir="-")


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


def _connect_bus(m: Module, buses: Any, bus: Bus, clock: io.PortLike, line: io.PortLike) -> None:
    clock_pad, data_pad = io.Buffer("o", clock), io.Buffer("io", line)
    _output(m, data_pad, buses.data_out[bus])
    m.d.comb += [data_pad.oe.eq(buses.drive[bus]), buses.data_in[bus].eq(data_pad.i)]
    if bus == Bus.MONITOR:
        # It is true I2C, and has other parts on it, so neither line is ever driven high.
        _output(m, clock_pad, 0)
        m.d.comb += clock_pad.oe.eq(~buses.clock[bus])
    else:
        _output(m, clock_pad, buses.clock[bus])


def _connect_phy(m: Module, system: Any, port: Any) -> None:
    pins = system.ethernet
    m.domains.rmii = ClockDomain()
    m.submodules.rmii_in = received = io.FFBuffer("i", port.rxd + port.crs_dv, i_domain="rmii")
    m.submodules.rmii_clock = clock = io.Buffer("i", port.clk)
    m.d.comb += ClockSignal("rmii").eq(clock.i)
    m.d.comb += Cat(pins.rxd, pins.crs_dv).eq(received.i)
    _output(m, io.FFBuffer("o", port.txd + port.tx_en, o_domain="rmii"), Cat(pins.txd, pins.tx_en))
    _connect_bus(m, system.buses, Bus.PHY, port.mdc, port.mdio)


def _connect_camera(m: Module, system: Any, port: Any) -> None:
    pins, names = system.live.camera, ("pclk", "href", "vsync", "data")
    for name in names:
        m.submodules[f"camera_{name}"] = buffer = io.FFBuffer("i", getattr(port, name))
        m.d.comb += getattr(pins, name).eq(buffer.i)
    _output(m, io.DDRBuffer("o", port.xclk), pins.xclk)
    _output(m, io.Buffer("o", port.reset + port.power_down), 0)
    _connect_bus(m, system.buses, Bus.CAMERA, port.sioc, port.siod)


def _connect_monitor(m: Module, system: Any, port: Any) -> None:
    pins = system.live.dvi
    lanes = pins.blue, pins.green, pins.red, pins.clock
    for pad, bits in zip((port.d[0], port.d[1], port.d[2], port.clk), lanes, strict=True):
        _output(m, io.DDRBuffer("o", pad, o_domain="tmds"), bits)
    _connect_bus(m, system.buses, Bus.MONITOR, port.scl, port.sda)


def _connect_flash(m: Module, pins: Any, port: Any) -> None:
    # The flash's clock is a configuration pin, which only this cell reaches.
    m.submodules.flash_clock = Instance("USRMCLK", i_USRMCLKI=pins.clock, i_USRMCLKTS=0)
    _output(m, io.Buffer("o", port.cs + port.copi), Cat(pins.select, pins.copi))
    _output(m, io.Buffer("o", port.hold + port.wp), 0)
    m.d.comb += pins.cipo.eq(_input(m, port.cipo))
