"""Fetching the program and dealing it to the engines' queues."""

from collections.abc import Mapping
from typing import Any

from amaranth.hdl import Array, Cat, Const, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.isa.header import HEADER, WORD_BITS, Engine, Opcode, brief_words
from rtl.isa.transfer import BEAT_BYTES, MEMORY_ADDRESS_BITS
from rtl.lib.gearbox import Gearbox
from rtl.lib.pipeline import Queue, Skid, assign, count, delay, forward
from rtl.lib.ports import BURST_BEATS, MEMORY_REQUEST, transfer

_BURSTS_AHEAD = 2


class Fetcher(wiring.Component):
    """Streams words from beat ``entry`` on, asking only for bursts that it has room for."""

    entry: In(MEMORY_ADDRESS_BITS)
    requests: Out(stream.Signature(MEMORY_REQUEST))
    beats: In(stream.Signature(BEAT_BYTES * 8))
    words: Out(stream.Signature(WORD_BITS))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.queue = queue = Queue(BEAT_BYTES * 8, _BURSTS_AHEAD * BURST_BEATS)
        m.submodules.gearbox = gearbox = Gearbox(BEAT_BYTES * 8, WORD_BITS)
        m.submodules.output = output = Skid(WORD_BITS)
        forward(m, self.beats, queue.i)
        forward(m, queue.o, gearbox.i)
        forward(m, gearbox.o, output.i)
        forward(m, output.o, self.words)

        used, ahead = Signal(range(BURST_BEATS)), Signal(range(_BURSTS_AHEAD + 1))
        with m.If(transfer(queue.o)):
            m.d.sync += used.eq(used + 1)
        freed = delay(m, transfer(queue.o) & used.all(), reset=True)
        count(m, ahead, up=transfer(self.requests), down=freed)

        started, burst = Signal(), Signal(MEMORY_ADDRESS_BITS - len(used), reset_less=True)
        with m.If(~started):
            m.d.sync += [started.eq(1), burst.eq(self.entry[len(used) :])]
        with m.Elif(transfer(self.requests)):
            m.d.sync += burst.eq(burst + 1)
        m.d.comb += self.requests.valid.eq(started & (ahead != _BURSTS_AHEAD))
        m.d.comb += assign(
            self.requests.payload, address=burst * BURST_BEATS, length=BURST_BEATS - 1
        )
        return m


class Dispatcher(wiring.Component):
    """Sends each instruction to its engine's queue. ``sizes`` gives each engine's command words."""

    words: In(stream.Signature(WORD_BITS))
    word: Out(WORD_BITS)
    push: Out(len(Engine))
    room: In(len(Engine))
    ended: Out(1)
    bad_instruction: Out(1)

    def __init__(self, sizes: Mapping[int, int]) -> None:
        self._sizes = sizes
        super().__init__()

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        header = HEADER(self.words.payload)
        numbers = range(1 << len(header.engine))
        full = [self._sizes.get(n, 0) for n in numbers]
        sizes = Array(Const(words) for words in (*full, *map(brief_words, full)))
        present = Const(sum(1 << engine for engine in self._sizes), len(numbers))
        chosen, left = Signal(len(Engine)), Signal(range(max(self._sizes.values()) + 1))
        room = delay(m, (self.room & chosen).any(), reset=True)
        m.d.sync += [self.word.eq(self.words.payload), self.push.eq(0)]

        with m.FSM():
            with m.State("decode"):
                waits, runs = header.opcode == Opcode.WAIT, header.opcode == Opcode.RUN
                known = runs | (waits & present.bit_select(header.other, 1))
                m.d.sync += [chosen.eq(1 << header.engine), left.eq(0)]
                with m.If(runs):
                    m.d.sync += left.eq(sizes[Cat(header.engine, header.brief)])
                with m.If(self.words.valid):
                    with m.If(header.opcode == Opcode.END):
                        m.next = "ended"
                    with m.Elif(known & present.bit_select(header.engine, 1)):
                        m.next = "look"
                    with m.Else():
                        m.next = "bad"
            with m.State("look"):
                m.next = "deal"
            with m.State("deal"):
                m.d.comb += self.words.ready.eq(room)
                with m.If(transfer(self.words)):
                    m.d.sync += [self.push.eq(chosen), left.eq(left - 1)]
                    with m.If(left == 0):
                        m.next = "decode"
            with m.State("ended"):
                m.d.sync += self.ended.eq(1)
            with m.State("bad"):
                m.d.sync += self.bad_instruction.eq(1)
        return m
