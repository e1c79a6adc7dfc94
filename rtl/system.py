"""Everything on a board's FPGA but the PLLs and the I/O cells."""

from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any

from amaranth.hdl import Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import Out

from rtl.clocks import PLL_PINS, Clocks
from rtl.config import Target
from rtl.io.ethernet import EthernetLink
from rtl.io.flash import FlashLink
from rtl.io.launcher import Launcher
from rtl.io.link.buses import BUS_PINS, Buses
from rtl.io.link.commands import Commands
from rtl.io.link.frames import Sealer
from rtl.io.link.ports import LinkPort
from rtl.io.link.protocol import REPORT, Store
from rtl.io.link.serial import SerialLink
from rtl.io.link.switchboard import Switchboard
from rtl.io.live import Live
from rtl.io.memory.arbiter import Arbiter
from rtl.io.sdram import SdramController
from rtl.io.sdram.search import PhaseSearch
from rtl.isa.header import Status
from rtl.lib.pipeline import delay, forward

LEDS = data.StructLayout({"busy": 1, "error": 1, "memory_ready": 1, "frame_dropped": 1, "code": 3})
NO_WINDOW, DAMAGED_STORE = 6, 7
"""The ``code``s that follow those of ``Status``."""


@dataclass(frozen=True, kw_only=True)
class Fitted:
    """What a board has beside its memory and its serial port."""

    ethernet: bool = False
    camera: bool = False
    """With a display."""
    flash: bool = False


class System(wiring.Component):
    """A core with the ports of ``rtl.core.Core``, its memory, its links, and perhaps a camera.

    Each part's ``pins`` are a port under the part's name.
    """

    def __init__(
        self, core: wiring.Component, target: Target, fitted: Fitted, clocks: Clocks
    ) -> None:
        self._target, self._clocks = target, clocks
        self._core: Any = core
        self._memory: Any = SdramController(clocks)
        self._links: dict[str, LinkPort] = {"serial": SerialLink(clocks)}
        if fitted.ethernet:
            self._links["ethernet"] = EthernetLink()
        if fitted.flash:
            self._links["flash"] = FlashLink(target)
        self._live = Live(clocks, lanes=target.core.lanes) if fitted.camera else None
        self._parts: dict[str, Any] = {
            **self._links,
            **({"live": self._live} if self._live else {}),
        }
        owners = {"memory": self._memory, **self._parts}
        pins = {name: part.signature.members["pins"] for name, part in owners.items()}
        super().__init__({**pins, "pll": Out(PLL_PINS), "buses": Out(BUS_PINS), "leds": Out(LEDS)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.core = core = self._core
        m.submodules.launcher = launcher = Launcher()
        m.submodules.commands = commands = Commands(self._target, self._clocks)
        m.submodules.buses = buses = Buses(clock_hz=self._clocks.hz)
        for name, part in {"memory": self._memory, **self._parts}.items():
            m.submodules[name] = part
            wiring.connect(m, part.pins, wiring.flipped(getattr(self, name)))
        self._join_links(m, commands)

        clients = [*(self._live.memory if self._live else ()), commands.memory]
        found, ready = Signal(REPORT), self._memory.ready
        if self._clocks.fallback_hz:
            search = self._add_search(m, commands)
            m.d.comb += found.eq(search.report)
            clients, ready = [*clients, search.memory], search.settled
        # Every other use of memory begins with a command, so the search has it to itself.
        m.d.sync += commands.begin.eq(ready)
        m.submodules.arbiter = arbiter = Arbiter(len(clients))
        for client, port in zip(clients, arbiter.clients, strict=True):
            wiring.connect(m, client, port)
        wiring.connect(m, core.memory, arbiter.core)
        wiring.connect(m, arbiter.memory, self._memory.memory)
        wiring.connect(m, launcher.core, core.control)
        wiring.connect(m, commands.runs, launcher.host)
        if self._live:
            wiring.connect(m, self._live.runs, launcher.automatic)
        wiring.connect(m, commands.bus_step, buses.step)
        wiring.connect(m, buses.pins, wiring.flipped(self.buses))

        parts, report = self._parts.values(), commands.report
        m.d.comb += [part.settings.eq(commands.settings) for part in parts]
        m.d.comb += commands.bus_level.eq(buses.level)
        m.d.sync += report.eq(
            reduce(or_, (part.report.as_value() for part in parts), found.as_value())
        )

        leds, used = Signal(LEDS), Signal()
        m.d.sync += [
            used.eq(used | launcher.busy),
            leds.busy.eq(launcher.busy),
            leds.error.eq(leds.code != Status.OK),
            leds.memory_ready.eq(ready),
            leds.frame_dropped.eq(report.frame_dropped),
            leds.code.eq(launcher.status),
        ]
        with m.If((report.store == Store.DAMAGED) & ~used):
            m.d.sync += leds.code.eq(DAMAGED_STORE)
        with m.If(delay(m, found.has_search & ready & (found.window_width == 0))):
            m.d.sync += leds.code.eq(NO_WINDOW)
        m.d.comb += self.leds.eq(delay(m, leds))
        return m

    def _add_search(self, m: Module, commands: Commands) -> PhaseSearch:
        m.submodules.search = search = PhaseSearch()
        pll, memory, slow = self.pll, self._memory, Signal()
        m.submodules.slow = FFSynchronizer(pll.slow, slow)
        m.d.comb += [
            part.slow.eq(slow) for part in (search, memory, commands, *self._parts.values())
        ]
        m.d.sync += [
            search.begin.eq(memory.ready),
            memory.sleep.eq(search.failed),
            pll.step.eq(search.step),
            pll.earlier.eq(search.earlier),
            pll.give_up.eq(memory.asleep),
        ]
        return search

    def _join_links(self, m: Module, commands: Commands) -> None:
        links = self._links.values()
        m.submodules.switchboard = board = Switchboard([link.remote for link in links])
        m.submodules.sealer = sealer = Sealer()
        for link, request, reply in zip(links, board.requests, board.replies, strict=True):
            forward(m, link.request, request)
            forward(m, reply, link.reply)
        forward(m, board.request, commands.request)
        forward(m, commands.reply, sealer.i)
        forward(m, sealer.o, board.reply)
        m.d.comb += commands.remote.eq(board.remote)
