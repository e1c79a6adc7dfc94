"""The on-chip memory that all engines share.

Banks are interleaved word by word. Reads travel on a few buses, which all move in one cycle unless
two want the same bank; streams that walk consecutive addresses fall into step after one collision.
Writers share one bus. The array writes in long bursts, so with several banks it has its own.
"""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

from amaranth.hdl import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.core.bank import Bank
from rtl.isa.operands import ADDRESS_BITS
from rtl.lib.pipeline import Queue, Skid, Stage, assign, count, delay, forward
from rtl.lib.ports import READS_IN_FLIGHT, read_port, transfer, write_layout


class Scratchpad(wiring.Component):
    """``buses`` gives how many read ports share each bus. Earlier buses and ports go first.

    With several banks, the last writer has a bus of its own. Its words may take twelve cycles more
    to land, which is less than any ``WAIT`` takes; so it must not read them back by itself.

    Each bit of ``throttle`` holds back one port, reads then writes, so that simulations can stall
    them at random. ``fault`` pulses for an address past the end, and ``active`` for any access.
    """

    def __init__(
        self, *, lanes: int, words: int, banks: int, buses: Sequence[int], writers: int
    ) -> None:
        self._width, self._words, self._banks, self._buses = lanes * 8, words, banks, buses
        self._bank_bits = (banks - 1).bit_length()
        super().__init__(
            {
                "reads": In(read_port(lanes)).array(sum(buses)),
                "writes": In(stream.Signature(write_layout(lanes))).array(writers),
                "throttle": In(sum(buses) + writers),
                "fault": Out(1),
                "active": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        banks = [Bank(self._width, self._words // self._banks) for _ in range(self._banks)]
        for n, bank in enumerate(banks):
            m.submodules[f"bank_{n}"] = bank
        accesses = [*self._write_buses(m, banks), *self._read_buses(m, banks)]
        faults = [delay(m, valid & (at >= self._words), reset=True) for valid, at in accesses]
        m.d.sync += self.fault.eq(Cat(faults).any())
        m.d.sync += self.active.eq(Cat(valid for valid, _ in accesses).any())
        return m

    def _write_buses(self, m: Module, banks: list[Bank]) -> list[tuple[Value, Value]]:
        ports, pause = list(self.writes), Signal()
        own = ports.pop() if len(banks) > 1 else None
        valid, write = self._share_bus(m, ports, pause)
        if own is None:
            m.d.comb += banks[0].store(write, 0, when=valid)
            return [(valid, write.address)]

        m.submodules.own_bus = bus = Skid(own.payload.shape())
        m.d.comb += [
            bus.i.payload.eq(own.payload),
            bus.i.valid.eq(own.valid & ~self.throttle[-1]),
            own.ready.eq(bus.i.ready & ~self.throttle[-1]),
        ]
        # A shared write that meets the array's waits one cycle, by when a burst has moved on.
        # Only if they meet again does the array wait.
        late, held = Signal(), delay(m, write)
        wanted, its_bank, held_bank = (
            offer.address[: self._bank_bits] for offer in (bus.o.payload, write, held)
        )
        m.d.sync += late.eq(valid & (late | bus.o.valid & (its_bank == wanted)))
        m.d.comb += bus.o.ready.eq(~(late & (held_bank == wanted)))
        blocked = bus.o.valid & ~bus.o.ready
        m.d.sync += pause.eq(blocked & delay(m, blocked, reset=True))
        shared, burst = delay(m, Mux(late, held, write)), delay(m, bus.o.payload)
        for n, bank in enumerate(banks):
            owned = transfer(bus.o) & (wanted == n)
            hit = owned | Mux(late, held_bank == n, valid & (its_bank == n))
            chosen = write.shape()(Mux(delay(m, owned), burst, shared))
            m.d.comb += bank.store(chosen, self._bank_bits, when=delay(m, hit, reset=True))
        taken = delay(m, transfer(own), reset=True), delay(m, own.payload.address)
        return [(valid, write.address), taken]

    def _share_bus(self, m: Module, ports: list[Any], pause: Value) -> tuple[Value, data.View]:
        # The grant is a register, since writers lie far apart. It passes on whenever another writer
        # waits: staying with one that has had its only word taken would waste a cycle.
        grant = Signal(len(ports))
        held = self.throttle[len(self.reads) :][: len(ports)] | pause.replicate(len(ports))
        offers = Cat(port.valid for port in ports)
        waiting = offers & ~grant & ~held
        m.d.sync += grant.eq(Mux(waiting.any(), _lowest(waiting), grant & ~held))
        m.d.comb += [port.ready.eq(bit) for port, bit in zip(ports, grant, strict=True)]
        write = delay(m, _one_of(grant, [port.payload for port in ports]))
        return delay(m, (offers & grant).any(), reset=True), ports[0].payload.shape()(write)

    def _read_buses(self, m: Module, banks: list[Bank]) -> list[tuple[Value, Value]]:
        accesses: list[tuple[Value, Value]] = []
        first = 0
        for number, ports in enumerate(self._buses):
            bus = Stage(data.StructLayout({"address": ADDRESS_BITS, "port": ports}))
            m.submodules[f"bus_{number}"] = bus
            address = bus.o.payload.address
            bank = address[: self._bank_bits]
            collides = Cat(valid & (at[: self._bank_bits] == bank) for valid, at in accesses)
            m.d.comb += bus.o.ready.eq(~collides.any())
            accesses.append((bus.o.valid, address))

            latency = 1 + Bank.READ_LATENCY
            word = delay(m, Array(b.read_data for b in banks)[delay(m, bank, latency)])
            served = Mux(transfer(bus.o), bus.o.payload.port, 0)
            arrives = delay(m, served, latency + 1, reset=True)
            requests = [self._port(m, first + n, word, arrives[n]) for n in range(ports)]
            offers = Cat(r.valid for r in requests) & ~self.throttle[first : first + ports]
            winner = _lowest(offers)
            m.d.comb += bus.i.valid.eq(offers.any())
            m.d.comb += assign(
                bus.i.payload, address=_one_of(winner, [r.payload for r in requests]), port=winner
            )
            m.d.comb += [
                r.ready.eq(bus.i.ready & won) for r, won in zip(requests, winner, strict=True)
            ]
            first += ports

        for n, target in enumerate(banks):
            row = accesses[-1][1]
            for valid, at in reversed(accesses[:-1]):
                row = Mux(valid & (at[: self._bank_bits] == n), at, row)
            m.d.comb += target.read_address.eq(delay(m, row[self._bank_bits :]))
        return accesses

    def _port(self, m: Module, number: int, word: Value, arrives: Value) -> stream.Interface:
        """Buffer one port's addresses, and admit only as many as its replies have room for."""
        port = self.reads[number]
        m.submodules[f"addresses_{number}"] = addresses = Skid(ADDRESS_BITS)
        m.submodules[f"replies_{number}"] = replies = Queue(self._width, READS_IN_FLIGHT)
        in_flight = Signal(range(READS_IN_FLIGHT + 1))
        freed = delay(m, transfer(port.data), reset=True)
        count(m, in_flight, up=transfer(port.address), down=freed)
        forward(m, replies.o, port.data)
        m.d.comb += [
            addresses.i.payload.eq(port.address.payload),
            addresses.i.valid.eq(port.address.valid & ~in_flight[-1]),
            port.address.ready.eq(addresses.i.ready & ~in_flight[-1]),
            replies.i.payload.eq(word),
            replies.i.valid.eq(arrives),
        ]
        return addresses.o


def _lowest(bits: Value) -> Value:
    return Cat(bit & ~bits[:n].any() for n, bit in enumerate(bits))


def _one_of(one_hot: Value, values: Sequence[Any]) -> Value:
    if len(values) == 1:
        return Value.cast(values[0])
    return reduce(or_, (Mux(bit, Value.cast(v), 0) for bit, v in zip(one_hot, values, strict=True)))
