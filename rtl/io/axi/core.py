"""The whole core as an AXI peripheral."""

from typing import Any

from amaranth.hdl import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from rtl.config import Target
from rtl.core import Core
from rtl.io.axi.bus import AXI, AXI_LITE
from rtl.io.axi.control import AxiControl
from rtl.io.axi.master import AxiMaster


class AxiCore(wiring.Component):
    """Registers on ``s_axi``, memory on ``m_axi``, and a level interrupt for when it stops."""

    def __init__(self, target: Target) -> None:
        self._target = target
        super().__init__({"s_axi": In(AXI_LITE), "m_axi": Out(AXI), "irq": Out(1)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.control = control = AxiControl(self._target.core.identity)
        m.submodules.core = core = Core(self._target.core, self._target.memory.size_bytes)
        m.submodules.master = master = AxiMaster()
        wiring.connect(m, wiring.flipped(self.s_axi), control.bus)
        wiring.connect(m, control.control, core.control)
        wiring.connect(m, core.memory, master.memory)
        wiring.connect(m, master.bus, wiring.flipped(self.m_axi))
        m.d.comb += [
            master.base_page.eq(control.base_page),
            master.pages.eq(control.pages),
            self.irq.eq(control.irq),
        ]
        return m
