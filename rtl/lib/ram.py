"""On-chip memory with one write port and one read port."""

from typing import Any

from amaranth.hdl import Module, Signal, ValueLike
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

LOGIC_RAM_DEPTH = 32


class Ram(wiring.Component):
    """Up to ``LOGIC_RAM_DEPTH`` words read at once; more go to block RAM and read a cycle later.

    Block RAM's ``read_data`` holds while ``read`` is low. It arrives late in the cycle, so should
    go straight to a register, and is undefined for the word being written.
    """

    def __init__(self, width: int, depth: int) -> None:
        self._depth = depth
        super().__init__(
            {
                "write": In(1),
                "write_address": In(range(depth)),
                "write_data": In(width),
                "read": In(1, init=1),
                "read_address": In(range(depth)),
                "read_data": Out(width),
            }
        )

    def store(self, address: ValueLike, value: ValueLike, *, when: ValueLike) -> list[Any]:
        """Statements that drive the write port."""
        return [self.write.eq(when), self.write_address.eq(address), self.write_data.eq(value)]

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        # Without no_rw_check, and the read register outside the memory where Yosys heeds that, it
        # builds a bypass around every block RAM to define a read of the word being written.
        m.submodules.memory = memory = Memory(
            shape=len(self.read_data), depth=self._depth, init=[], attrs={"no_rw_check": 1}
        )
        # Other tools make block RAM only from a read port that is itself synchronous.
        is_deep = self._depth > LOGIC_RAM_DEPTH
        clocked = is_deep and not getattr(platform, "ecp5_cells", False)
        write, read = memory.write_port(), memory.read_port(domain="sync" if clocked else "comb")
        m.d.comb += [
            write.en.eq(self.write),
            write.addr.eq(self.write_address),
            write.data.eq(self.write_data),
            read.addr.eq(self.read_address),
        ]
        if clocked:
            m.d.comb += read.en.eq(self.read)
        if clocked or not is_deep:
            m.d.comb += self.read_data.eq(read.data)
        else:
            held = Signal.like(self.read_data, reset_less=True)
            with m.If(self.read):
                m.d.sync += held.eq(read.data)
            m.d.comb += self.read_data.eq(held)
        return m
