"""The tiles of weights that wait for the array."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.lib.pipeline import Stage, count, delay
from rtl.lib.ports import transfer
from rtl.lib.ram import Ram
from rtl.pointwise.pairing import mix_weights


def weights_layout(lanes: int, *, winograd: bool) -> data.ArrayLayout:
    """A column's weights: one set, or one for even pixels and one for odd."""
    return data.ArrayLayout(data.ArrayLayout(signed(8 + 2 * winograd), lanes), 1 + winograd)


class TileBuffer(wiring.Component):
    """Holds two tiles. Three that come ``in_pairs`` make the weights of two passes.

    ``waiting`` says that a pass's weights are all here, and a pulse on ``claim`` takes them. Then
    each cycle of ``read`` puts a column's on ``weights`` for the next.
    """

    def __init__(self, lanes: int, *, winograd: bool) -> None:
        self._lanes, self._winograd = lanes, winograd
        word = data.StructLayout({"word": lanes * 8, "in_pairs": 1, "ends_tile": 1})
        super().__init__(
            {
                "i": In(stream.Signature(word)),
                "waiting": Out(1),
                "claim": In(1),
                "read": In(1),
                "weights": Out(weights_layout(lanes, winograd=winograd)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        lanes, given = self._lanes, self.i.payload
        rams = [Ram(lanes * 8, depth) for depth in (2 * lanes, *[lanes] * 2 * self._winograd)]
        for n, ram in enumerate(rams):
            m.submodules[f"taps_{n}"] = ram
        # A first tile has two places to take in turn. A second and a third have one each.
        full, paired, target = Signal(4), Signal(2, reset_less=True), Signal(4, init=1)
        freed, next_first = Signal(4), Signal(2, init=2)
        in_pairs = given.in_pairs & self._winograd

        column, filled = Signal(range(lanes)), transfer(self.i) & given.ends_tile
        m.d.comb += self.i.ready.eq(~(full & target).any())
        for ram, chosen in zip(rams, (target[:2].any(), *target[2:]), strict=False):
            m.d.comb += ram.store(Cat(column, target[1]), given.word, when=chosen & self.i.ready)
        m.d.sync += full.eq(full & ~freed | Mux(filled, target, 0))
        with m.If(transfer(self.i)):
            m.d.sync += column.eq(column + 1)
            m.d.sync += paired.eq(paired & ~target[:2] | Mux(in_pairs, target[:2], 0))
        with m.If(filled & in_pairs & ~target[3]):
            m.d.sync += target.eq(Mux(target[2], 8, 4))
        with m.Elif(filled):
            m.d.sync += [target.eq(next_first), next_first.eq(~next_first)]
        passes = Signal(range(4))
        completes = delay(m, filled & ~(in_pairs & target[:2].any()), reset=True)
        count(m, passes, up=completes, down=self.claim)
        m.d.comb += self.waiting.eq(passes != 0)

        taps = data.ArrayLayout(data.ArrayLayout(signed(8), lanes), len(rams))
        m.submodules.output = output = Stage(data.StructLayout({"taps": taps, "inner": 1}))
        head, inner = Signal(range(2 * lanes)), Signal()
        place, is_paired = head[-1], paired.bit_select(head[-1], 1)
        m.d.comb += [
            *(ram.read_address.eq(head) for ram in rams),
            output.i.payload.as_value().eq(Cat(*(ram.read_data for ram in rams), inner)),
            output.i.valid.eq(full.bit_select(place, 1) & (~is_paired | Mux(inner, *full[:1:-1]))),
            output.o.ready.eq(self.read),
        ]
        with m.If(transfer(output.i)):
            m.d.sync += head.eq(head + 1)
            with m.If(head[:-1].all() & is_paired & ~inner):
                m.d.sync += [inner.eq(1), place.eq(place)]
            with m.Elif(head[:-1].all()):
                m.d.sync += inner.eq(0)
                m.d.comb += freed.eq(Cat(~place, place, inner, inner))

        held = output.o.payload
        for lane in range(lanes):
            sets = [tap[lane] for tap in held.taps]
            mixed = mix_weights(sets, held.inner) if self._winograd else sets
            for weights, weight in zip(self.weights, mixed, strict=True):
                m.d.comb += weights[lane].eq(delay(m, weight))
        return m
