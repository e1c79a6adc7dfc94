"""The parts that only ``GATHER`` needs, and their places among the engine's others."""

from amaranth.hdl import Cat, Module, Value
from amaranth.lib import data, stream, wiring

from rtl.boxes.bins import Bins
from rtl.boxes.decoder import Decoder
from rtl.boxes.gate import Gate
from rtl.boxes.keeper import Keeper
from rtl.boxes.scanner import Scanner
from rtl.boxes.sifter import Sifter
from rtl.boxes.suppressor import Suppressor
from rtl.isa.boxes import GRID_BITS, Scoring
from rtl.lib.pipeline import delay, forward, handshake


class Gatherer:
    """Gate -> sifter -> scanner -> decoder, with bins -> keeper -> suppressor, as one pipeline.

    Once the list is full, the keeper raises the score that the scanner asks for, and the scanner
    in turn narrows the gate.
    """

    def __init__(
        self, m: Module, command: data.View, start: Value, table: data.View, *, lanes: int
    ) -> None:
        self._m, self._cells = m, command.details.cells
        m.submodules.gate = self._gate = gate = Gate(lanes=lanes)
        m.submodules.sifter = self._sifter = sifter = Sifter(lanes=lanes)
        m.submodules.bins = self._bins = bins = Bins(lanes=lanes)
        m.submodules.keeper = self._keeper = keeper = Keeper()
        wiring.connect(m, gate.o, sifter.i)
        m.d.comb += [part.columns.eq(command.count) for part in (gate, sifter, bins)]
        m.d.comb += [
            gate.start.eq(start),
            gate.cells.eq(self._cells),
            sifter.cells.eq(self._cells),
            bins.bins.eq(self._cells.bins),
            bins.table.eq(table),
            keeper.clear.eq(start & self._cells.fresh),
            keeper.limit.eq(command.limit),
            keeper.min_score.eq(self._cells.min_score),
        ]
        self.reads = [bins.read, sifter.read, gate.read]
        """The most urgent first."""
        self.count = keeper.count
        self.busy = keeper.busy
        """The decoder stays busy for as long as the parts before it do."""

    def join(
        self,
        gathering: Value,
        scanner: Scanner,
        decoder: Decoder,
        suppressor: Suppressor,
        anchor_request: stream.Interface,
    ) -> None:
        """Wire the other parts, which this takes over while ``gathering``."""
        m, cells, bins, keeper = self._m, self._cells, self._bins, self._keeper
        forward(m, self._sifter.o, scanner.sifted)
        m.d.comb += [part.gathering.eq(gathering) for part in (scanner, decoder, suppressor)]
        m.d.comb += [
            self._gate.cutoff.eq(scanner.cutoff),
            scanner.weighted.eq(delay(m, gathering & (cells.scoring == Scoring.OBJECTNESS))),
            decoder.cells.eq(cells),
            decoder.i.payload.eq(scanner.o.payload),
            decoder.more.eq(delay(m, self._gate.busy | self._sifter.busy | scanner.busy)),
            bins.start.eq(decoder.bins_start),
            bins.first.eq(decoder.bins_first),
            decoder.bins_found.eq(bins.found),
            decoder.factors.eq(bins.factors),
            keeper.i.payload.eq(decoder.o.payload.score),
            suppressor.slot.eq(keeper.o.payload),
        ]
        column = decoder.anchor_index.payload[:GRID_BITS]
        with m.If(gathering):
            handshake(m, scanner.o, decoder.i)
            handshake(m, decoder.o, keeper.i)
            handshake(m, keeper.o, suppressor.i)
            m.d.comb += [
                scanner.min_score.eq(keeper.bar),
                anchor_request.payload.first.eq(Cat(cells.shape_index, column, cells.row)),
                decoder.stop.eq(0),
            ]
