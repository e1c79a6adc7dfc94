"""From cells to scratchpad reads."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal, Value
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out

from rtl.isa.operands import ADDRESS_BITS
from rtl.isa.pool import FRACTION_BITS, MAX_MAP_ROWS
from rtl.lib.multiplier import MULTIPLIER_LATENCY, Multiplier
from rtl.lib.pipeline import Queue, delay, forward, transfer
from rtl.pool.payloads import TAG, TAP, WEIGHT_BITS, Part

ADDRESS_LATENCY = MULTIPLIER_LATENCY + 2
REQUEST_DEPTH = 16
"""Half is kept free for what is already in the pipeline, which never stalls."""

REQUEST = data.StructLayout({"address": ADDRESS_BITS, "padding": 1, "tag": TAG})


class Fetcher(Part):
    """Asks for the boxes, and for each cell that is inside the map; any other is padding.

    This is the only place where a cell becomes an address, so no box can cause a read elsewhere.
    """

    def __init__(self, *, general_layers: bool) -> None:
        super().__init__(
            {
                "tap": In(stream.Signature(TAP)),
                "box": In(stream.Signature(ADDRESS_BITS)),
                "request": Out(stream.Signature(REQUEST)),
            },
            general_layers=general_layers,
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.requests = requests = Queue(REQUEST, REQUEST_DEPTH)
        forward(m, requests.o, self.request)

        room = requests.level < REQUEST_DEPTH // 2
        box_turn = self.box.valid & ~self.box.ready
        m.d.sync += [self.box.ready.eq(room & box_turn), self.tap.ready.eq(room & ~box_turn)]

        tap = self.tap.payload
        cell = delay(m, transfer(self.tap), ADDRESS_LATENCY, reset=True)
        box = delay(m, self.box.ready, ADDRESS_LATENCY, reset=True)
        inside, address = self._inside(m), self._address(m)
        weight = self._weight(m) if self.general_layers else 0

        request = Signal(REQUEST, reset_less=True)
        tag = request.tag
        m.d.comb += requests.i.payload.eq(request)
        m.d.sync += [
            requests.i.valid.eq(box | cell),
            request.address.eq(Mux(box, self.box.payload, address)),
            request.padding.eq(~box & ~inside),
            tag.box.eq(box),
            tag.last.eq(delay(m, tap.bin.last, ADDRESS_LATENCY) & ~box),
            tag.weight.eq(Mux(self.align & ~box, weight, 0)),
            tag.target.eq(delay(m, tap.bin.target, ADDRESS_LATENCY)),
        ]
        return m

    def _inside(self, m: Module) -> Value:
        # Read as unsigned, a negative cell is beyond any map.
        tap, command = self.tap.payload, self.command
        row = delay(m, tap.row.cell.as_unsigned() < command.rows.cells)
        column = delay(m, tap.column.cell.as_unsigned() < command.columns.cells)
        return delay(m, row & column, ADDRESS_LATENCY - 1)

    def _address(self, m: Module) -> Value:
        tap, source = self.tap.payload, self.command.source
        m.submodules.rows = rows = Multiplier(ADDRESS_BITS, range(MAX_MAP_ROWS), dsp=False)
        m.d.comb += [rows.a.eq(source.row_stride), rows.b.eq(tap.row.cell)]
        in_row = delay(m, (tap.bin.block + tap.column.cell)[:ADDRESS_BITS], MULTIPLIER_LATENCY)
        address = delay(m, (in_row + rows.product)[:ADDRESS_BITS])
        if not self.general_layers:
            return delay(m, address)
        wraps = delay(m, address >= source.ring_end)
        wrapped = delay(m, (address - source.ring_size)[:ADDRESS_BITS])
        return Mux(wraps, wrapped, delay(m, address))

    def _weight(self, m: Module) -> Value:
        """The cell's bilinear weight, in sixteenths."""
        tap, one = self.tap.payload, 1 << FRACTION_BITS
        m.submodules.shares = shares = Multiplier(WEIGHT_BITS, WEIGHT_BITS + 1, dsp=False)
        for share, axis in ((shares.a, tap.row), (shares.b, tap.column)):
            nearness = Mux(axis.far, axis.fraction, one - axis.fraction)
            m.d.comb += share.eq(delay(m, nearness[:WEIGHT_BITS]))
        # Ties round up on one diagonal and down on the other, so a sample's weights add up to one.
        tie_up = delay(m, tap.row.far == tap.column.far, 1 + MULTIPLIER_LATENCY)
        rounded = shares.product + Mux(tie_up, one // 2, one // 2 - 1)
        return delay(m, rounded[FRACTION_BITS:][:WEIGHT_BITS])
