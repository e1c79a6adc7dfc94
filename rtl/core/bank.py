"""One bank of the scratchpad."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from rtl.lib.pipeline import delay
from rtl.lib.ram import Ram

BLOCK_DEPTH, BLOCK_WIDTH = 2048, 9
"""The deepest shape in which a block RAM uses all its bits."""


class Bank(wiring.Component):
    """``depth`` words, as block RAMs that each feed a register with no multiplexer between."""

    READ_LATENCY = 3

    def __init__(self, width: int, depth: int) -> None:
        self._depth = depth
        super().__init__(
            {
                "write": In(1),
                "write_address": In(range(depth)),
                "write_data": In(width),
                "read_address": In(range(depth)),
                "read_data": Out(width),
            }
        )

    def store(self, write: data.View, bank_bits: int, *, when: Value) -> list[Any]:
        """Statements that drive the write port."""
        address = write.address[bank_bits:]
        return [self.write.eq(when), self.write_address.eq(address), self.write_data.eq(write.data)]

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        write_address, word = delay(m, self.write_address), delay(m, self.write_data)
        # Bits too few to fill blocks of that shape go in narrower, deeper ones.
        even = len(word) - len(word) % BLOCK_WIDTH
        columns = (
            self._column(m, "most", write_address, word[:even], BLOCK_DEPTH),
            self._column(m, "rest", write_address, word[even:], self._depth),
        )
        m.d.comb += self.read_data.eq(delay(m, Cat(columns)))
        return m

    def _column(self, m: Module, name: str, address: Value, word: Value, deepest: int) -> Value:
        """Some bits of every word, in RAMs whose depths are powers of two."""
        selects, words, start = [], [], 0
        while start < self._depth:
            bits = min(self._depth - start, deepest).bit_length() - 1
            m.submodules[f"{name}_from_{start}"] = ram = Ram(len(word), 1 << bits)
            writing = self.write & (self.write_address[bits:] == start >> bits)
            m.d.comb += ram.store(address, word, when=delay(m, writing, reset=True))
            m.d.comb += ram.read_address.eq(self.read_address)
            selects.append(delay(m, self.read_address[bits:] == start >> bits, 2))
            words.append(delay(m, ram.read_data))
            start += 1 << bits
        chosen = words[0]
        for inside, found in zip(selects[1:], words[1:], strict=True):
            chosen = Mux(inside, found, chosen)
        return chosen
