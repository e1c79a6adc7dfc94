"""A synthesised ECP5 netlist as an Amaranth design, through a behavioural model of each cell.

Only what the design uses is modelled, and anything else is an error. The PLL is always locked.
"""

import json
from collections import defaultdict

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import Out

from rtl.io.link.serial import SERIAL_PINS
from rtl.io.sdram.chip import SDRAM_PINS
from rtl.lib.pipeline import delay
from rtl.system import LEDS


class Cell:
    def __init__(self, description, net):
        self.parameters = {name: v.strip() for name, v in description["parameters"].items()}
        self._connections, self._net = description["connections"], net

    def __getitem__(self, port):
        return Cat(self._net(bit) for bit in self._connections[port])

    def __contains__(self, port):
        return port in self._connections

    def bus(self, name, width):
        return Cat(self[f"{name}{n}"] for n in range(width))

    def number(self, name):
        return int(self.parameters.get(name, "0").replace("x", "0"), 2)

    def require(self, **wanted):
        """Parameters, where the default is as wanted, and ports that must be tied off."""
        for name, value in wanted.items():
            if isinstance(value, int):
                assert self._connections[name] == [str(value)], name
            else:
                assert self.parameters.get(name, value) == value, name


def lookup(table, *inputs):
    return Const(table, 16).bit_select(Cat(inputs), 1)


def lut4(m, cell):
    m.d.comb += cell["Z"].eq(lookup(cell.number("INIT"), *(cell[pin] for pin in "ABCD")))


def pfumx(m, cell):
    m.d.comb += cell["Z"].eq(Mux(cell["C0"], cell["ALUT"], cell["BLUT"]))


def l6mux21(m, cell):
    m.d.comb += cell["Z"].eq(Mux(cell["SD"], cell["D1"], cell["D0"]))


def ccu2c(m, cell):
    carry = cell["CIN"]
    for half in "01":
        table, inputs = cell.number(f"INIT{half}"), [cell[pin + half] for pin in "ABCD"]
        propagate, following = Signal(), Signal()
        keep = cell.parameters[f"INJECT1_{half}"] == "NO"
        m.d.comb += [
            propagate.eq(lookup(table, *inputs)),
            cell[f"S{half}"].eq(propagate ^ carry & keep),
            following.eq(Mux(propagate, carry, lookup(table, *inputs[:2]) & keep)),
        ]
        carry = following
    m.d.comb += cell["COUT"].eq(carry)


def trellis_ff(m, cell):
    cell.require(CLKMUX="CLK", LSRMUX="LSR", LSRMODE="LSR")
    if cell.parameters.get("SRMODE") == "ASYNC":
        cell.require(LSR=0)
    initial = cell.parameters["REGSET"] == "SET"
    state, mode = Signal(init=initial, reset_less=True), cell.parameters["CEMUX"]
    enable = 1 if mode == "1" else {"CE": cell["CE"], "INV": ~cell["CE"]}[mode]
    m.d.sync += state.eq(Mux(cell["LSR"], initial, Mux(enable, cell["DI"], state)))
    m.d.comb += cell["Q"].eq(state)


def trellis_dpr16x4(m, cell):
    cell.require(WCKMUX="WCK", WREMUX="WRE")
    ram = Memory(shape=4, depth=16, init=[cell.number("INITVAL") >> 4 * n & 15 for n in range(16)])
    m.submodules += ram
    write, read = ram.write_port(), ram.read_port(domain="comb")
    m.d.comb += [write.addr.eq(cell["WAD"]), write.data.eq(cell["DI"]), write.en.eq(cell["WRE"])]
    m.d.comb += [read.addr.eq(cell["RAD"]), cell["DO"].eq(read.data)]


def mult18x18d(m, cell):
    cell.require(SOURCEA=0, SOURCEB=0, SIGNEDA=1, SIGNEDB=1, CE0=1, RST0=0)
    cell.require(REG_PIPELINE_CLK="NONE", MULT_BYPASS="DISABLED")
    assert "CLK0" in cell

    def stage(name, value):
        return delay(m, value, ["NONE", "CLK0"].index(cell.parameters[f"REG_{name}_CLK"]))

    a, b = (stage(f"INPUT{name}", cell.bus(name, 18).as_signed()) for name in "AB")
    m.d.comb += cell.bus("P", 36).eq(stage("OUTPUT", a * b))


