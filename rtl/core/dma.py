"""The load and store engines, which move words between external memory and the scratchpad."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.isa.operands import ADDRESS_BITS
from rtl.isa.transfer import BEAT_BYTES, MEMORY_ADDRESS_BITS, TRANSFER
from rtl.lib.addressing import LineWalker
from rtl.lib.gearbox import Gearbox
from rtl.lib.loops import all_of
from rtl.lib.pipeline import Queue, Stage, assign, fork, forward, handshake
from rtl.lib.ports import BURST_BEATS, MEMORY_REQUEST, read_port, transfer, write_layout

BEAT_BITS = BEAT_BYTES * 8


class BurstSplitter(wiring.Component):
    """Cuts a ``TRANSFER`` into memory requests. ``last`` goes with its final one."""

    def __init__(self, *, lanes: int, write: bool) -> None:
        self._beats_per_word, self._write = lanes // BEAT_BYTES, write
        super().__init__(
            {
                "command": In(stream.Signature(TRANSFER)),
                "requests": Out(stream.Signature(MEMORY_REQUEST)),
                "last": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        command = Signal(TRANSFER, reset_less=True)
        address = Signal(MEMORY_ADDRESS_BITS, reset_less=True)
        offset_bits = MEMORY_REQUEST["length"].width
        # Both count beats less one: those left in the run, and those to the burst boundary.
        left = Signal(ADDRESS_BITS + 1, reset_less=True)
        room = ~address[:offset_bits]
        length, ends_run = Signal(offset_bits, reset_less=True), Signal(reset_less=True)
        m.d.comb += assign(self.requests.payload, address=address, length=length, write=self._write)

        with m.FSM():
            with m.State("idle"):
                m.d.comb += self.command.ready.eq(1)
                m.d.sync += command.eq(self.command.payload)
                with m.If(self.command.valid):
                    m.next = "run"
            with m.State("run"):
                m.d.sync += [
                    address.eq(command.memory_address),
                    left.eq(command.words * self._beats_per_word - 1),
                    command.memory_address.eq(command.memory_address + command.memory_stride),
                    command.runs.eq(command.runs - 1),
                ]
                m.next = "measure"
            with m.State("measure"):
                fits = (left[offset_bits:] == 0) & (left[:offset_bits] <= room)
                m.d.sync += [
                    ends_run.eq(fits),
                    length.eq(Mux(fits, left, room)),
                    self.last.eq(fits & (command.runs == 0)),
                ]
                m.next = "request"
            with m.State("request"):
                m.d.comb += self.requests.valid.eq(1)
                with m.If(self.requests.ready):
                    m.next = "advance"
            with m.State("advance"):
                m.d.sync += address.eq((address[offset_bits:] + 1) * BURST_BEATS)
                m.d.sync += left.eq(left - length - 1)
                with m.If(self.last):
                    m.next = "idle"
                with m.Elif(ends_run):
                    m.next = "run"
                with m.Else():
                    m.next = "measure"
        return m


class _Mover(wiring.Component):
    def __init__(self, lanes: int, ports: dict[str, wiring.Member]) -> None:
        self._lanes = lanes
        super().__init__(
            {
                "command": In(stream.Signature(TRANSFER)),
                "done": Out(1),
                "requests": Out(stream.Signature(MEMORY_REQUEST)),
                **ports,
            }
        )

    def _split(self, m: Module, *, write: bool) -> tuple[BurstSplitter, Any]:
        """The command's memory requests, and its scratchpad addresses."""
        m.submodules.splitter = splitter = BurstSplitter(lanes=self._lanes, write=write)
        m.submodules.walker = walker = LineWalker({"word": ADDRESS_BITS, "run": ADDRESS_BITS})
        fork(m, self.command, (splitter.command, 1), (walker.job, 1))
        command = self.command.payload
        m.d.comb += splitter.command.payload.eq(command)
        m.d.comb += assign(
            walker.job.payload,
            address=command.scratchpad_address,
            words=command.words,
            runs=command.runs,
        )
        return splitter, walker.steps


class LoadEngine(_Mover):
    """Memory to scratchpad. The next command's requests go out while this one's data comes in."""

    def __init__(self, *, lanes: int) -> None:
        write = Out(stream.Signature(write_layout(lanes)))
        super().__init__(lanes, {"beats": In(stream.Signature(BEAT_BITS)), "write": write})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        splitter, addresses = self._split(m, write=False)
        m.submodules.gearbox = gearbox = Gearbox(BEAT_BITS, self._lanes * 8)
        entry = data.StructLayout({"write": write_layout(self._lanes), "last": 1})
        m.submodules.output = output = Stage(entry)
        forward(m, splitter.requests, self.requests)
        forward(m, self.beats, gearbox.i)
        handshake(m, output.o, self.write)
        m.d.comb += [
            output.i.valid.eq(gearbox.o.valid & addresses.valid),
            gearbox.o.ready.eq(output.i.ready & addresses.valid),
            addresses.ready.eq(output.i.ready & gearbox.o.valid),
            *assign(
                output.i.payload.write, address=addresses.payload.address, data=gearbox.o.payload
            ),
            output.i.payload.last.eq(all_of(addresses.payload.last)),
            self.write.payload.eq(output.o.payload.write),
        ]
        m.d.sync += self.done.eq(transfer(output.o) & output.o.payload.last)
        return m


class StoreEngine(_Mover):
    """Scratchpad to memory. A command is done once memory has acknowledged its last burst."""

    def __init__(self, *, lanes: int) -> None:
        beats = Out(stream.Signature(BEAT_BITS))
        super().__init__(lanes, {"beats": beats, "written": In(1), "read": Out(read_port(lanes))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        splitter, addresses = self._split(m, write=True)
        m.submodules.gearbox = gearbox = Gearbox(self._lanes * 8, BEAT_BITS)
        m.submodules.unacknowledged = unacknowledged = Queue(1, 4)
        handshake(m, addresses, self.read.address)
        forward(m, self.read.data, gearbox.i)
        forward(m, gearbox.o, self.beats)
        m.d.comb += [
            self.read.address.payload.eq(addresses.payload.address),
            self.requests.payload.eq(splitter.requests.payload),
            self.requests.valid.eq(splitter.requests.valid & unacknowledged.i.ready),
            splitter.requests.ready.eq(self.requests.ready & unacknowledged.i.ready),
            unacknowledged.i.valid.eq(transfer(self.requests)),
            unacknowledged.i.payload.eq(splitter.last),
            unacknowledged.o.ready.eq(self.written),
        ]
        m.d.sync += self.done.eq(self.written & unacknowledged.o.payload)
        return m
