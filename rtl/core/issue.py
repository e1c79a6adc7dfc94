"""One engine's instruction queue, and the ordering between engines."""

from typing import Any

from amaranth.hdl import Array, Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.isa.header import COUNT_BITS, HEADER, WORD_BITS, Engine, Opcode, brief_words, command_words
from rtl.lib.pipeline import Queue, count, delay
from rtl.lib.ports import transfer

PROGRESS = data.StructLayout({"engine": Engine, "count": COUNT_BITS})
"""How many commands one engine has finished."""

PUSH_SLACK = 5
"""Words that may still be pushed after ``room`` falls."""


class Scoreboard(wiring.Component):
    """Counts finished commands, and announces each engine's count in turn on one bus."""

    done: In(len(Engine))
    progress: Out(PROGRESS)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        counts = [Signal(COUNT_BITS, name=f"{engine.name.lower()}_count") for engine in Engine]
        for finished, done in zip(counts, delay(m, self.done, reset=True), strict=True):
            with m.If(done):
                m.d.sync += finished.eq(finished + 1)
        turn = Signal(range(len(Engine)))
        m.d.sync += turn.eq(turn + 1)
        m.d.sync += self.progress.eq(Cat(turn, Array(counts)[turn]))
        return m


class IssueQueue(wiring.Component):
    """Obeys ``WAIT`` and turns ``RUN`` into a command, in order."""

    def __init__(self, command: data.Layout, *, depth: int) -> None:
        self._depth = depth
        super().__init__(
            {
                "push": In(1),
                "word": In(WORD_BITS),
                "room": Out(1),
                "progress": In(PROGRESS),
                "command": Out(stream.Signature(command)),
                "done": In(1),
                "busy": Out(1),
                "stalled": Out(1),
                "empty": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.queue = queue = Queue(WORD_BITS, self._depth)
        m.d.comb += [queue.i.valid.eq(self.push), queue.i.payload.eq(self.word)]
        m.d.sync += self.room.eq(queue.level < self._depth - PUSH_SLACK)

        words = command_words(self.command.payload.shape())
        body, left = Signal(words * WORD_BITS, reset_less=True), Signal(range(words))
        m.d.comb += self.command.payload.eq(body)
        awaited, reached = Signal(PROGRESS, reset_less=True), Signal()
        header = HEADER(queue.o.payload)
        with m.FSM() as fsm:
            with m.State("header"):
                m.d.comb += queue.o.ready.eq(1)
                m.d.sync += awaited.eq(Cat(header.other, header.count))
                m.d.sync += left.eq(Mux(header.brief, brief_words(words) - 1, words - 1))
                # These end up at the bottom, if the instruction is brief.
                m.d.sync += body[brief_words(words) * WORD_BITS :].eq(0)
                with m.If(queue.o.valid & (header.opcode == Opcode.WAIT)):
                    m.next = "wait"
                with m.Elif(queue.o.valid):
                    m.next = "body"
            with m.State("wait"):
                with m.If(reached):
                    m.next = "header"
            with m.State("body"):
                m.d.comb += queue.o.ready.eq(1)
                with m.If(queue.o.valid):
                    m.d.sync += [body.eq(Cat(body[WORD_BITS:], queue.o.payload)), left.eq(left - 1)]
                    with m.If(left == 0):
                        m.next = "offer"
            with m.State("offer"):
                m.d.comb += self.command.valid.eq(1)
                with m.If(self.command.ready):
                    m.next = "header"

        # The announcement has crossed the chip. Its enable keeps each queue's copy its own.
        waiting, heard = fsm.ongoing("wait"), Signal(PROGRESS, reset_less=True)
        with m.If(waiting):
            m.d.sync += heard.eq(self.progress)
        announced = waiting & delay(m, waiting, reset=True) & (heard.engine == awaited.engine)
        m.d.sync += reached.eq(announced & (heard.count >= awaited.count))
        in_hand = Signal(range(64))
        count(m, in_hand, up=delay(m, transfer(self.command), reset=True), down=self.done)
        busy = (in_hand != 0) | self.command.valid | delay(m, self.command.valid, reset=True)
        m.d.sync += [
            self.busy.eq(busy),
            self.stalled.eq(waiting & ~busy),
            self.empty.eq(fsm.ongoing("header") & (queue.level == 0) & ~busy),
        ]
        return m