def dp16kd(m, cell):
    """Port A writes and port B reads. A read of the word being written gives rubbish."""
    cell.require(REGMODE_B="NOREG", CLKAMUX="CLKA", CLKBMUX="CLKB", WEB=0, RSTB=0)
    width = cell.number("DATA_WIDTH_A")
    assert width == cell.number("DATA_WIDTH_B")
    low_bits = (1, 2, 4, 9, 18, 36).index(width)

    # Nine-bit bytes, two to each 20 bits of INITVAL; widths under nine leave out the ninth bit.
    rows = (cell.number(f"INITVAL_{row:02X}") for row in range(64))
    nines = [row >> 20 * n + 9 * half & 511 for row in rows for n in range(16) for half in (0, 1)]
    used = 9 if width >= 9 else 8
    content = sum((nine & (1 << used) - 1) << used * n for n, nine in enumerate(nines))
    depth = 1 << 14 - low_bits
    init = [content >> width * n & (1 << width) - 1 for n in range(depth)] if content else []

    ram = Memory(shape=width, depth=depth, init=init)
    m.submodules += ram
    write, read = ram.write_port(granularity=min(width, 9)), ram.read_port(domain="comb")
    byte_enables = cell.bus("ADA", width // 9) if width > 9 else 1
    m.d.comb += [
        write.addr.eq(cell.bus("ADA", 14)[low_bits:]),
        write.data.eq(Cat(cell.bus("DIA", 18), cell.bus("DIB", 18))),
        write.en.eq(Mux(cell["CEA"] & cell["WEA"], byte_enables, 0)),
        read.addr.eq(cell.bus("ADB", 14)[low_bits:]),
    ]
    held = Signal(width, reset_less=True)
    collision = write.en.any() & (write.addr == read.addr)
    m.d.sync += held.eq(Mux(cell["CEB"], Mux(collision, ~read.data, read.data), held))
    output = Cat(cell.bus("DOA", 18), cell.bus("DOB", 18)) if width == 36 else cell.bus("DOB", 18)
    m.d.comb += output.eq(held)


def ehxplll(m, cell):
    m.d.comb += cell["LOCK"].eq(1)


MODELS = {
    model.__name__.upper(): model
    for model in (
        *(lut4, pfumx, l6mux21, ccu2c, trellis_ff, trellis_dpr16x4),
        *(mult18x18d, dp16kd, ehxplll),
    )
}
NO_LOGIC = "$scopeinfo", "SGSR", "ODDRX1F", "TRELLIS_IO"


class Netlist(wiring.Component):
    """Yosys's JSON for a one-clock top. Its baud rate is fixed, however ``hurried``."""

    serial: Out(SERIAL_PINS)
    memory: Out(SDRAM_PINS)
    leds: Out(LEDS)

    def __init__(self, path):
        self._top = json.loads(path.read_text())["modules"]["top"]
        super().__init__()

    def elaborate(self, platform):
        m = Module()
        nets, pads = defaultdict(lambda: Signal(name="net")), {}

        def net(bit):
            return Const(bit == "1", 1) if isinstance(bit, str) else nets[bit]

        for description in self._top["cells"].values():
            cell, kind = Cell(description, net), description["type"]
            if kind == "TRELLIS_IO":
                pads[description["connections"]["B"][0]] = cell
            elif kind not in NO_LOGIC:
                m.submodules += (inside := Module())
                MODELS[kind](inside, cell)

        def pins(name, port="I"):
            return Cat(pads[bit][port] for bit in self._top["ports"][f"{name}__io"]["bits"])

        chip = self.memory
        command = ~Cat(pins(f"sdram_0__{name}") for name in ("we", "cas", "ras"))
        m.d.comb += [
            pins("uart_0__rx", "O").eq(self.serial.rx),
            self.serial.tx.eq(pins("uart_0__tx")),
            self.leds.eq(Cat(pins(f"led_{n}") for n in range(1, 8))),
            chip.clock_enable.eq(pins("sdram_0__clk_en")),
            chip.command.eq(Mux(pins("sdram_0__cs"), 0, command)),
            chip.bank.eq(pins("sdram_0__ba")),
            chip.address.eq(pins("sdram_0__a")),
            chip.mask.eq(pins("sdram_0__dqm").any()),
            chip.drive.eq(~pins("sdram_0__dq", "T").any()),
            chip.data_out.eq(pins("sdram_0__dq")),
            pins("sdram_0__dq", "O").eq(chip.data_in),
        ]
        return m
