"""The box engine: its parts, and which of them each command sets to work."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring

from rtl.anchors import AnchorGenerator
from rtl.boxes.decoder import Decoder
from rtl.boxes.gatherer import Gatherer
from rtl.boxes.memory import TABLE_WRITE, WORD_BITS, Reader
from rtl.boxes.scanner import Scanner
from rtl.boxes.sorter import Sorter
from rtl.boxes.suppressor import Suppressor
from rtl.isa.boxes import BOX, BOXES, TABLE_ENTRIES, Operation, box_layout
from rtl.isa.operands import ADDRESS_BITS
from rtl.lib.pipeline import Skid, delay, forward
from rtl.lib.ports import engine_ports, write_layout


class BoxEngine(wiring.Component):
    """Runs ``rtl.isa.boxes.BOXES`` commands, one at a time.

    Scanner -> sorter -> scratchpad orders the candidates. Decoder -> suppressor then takes them
    best first, with the anchor generator looking up the RPN's anchors, and stops at the limit.
    With ``general_layers``, the gatherer runs a one-stage head through scanner and decoder at once.
    """

    def __init__(self, *, lanes: int, general_layers: bool = True) -> None:
        self._lanes, self._general_layers = lanes, general_layers
        super().__init__(engine_ports(BOXES, lanes=lanes))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.scanner = scanner = Scanner(lanes=self._lanes)
        m.submodules.sorter = sorter = Sorter()
        m.submodules.generator = generator = AnchorGenerator()
        m.submodules.decoder = decoder = Decoder(gathers=self._general_layers)
        m.submodules.suppressor = suppressor = Suppressor()
        m.submodules.writes = writes = Skid(write_layout(self._lanes))
        wiring.connect(m, decoder.o, suppressor.i)
        forward(m, writes.o, self.write)

        parts = (scanner, sorter, generator, decoder, suppressor)
        busy, candidates = Signal(), Signal.like(sorter.written)
        m.d.comb += [
            busy.eq(Cat(*(part.busy for part in parts), writes.o.valid).any()),
            candidates.eq(sorter.written),
        ]
        command, start = self._take_commands(m, busy, candidates)
        details, selection = command.details, command.details.selection

        def doing(*operations: Operation) -> Value:
            return delay(m, Cat(command.operation == one for one in operations).any())

        loading = doing(Operation.TABLES, Operation.SHAPES)
        sorting = doing(Operation.COLLECT, Operation.SORT)
        selecting, generating = doing(Operation.SELECT, Operation.GATHER), doing(Operation.ANCHORS)

        table, loaded = Signal(TABLE_WRITE), Signal(range(TABLE_ENTRIES), reset_less=True)
        with m.If(start):
            m.d.sync += loaded.eq(0)
        with m.Elif(scanner.o.valid):
            m.d.sync += loaded.eq(loaded + 1)
        m.d.comb += [
            table.valid.eq(scanner.o.valid & doing(Operation.TABLES)),
            table.index.eq(loaded),
            table.entry.eq(scanner.o.payload.as_value()),
            generator.table.valid.eq(scanner.o.valid & doing(Operation.SHAPES)),
            generator.table.payload.index.eq(loaded),
            generator.table.payload.halves.eq(scanner.o.payload.as_value()),
        ]

        for reading in (scanner, decoder):
            m.d.comb += [reading.source.eq(command.source), reading.count.eq(command.count)]
            m.d.comb += reading.table.eq(table)
        for writing in (sorter, suppressor):
            m.d.comb += [writing.target.eq(command.target), writing.limit.eq(command.limit)]
            m.d.comb += writing.write.ready.eq(writes.i.ready)
        m.d.comb += [
            scanner.start.eq(start & loading | sorter.scan),
            scanner.scan.eq(details.scan),
            scanner.min_score.eq(details.scan.min_score),
            scanner.o.ready.eq(sorter.i.ready),
            sorter.start.eq(start & sorting),
            sorter.ordered.eq(doing(Operation.SORT)),
            sorter.key.eq(details.scan.key),
            sorter.scanning.eq(scanner.busy),
            sorter.i.valid.eq(scanner.o.valid & sorting),
            sorter.i.payload.eq(scanner.o.payload),
            decoder.start.eq(start & selecting),
            decoder.stop.eq(suppressor.full),
            decoder.selection.eq(selection),
            decoder.anchor.valid.eq(generator.anchors.valid),
            decoder.anchor.payload.eq(generator.anchors.payload),
            suppressor.start.eq(start & selecting),
            suppressor.more.eq(decoder.busy),
            suppressor.suppress.eq(selection.suppress),
            suppressor.threshold.eq(selection.threshold),
            suppressor.target_stride.eq(command.target_stride),
            suppressor.flushed.eq(~writes.o.valid),
            # Every kind of details that has a grid begins with it.
            generator.grid.eq(selection.grid),
        ]

        request = generator.request
        with m.If(generating):
            m.d.comb += [
                request.valid.eq(start),
                request.payload.first.eq(details.anchors.first),
                request.payload.count.eq(command.count),
            ]
        with m.Else():
            m.d.comb += [
                request.valid.eq(decoder.anchor_index.valid),
                request.payload.first.eq(decoder.anchor_index.payload),
                request.payload.count.eq(1),
                decoder.anchor_index.ready.eq(request.ready),
            ]

        reads = [decoder.read, suppressor.read, scanner.read]
        if self._general_layers:
            gathering = doing(Operation.GATHER)
            gatherer = Gatherer(m, command, start & gathering, table, lanes=self._lanes)
            gatherer.join(gathering, scanner, decoder, suppressor, request)
            reads += gatherer.reads
            with m.If(gatherer.busy):
                m.d.comb += busy.eq(1)
            gathered = Signal()
            with m.If(start & (gathering | sorting)):
                m.d.sync += gathered.eq(gathering)
            with m.If(gathered):
                m.d.comb += candidates.eq(gatherer.count)

        m.submodules.reader = reader = Reader(lanes=self._lanes, clients=len(reads))
        wiring.connect(m, reader.read, wiring.flipped(self.read))
        for read, client in zip(reads, reader.clients, strict=True):
            wiring.connect(m, read, client)

        self._write_anchors(m, command, start, generating, generator.anchors, writes.i)
        for chosen, port in ((sorting, sorter.write), (selecting, suppressor.write)):
            with m.If(chosen):
                m.d.comb += [
                    writes.i.valid.eq(port.valid),
                    writes.i.payload.address.eq(port.payload.address),
                    writes.i.payload.data.as_value()[:WORD_BITS].eq(port.payload.word),
                ]
        return m

    def _take_commands(self, m: Module, busy: Value, candidates: Value) -> tuple[data.View, Value]:
        """The command in hand, and a pulse once all that is decoded from it has settled."""
        command, idle, running = Signal(BOXES, reset_less=True), Signal(init=1), Signal()
        taken = delay(m, idle & self.command.valid, reset=True)
        start = delay(m, taken, reset=True)
        m.d.comb += self.command.ready.eq(idle)
        with m.If(idle & self.command.valid):
            m.d.sync += [command.eq(self.command.payload), idle.eq(0)]
        with m.If(taken & command.recount):
            m.d.sync += command.count.eq(candidates)
        m.d.sync += [running.eq(start | running & busy), self.done.eq(running & ~busy)]
        with m.If(self.done):
            m.d.sync += idle.eq(1)
        return command, start

    def _write_anchors(
        self,
        m: Module,
        command: data.View,
        start: Value,
        enable: Value,
        anchors: stream.Interface,
        write: stream.Interface,
    ) -> None:
        """Each anchor is 16 bytes: one word or, with 8 lanes, a word in each of two blocks."""
        corners = Signal(box_layout(32))
        m.d.comb += [corners[name].eq(anchors.payload[name]) for name, _ in BOX]
        address, upper = Signal(ADDRESS_BITS, reset_less=True), Signal()
        whole = upper | (len(write.payload.data) * 8 == len(corners.as_value()))
        m.d.comb += [
            write.valid.eq(anchors.valid & enable),
            write.payload.address.eq(address + Mux(upper, command.target_stride, 0)),
            write.payload.data.eq(Mux(upper, corners.as_value()[WORD_BITS:], corners)),
            anchors.ready.eq(write.ready & whole | ~enable),
        ]
        with m.If(start):
            m.d.sync += address.eq(command.target)
        with m.Elif(anchors.valid & enable & write.ready):
            m.d.sync += [upper.eq(~whole), address.eq(address + whole)]
