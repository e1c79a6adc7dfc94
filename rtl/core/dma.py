"""The load and store engines, which move words between external memory and the scratchpad."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.core.unpacker import Unpacker
from rtl.isa.operands import ADDRESS_BITS
from rtl.isa.transfer import BEAT_BYTES, LOAD, MEMORY_ADDRESS_BITS, TRANSFER
from rtl.lib.addressing import LineWalker
from rtl.lib.gearbox import Gearbox
from rtl.lib.pipeline import Queue, assign, fork, forward, handshake
from rtl.lib.ports import BURST_BEATS, MEMORY_REQUEST, read_port, transfer, write_layout

BEAT_BITS = BEAT_BYTES * 8
_COPIED = ("memory_address", "memory_stride", "runs")
_RUNS = data.StructLayout({**{n: TRANSFER[n].shape for n in _COPIED}, "beats": ADDRESS_BITS + 1})


class BurstSplitter(wiring.Component):
    """Cuts runs of beats into memory requests. ``last`` goes with its final one."""

    def __init__(self, *, write: bool) -> None:
        self._write = write
        super().__init__(
            {
                "command": In(stream.Signature(_RUNS)),
                "requests": Out(stream.Signature(MEMORY_REQUEST)),
                "last": Out(1),
            }
        )

    def offer(self, command: data.View, beats: Value) -> list[Any]:
        """Statements that drive the payload from a transfer whose runs have this many beats."""
        return assign(self.command.payload, beats=beats, **{n: command[n] for n in _COPIED})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        command = Signal(_RUNS, reset_less=True)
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
                    left.eq(command.beats - 1),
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


class LoadEngine(wiring.Component):
    """Memory to scratchpad. The next command's requests go out while this one's data comes in."""

    def __init__(self, *, lanes: int) -> None:
        self._lanes = lanes
        beats, write = stream.Signature(BEAT_BITS), stream.Signature(write_layout(lanes))
        super().__init__({**_ports(LOAD), "beats": In(beats), "write": Out(write)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        command = self.command.payload
        m.submodules.splitter = splitter = BurstSplitter(write=False)
        m.submodules.unpacker = unpacker = Unpacker(lanes=self._lanes)
        fork(m, self.command, (splitter.command, ~command.picture.blank), (unpacker.command, 1))
        beats = Mux(command.picture.used, command.picture.beats, _beats(command, self._lanes))
        forward(m, splitter.requests, self.requests)
        forward(m, self.beats, unpacker.beats)
        forward(m, unpacker.write, self.write)
        m.d.comb += splitter.offer(command, beats)
        m.d.comb += [unpacker.command.payload.eq(command), self.done.eq(unpacker.done)]
        return m


class StoreEngine(wiring.Component):
    """Scratchpad to memory. A command is done once memory has acknowledged its last burst."""

    def __init__(self, *, lanes: int) -> None:
        self._lanes = lanes
        beats, read = Out(stream.Signature(BEAT_BITS)), Out(read_port(lanes))
        super().__init__({**_ports(TRANSFER), "beats": beats, "written": In(1), "read": read})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.splitter = splitter = BurstSplitter(write=True)
        m.submodules.walker = walker = LineWalker({"word": ADDRESS_BITS, "run": ADDRESS_BITS})
        fork(m, self.command, (splitter.command, 1), (walker.job, 1))
        command, addresses = self.command.payload, walker.steps
        m.d.comb += splitter.offer(command, _beats(command, self._lanes))
        m.d.comb += assign(
            walker.job.payload,
            address=command.scratchpad_address,
            words=command.words,
            runs=command.runs,
        )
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


def _ports(command: data.Layout) -> dict[str, wiring.Member]:
    return {
        "command": In(stream.Signature(command)),
        "done": Out(1),
        "requests": Out(stream.Signature(MEMORY_REQUEST)),
    }


def _beats(command: data.View, lanes: int) -> Value:
    return command.words * (lanes // BEAT_BYTES)
