"""The ordering tokens: no command passes a WAIT early, no WAIT sticks, and no word is lost.

The proofs read instructions as they leave an engine's ``Queue``, which is proved on its own.
"""

import pytest
from amaranth.hdl import Array, Assert, Assume, Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In

from rtl.core import issue, sequencer
from rtl.isa.header import BRIEF_WORDS, COUNT_BITS, HEADER, WORD_BITS, Engine, Opcode
from rtl.lib.ports import transfer
from tests.formal.mutation import mutated
from tests.formal.proof import Proof

pytestmark = pytest.mark.tools

COMMAND_WORDS = 5
COMMAND = data.StructLayout({"body": COMMAND_WORDS * WORD_BITS})
QUEUE_WORDS = 8
LONGEST_WAKE = 13
"""Cycles from a count being reached to the end of the WAIT for it."""
HEADER_STATE, WAIT_STATE, BODY_STATE, OFFER_STATE = range(4)


class Ordered(wiring.Component):
    """One engine's queue, listening to the scoreboard."""

    push: In(1)
    word: In(WORD_BITS)
    ready: In(1)
    done: In(len(Engine))

    def __init__(self, module):
        self.queue = module.IssueQueue(COMMAND, depth=QUEUE_WORDS)
        self.scoreboard = module.Scoreboard()
        super().__init__()

    def elaborate(self, platform):
        m = Module()
        m.submodules.issue, m.submodules.scoreboard = self.queue, self.scoreboard
        m.d.comb += [
            self.queue.push.eq(self.push),
            self.queue.word.eq(self.word),
            self.queue.command.ready.eq(self.ready),
            self.queue.progress.eq(self.scoreboard.progress),
            self.scoreboard.done.eq(self.done),
        ]
        return m


def words_of(header):
    return Mux(header.brief, COMMAND_WORDS - BRIEF_WORDS, COMMAND_WORDS)


def tokens(module):
    dut = Ordered(module)
    proof = Proof(dut)
    m, command = proof.m, dut.queue.command

    # The model: true counts, and the instruction in hand.
    finished = Array(Signal(COUNT_BITS, name=f"finished{engine}") for engine in Engine)
    for count, done in zip(finished, dut.done, strict=True):
        m.d.sync += count.eq(count + done)
        m.d.comb += Assume(~count.all())
    words = proof.port("issue.queue.output", "o")
    wait, body = Signal(HEADER), Signal(COMMAND.size)
    waiting, unread, owed = Signal(), Signal(range(COMMAND_WORDS + 1)), Signal()
    header = HEADER(words.payload)
    with m.If(transfer(command)):
        m.d.sync += owed.eq(0)
    with m.If(transfer(words) & (unread == 0)):
        m.d.comb += Assume(header.other < len(Engine))
        m.d.sync += [wait.eq(header), waiting.eq(header.opcode == Opcode.WAIT)]
        with m.If(header.opcode != Opcode.WAIT):
            m.d.sync += [unread.eq(words_of(header)), body.eq(0)]
    with m.Elif(transfer(words)):
        m.d.sync += [
            body.eq(Cat(body[WORD_BITS:], words.payload)),
            unread.eq(unread - 1),
            owed.eq(unread == 1),
        ]
    reached = waiting & (finished[wait.other] >= wait.count)
    overdue = Signal(range(LONGEST_WAKE + 1))
    m.d.sync += overdue.eq(0)
    with m.If(reached & ~words.ready):
        m.d.sync += overdue.eq(overdue + 1)

    # What is promised.
    proof.assert_stream(command)
    m.d.comb += [
        Assert(~(waiting & ~reached & words.ready)),
        Assert(overdue < LONGEST_WAKE),
        Assert(command.valid == owed),
        Assert(~command.valid | (command.payload.as_value() == body)),
    ]

    # What makes that inductive.
    state = proof.inner("issue.fsm_state")
    awaited, _ = (signal for signal in proof.driven("issue") if len(signal) == issue.PROGRESS.size)
    for engine, lately in zip(Engine, proof.past(dut.done), strict=True):
        scored = proof.inner(f"scoreboard.{engine.name.lower()}_count")
        m.d.comb += Assert(scored + lately == finished[engine])
    m.d.comb += [Assert((state == BODY_STATE) == (unread != 0)), Assert(unread <= COMMAND_WORDS)]
    with m.If(waiting):
        m.d.comb += [Assert(state <= WAIT_STATE), Assert(wait.other < len(Engine))]
    with m.If(state == WAIT_STATE):
        m.d.comb += Assert(waiting & (awaited == Cat(wait.other, wait.count)))
    with m.If(state == BODY_STATE):
        m.d.comb += Assert(proof.inner("issue.left") == unread - 1)
        # All but the words that are yet to be pushed out.
        m.d.comb += Assert((command.payload.as_value() ^ body) >> unread * WORD_BITS == 0)
    return proof


class Dealt(wiring.Component):
    """The dispatcher, feeding one engine's queue."""

    valid: In(1)
    word: In(WORD_BITS)
    ready: In(1)
    progress: In(issue.PROGRESS)

    def __init__(self, module):
        self.queue = module.IssueQueue(COMMAND, depth=QUEUE_WORDS)
        super().__init__()

    def elaborate(self, platform):
        m = Module()
        # Longer commands than the queue expects, so that it sees the longest runs of words.
        m.submodules.dispatcher = dispatcher = sequencer.Dispatcher({Engine.LOAD: 15})
        m.submodules.issue = self.queue
        m.d.comb += [
            dispatcher.words.valid.eq(self.valid),
            dispatcher.words.payload.eq(self.word),
            dispatcher.room[Engine.LOAD].eq(self.queue.room),
            self.queue.push.eq(dispatcher.push[Engine.LOAD]),
            self.queue.word.eq(dispatcher.word),
            self.queue.command.ready.eq(self.ready),
            self.queue.progress.eq(self.progress),
        ]
        return m


def room(module):
    proof = Proof(Dealt(module))
    pushed, output = proof.port("issue.queue", "i"), proof.port("issue.queue.output", "o")
    level, stored = proof.inner("issue.queue.level"), proof.inner("issue.queue.stored")
    proof.m.d.comb += [
        Assert(~proof.dut.queue.push | pushed.ready),
        Assert(level == stored + output.valid),
        Assert(proof.inner("issue.queue.filled") == (stored != 0)),
        Assert(stored <= QUEUE_WORDS),
    ]
    return proof


@pytest.mark.parametrize(("rules", "depth"), [(tokens, LONGEST_WAKE + 2), (room, 6)])
def test_rules_hold(rules, depth, tmp_path):
    assert rules(issue).holds(tmp_path, depth=depth)


@pytest.mark.parametrize(
    ("rules", "right", "wrong"),
    [
        (tokens, " & (heard.engine == awaited.engine)", ""),
        (tokens, "count >= awaited.count", "count > awaited.count"),
        (room, "PUSH_SLACK = 5", "PUSH_SLACK = 0"),
    ],
)
def test_proof_finds_a_fault(rules, right, wrong, tmp_path):
    assert not rules(mutated(issue, right, wrong)).holds(tmp_path, depth=20, bounded=True)
