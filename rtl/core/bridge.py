"""Sharing the memory port between instruction fetch, loads and stores."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.isa.transfer import BEAT_BYTES
from rtl.lib.pipeline import Queue, Skid, assign, count, delay, forward
from rtl.lib.ports import MEMORY_PORT, MEMORY_REQUEST, transfer

_REQUESTS = stream.Signature(MEMORY_REQUEST)
_BEATS = stream.Signature(BEAT_BYTES * 8)
_BURST = data.StructLayout({"length": MEMORY_REQUEST["length"].shape, "fetch": 1})
_BURSTS_IN_FLIGHT = 4


class MemoryBridge(wiring.Component):
    """Serves fetches first, then stores, then loads.

    While ``flush`` is high it takes no new request, and sees those in flight to their end by
    itself, so that the rest of the core can be reset without breaking the memory's protocol.
    """

    memory: Out(MEMORY_PORT)
    fetch_requests: In(_REQUESTS)
    store_requests: In(_REQUESTS)
    load_requests: In(_REQUESTS)
    fetched: Out(_BEATS)
    loaded: Out(_BEATS)
    stored: In(_BEATS)
    written: Out(1)
    flush: In(1)
    quiet: Out(1, init=1)
    out_of_range: Out(1)

    def __init__(self, memory_bytes: int) -> None:
        self._memory_beats = memory_bytes // BEAT_BYTES
        super().__init__()

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.reads = reads = Queue(_BURST, _BURSTS_IN_FLIGHT)
        m.submodules.writes = writes = Queue(_BURST, _BURSTS_IN_FLIGHT)
        idle = self._arbitrate(m, reads.i, writes.i)

        m.submodules.incoming = incoming = Skid(BEAT_BYTES * 8)
        forward(m, self.memory.read, incoming.i)
        for_fetch = reads.o.payload.fetch
        wanted = self.flush | Mux(for_fetch, self.fetched.ready, self.loaded.ready)
        arrived = incoming.o.valid & reads.o.valid
        m.d.comb += [
            incoming.o.ready.eq(reads.o.valid & wanted),
            self.fetched.valid.eq(arrived & for_fetch),
            self.loaded.valid.eq(arrived & ~for_fetch),
            self.fetched.payload.eq(incoming.o.payload),
            self.loaded.payload.eq(incoming.o.payload),
        ]
        _retire(m, reads.o, transfer(incoming.o))

        m.submodules.outgoing = outgoing = Skid(BEAT_BYTES * 8)
        forward(m, outgoing.o, self.memory.write)
        m.d.comb += [
            outgoing.i.payload.eq(self.stored.payload),
            outgoing.i.valid.eq(writes.o.valid & (self.stored.valid | self.flush)),
            self.stored.ready.eq(writes.o.valid & outgoing.i.ready),
        ]
        _retire(m, writes.o, transfer(outgoing.i))

        unacknowledged = Signal(range(2 * _BURSTS_IN_FLIGHT))
        m.d.sync += self.written.eq(self.memory.written)
        count(m, unacknowledged, up=transfer(writes.i), down=self.written)
        m.d.sync += self.quiet.eq(idle & (reads.level == 0) & (unacknowledged == 0))
        return m

    def _arbitrate(self, m: Module, reads: Any, writes: Any) -> Value:
        """Pass on one request at a time, noting its length. Returns whether none is in hand."""
        clients = (self.fetch_requests, self.store_requests, self.load_requests)
        request, chosen = Signal(MEMORY_REQUEST, reset_less=True), Signal(len(clients))
        m.d.comb += self.memory.request.payload.eq(request)
        for notes in (reads, writes):
            m.d.comb += assign(notes.payload, length=request.length, fetch=chosen[0])
        with m.FSM() as fsm:
            with m.State("choose"):
                for n, client in reversed(list(enumerate(clients))):
                    room = writes.ready if client is self.store_requests else reads.ready
                    with m.If(client.valid & room & ~self.flush):
                        m.d.sync += [request.eq(client.payload), chosen.eq(1 << n)]
                        m.next = "check"
            with m.State("check"):
                m.d.comb += Cat(client.ready for client in clients).eq(chosen)
                with m.If(request.address < self._memory_beats):
                    m.next = "note"
                with m.Else():
                    m.next = "refuse"
            with m.State("note"):
                m.d.comb += [reads.valid.eq(~request.write), writes.valid.eq(request.write)]
                m.next = "send"
            with m.State("send"):
                m.d.comb += self.memory.request.valid.eq(1)
                with m.If(self.memory.request.ready):
                    m.next = "choose"
            with m.State("refuse"):
                with m.If(self.flush):
                    m.next = "choose"
        m.d.comb += self.out_of_range.eq(delay(m, fsm.ongoing("refuse"), reset=True))
        return fsm.ongoing("choose")


def _retire(m: Module, bursts: Any, beat: Value) -> None:
    """Drop the oldest burst once all its beats have passed."""
    passed = Signal.like(bursts.payload.length)
    final = passed == bursts.payload.length
    m.d.comb += bursts.ready.eq(beat & final)
    with m.If(beat):
        m.d.sync += passed.eq(Mux(final, 0, passed + 1))
