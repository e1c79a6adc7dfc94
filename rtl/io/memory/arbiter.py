"""One memory port for several clients."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.lib.pipeline import Queue, Skid, assign, delay, forward
from rtl.lib.ports import BURST_BEATS, MEMORY_PORT, transfer

BURSTS_IN_FLIGHT = 16
"""More than the memory's own queues hold, so these never fill."""


def _chosen(owner: Value, values: list[Any]) -> Value:
    result = Value.cast(0)
    for bit, value in zip(owner, values, strict=True):
        result |= Mux(bit, value, 0)
    return result


class _Owners(wiring.Component):
    """Says, by one bit for each client, whose beat comes next."""

    def __init__(self, clients: int) -> None:
        self._burst = data.StructLayout({"owner": clients, "length": range(BURST_BEATS)})
        super().__init__(
            {"i": In(stream.Signature(self._burst)), "beat": In(1), "owner": Out(clients)}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.bursts = bursts = Queue(self._burst, BURSTS_IN_FLIGHT)
        forward(m, self.i, bursts.i)
        left, last, idle = Signal(range(BURST_BEATS)), Signal(), Signal(init=1)
        burst = bursts.o.payload
        m.d.comb += bursts.o.ready.eq(idle)
        with m.If(idle):
            m.d.sync += [left.eq(burst.length), last.eq(burst.length == 0)]
            with m.If(bursts.o.valid):
                m.d.sync += [self.owner.eq(burst.owner), idle.eq(0)]
        with m.Elif(self.beat):
            m.d.sync += [left.eq(left - 1), last.eq(left == 1)]
            with m.If(last):
                m.d.sync += [self.owner.eq(0), idle.eq(1)]
        return m


class Arbiter(wiring.Component):
    """Serves ``clients`` in their order, and the core whenever none of them is asking.

    They come first because a camera, a display and a wire cannot wait, and their rates are fixed.
    Each must have its data, or room for it, before it asks. Every stream passes a register.
    """

    def __init__(self, clients: int) -> None:
        super().__init__(
            {
                "clients": In(MEMORY_PORT).array(clients),
                "core": In(MEMORY_PORT),
                "memory": Out(MEMORY_PORT),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        ports, request = [*self.clients, self.core], self.memory.request
        m.submodules.reads = reads = _Owners(len(ports))
        m.submodules.writes = writes = _Owners(len(ports))
        m.submodules.unwritten = unwritten = Queue(len(ports), BURSTS_IN_FLIGHT)

        asking = Cat(*(client.request.valid for client in self.clients), 1)
        turn = delay(m, Cat(bit & ~asking[:n].any() for n, bit in enumerate(asking)))
        taken = self._merge(m, turn, [port.request for port in ports], request)
        noted, owner = delay(m, taken, reset=True), delay(m, turn)
        for owners, kind in (reads, ~request.payload.write), (writes, request.payload.write):
            m.d.comb += owners.i.valid.eq(noted & kind)
            m.d.comb += assign(owners.i.payload, owner=owner, length=request.payload.length)

        beat = self._merge(m, writes.owner, [port.write for port in ports], self.memory.write)
        m.d.comb += [
            writes.beat.eq(beat),
            unwritten.i.valid.eq(writes.i.valid),
            unwritten.i.payload.eq(owner),
            unwritten.o.ready.eq(self.memory.written),
        ]
        for port, bit in zip(ports, unwritten.o.payload, strict=True):
            m.d.sync += port.written.eq(self.memory.written & bit)
        self._hand_out(m, reads)
        return m

    def _merge(self, m: Module, owner: Value, sources: list[Any], o: stream.Interface) -> Value:
        """Returns whether a payload is taken. One in two cycles is twice the memory's rate."""
        offered = _chosen(owner, [source.valid for source in sources])
        for bit, source in zip(owner, sources, strict=True):
            m.d.comb += source.ready.eq(~o.valid & bit)
        with m.If(~o.valid):
            payload = _chosen(owner, [source.payload for source in sources])
            m.d.sync += [Value.cast(o.payload).eq(payload), o.valid.eq(offered)]
        with m.Elif(o.ready):
            m.d.sync += o.valid.eq(0)
        return offered & ~o.valid

    def _hand_out(self, m: Module, reads: _Owners) -> None:
        read, for_clients, for_core = self.memory.read, reads.owner[:-1], reads.owner[-1]
        m.submodules.to_core = to_core = Skid(len(read.payload))
        forward(m, to_core.o, self.core.read)
        held, holding = Signal.like(read.payload, reset_less=True), Signal()
        m.d.comb += [
            to_core.i.payload.eq(read.payload),
            to_core.i.valid.eq(read.valid & for_core),
            read.ready.eq(for_core & to_core.i.ready | for_clients.any() & ~holding),
            reads.beat.eq(transfer(read)),
            *(client.read.payload.eq(held) for client in self.clients),
        ]
        offers = Cat(client.read.valid for client in self.clients)
        with m.If(~holding):
            m.d.sync += [held.eq(read.payload), holding.eq(read.valid & for_clients.any())]
            m.d.sync += offers.eq(Mux(read.valid, for_clients, 0))
        with m.Elif(Cat(transfer(client.read) for client in self.clients).any()):
            m.d.sync += [holding.eq(0), offers.eq(0)]
