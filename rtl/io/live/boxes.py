"""Fetching, between two frames of the display, the boxes to draw and their labels."""

from typing import Any

from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.io.live import scene as s
from rtl.io.memory import ADDRESS_BITS, EXTENT
from rtl.isa.transfer import BEAT_BYTES
from rtl.lib.pipeline import assign, delay
from rtl.lib.ram import Ram

WORDS_IN_A_BEAT = BEAT_BYTES // 2
TABLE_WORDS = s.MOST_BOXES * s.LABEL_WORDS
TABLE_CYCLES = 3
"""From ``address`` to ``word``."""

FETCH = wiring.Signature(
    {"extent": Out(stream.Signature(EXTENT)), "words": In(stream.Signature(16))}
)
TABLE = wiring.Signature(
    {
        "boxes": In(range(s.MOST_BOXES + 1)),
        "address": Out(range(TABLE_WORDS)),
        "word": In(s.LABEL_BITS),
    }
)
"""Each box has its label's words, of which the first four are its corners in the picture."""


class BoxTable(wiring.Component):
    """After ``load``, reads the list at ``list_address``, best first, down to the least score."""

    load: In(1)
    list_address: In(ADDRESS_BITS)
    wanted: In(1)
    scene: In(s.SCENE)
    fetch: Out(FETCH)
    table: In(TABLE)

    def __init__(self, *, lanes: int) -> None:
        self._word_beats = lanes // BEAT_BYTES
        super().__init__()

    def _store(self, m: Module, address: Value, word: Value, write: Value) -> None:
        """Two block RAMs, so that each one's output goes straight to a register."""
        read = []
        for half in range(2):
            m.submodules[f"half_{half}"] = ram = Ram(s.LABEL_BITS, TABLE_WORDS // 2)
            m.d.sync += ram.store(address, word, when=write & (address[-1] == half))
            m.d.comb += ram.read_address.eq(self.table.address)
            read.append(delay(m, ram.read_data))
        m.d.sync += self.table.word.eq(Mux(delay(m, self.table.address[-1], 2), read[1], read[0]))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        scene, extent, words, boxes = (
            self.scene,
            self.fetch.extent,
            self.fetch.words,
            self.table.boxes,
        )
        corners, index = Signal(ADDRESS_BITS), Signal(range(s.LABEL_WORDS))
        beat, word, write = Signal(16 * WORDS_IN_A_BEAT), Signal(s.LABEL_BITS), Signal()
        score, label, used = beat[:16], beat[16:32], beat[32]
        self._store(m, Cat(index, boxes[:-1]), word, write)

        # There are no multipliers to spare, so a corner is scaled a bit at a time.
        scale = delay(m, scene.scales[index[0]])
        bits, steps = Signal(s.SCALE_FRACTION_BITS), Signal(range(s.SCALE_FRACTION_BITS + 1))
        product, addend = Signal(len(scale) + 1), Signal.like(scale)
        most = Array(Const(n - 1) for n in (s.PICTURE_COLUMNS, s.PICTURE_ROWS))[index[0]]
        beyond = delay(m, product > delay(m, Value.cast(most)))
        more, good = delay(m, boxes != scene.boxes), delay(m, used & (score >= scene.least_score))
        with m.If(extent.ready):
            m.d.sync += extent.valid.eq(0)

        def fetch(address: Value, beats: int, *, then: str) -> None:
            m.d.sync += [extent.valid.eq(1), *assign(extent.payload, address=address, beats=beats)]
            m.d.sync += index.eq(0)
            m.next = then

        def gather(name: str, *, then: str) -> None:
            with m.State(name):
                m.d.comb += words.ready.eq(1)
                with m.If(words.valid):
                    m.d.sync += [beat.eq(Cat(beat[16:], words.payload)), index[:2].eq(index + 1)]
                    with m.If(index[:2].all()):
                        m.next = then

        def pause(name: str, *, then: str) -> None:
            with m.State(name):
                m.next = then

        with m.FSM():
            with m.State("idle"), m.If(self.load):
                m.d.sync += [boxes.eq(0), corners.eq(self.list_address)]
                with m.If(self.wanted):
                    m.next = "count"
            pause("count", then="next box")
            with m.State("next box"):
                m.next = "idle"
                with m.If(more & ~boxes[-1]):
                    fetch(corners + scene.notes, 1, then="notes")
            gather("notes", then="compare")
            pause("compare", then="choose")
            with m.State("choose"):
                m.next = "idle"
                beats = s.LABEL_WORDS // WORDS_IN_A_BEAT
                with m.If(good):
                    fetch(s.LABEL_MEMORY | label % s.LABELS * beats, beats, then="label")
            with m.State("label"):
                m.d.comb += [words.ready.eq(1), word.eq(words.payload), write.eq(words.valid)]
                with m.If(words.valid):
                    m.d.sync += index.eq(index + 1)
                    with m.If(index.all()):
                        fetch(corners, 1, then="corners")
            gather("corners", then="begin")
            with m.State("begin"):
                m.d.sync += [bits.eq(Mux(beat[15], 0, beat[:16])), product.eq(0), addend.eq(0)]
                m.next = "multiply"
            with m.State("multiply"):
                m.d.sync += [product.eq(product + addend >> 1), steps.eq(steps + 1)]
                m.d.sync += [addend.eq(Mux(bits[0], scale, 0)), bits.eq(bits >> 1)]
                with m.If(steps[-1]):
                    m.d.sync += steps.eq(0)
                    m.next = "limit"
            pause("limit", then="store")
            with m.State("store"):
                m.d.comb += [word.eq(Mux(beyond, most, product)), write.eq(1)]
                m.d.sync += [index[:2].eq(index + 1), beat.eq(Cat(beat[16:], words.payload))]
                m.next = "begin"
                with m.If(index[:2].all()):
                    m.d.sync += [boxes.eq(boxes + 1), corners.eq(corners + self._word_beats)]
                    m.next = "count"
        return m
