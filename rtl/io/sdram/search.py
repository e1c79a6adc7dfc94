"""Finding, at power-up, the phase of the SDRAM's clock that leaves its data the most margin."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from rtl.io.link.protocol import REPORT
from rtl.io.sdram.chip import BEAT_ADDRESS, DATA_BITS
from rtl.lib.pipeline import assign, delay
from rtl.lib.ports import BURST_BEATS, MEMORY_PORT, transfer

REACH = 8
"""Steps each way from where the clock starts. Further, and a command could miss its setup time."""
PHASES = 2 * REACH + 1
"""Phase 0 is the earliest."""
LEAST_WIDTH = 9
"""Phases in a window that is wide enough: at 125 MHz, 0.8 ns on each side of the middle one."""

TRIAL_BURSTS = 8
LFSR_TAPS = 0xB400


def _pattern(m: Module, step: Value) -> Value:
    """Beats that differ from one trial to the next. In each, every line turns over twice: once in
    a random direction, and once together with all the others."""
    word = Signal(DATA_BITS, init=1)
    with m.If(step):
        m.d.sync += word.eq(word >> 1 ^ Mux(word[0], LFSR_TAPS, 0))
    together = word[0].replicate(DATA_BITS)
    return Cat(word, ~word, together, ~together)


class Trial(wiring.Component):
    """Writes a burst to each of two rows and reads both back, twice. ``passed`` follows ``done``.

    The rows are in the upper half of memory, and differ in all their other address lines.
    """

    start: In(1)
    done: Out(1)
    passed: Out(1)
    memory: Out(MEMORY_PORT)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        request, write, read = self.memory.request, self.memory.write, self.memory.read
        burst, beats = Signal(range(TRIAL_BURSTS)), Signal(range(TRIAL_BURSTS // 2 * BURST_BEATS))
        last_burst = (1 << BEAT_ADDRESS.size) - BURST_BEATS
        address = Mux(burst[0], last_burst, 1 << BEAT_ADDRESS.size - 1)
        m.d.comb += [
            *assign(request.payload, address=address, length=BURST_BEATS - 1, write=~burst[1]),
            write.payload.eq(_pattern(m, write.ready)),
            write.valid.eq(1),
            read.ready.eq(1),
        ]
        with m.If(transfer(request)):
            m.d.sync += [burst.eq(burst + 1), request.valid.eq(~burst.all())]

        differences = read.payload ^ _pattern(m, read.valid)
        wrong = delay(m, Cat(differences.word_select(n, 8).any() for n in range(8)))
        compared = delay(m, read.valid, reset=True)
        m.d.sync += self.done.eq(compared & beats.all())
        with m.If(compared):
            m.d.sync += [beats.eq(beats + 1), self.passed.eq(self.passed & ~wrong.any())]
        with m.If(self.start):
            m.d.sync += [request.valid.eq(1), self.passed.eq(1)]
        return m


class PhaseSearch(wiring.Component):
    """Tries every phase, goes to the middle of the widest window, and tries that again.

    If the window is too narrow it goes back to where it began, and has ``failed``. On the ``slow``
    clock there is nothing left to fall back to, so it has always ``settled`` in the end.
    """

    begin: In(1)
    slow: In(1)
    step: Out(1)
    earlier: Out(1)
    settled: Out(1)
    failed: Out(1)
    report: Out(REPORT)
    memory: Out(MEMORY_PORT)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.trial = trial = Trial()
        wiring.connect(m, trial.memory, wiring.flipped(self.memory))
        phase = Signal(range(PHASES), init=REACH)
        target, first, width, best_first, best_width = (Signal(range(PHASES + 1)) for _ in range(5))
        m.d.comb += assign(
            self.report, has_search=1, window_first=best_first, window_width=best_width, phase=phase
        )
        swept, accepted, timer = Signal(), Signal(), Signal(5)
        wider = delay(m, width > best_width)
        m.d.sync += [timer.eq(0), self.step.eq(0), trial.start.eq(0)]

        with m.FSM():
            with m.State("waiting"), m.If(self.begin):
                m.next = "seek"
            with m.State("seek"):
                m.d.sync += [self.earlier.eq(target < phase), trial.start.eq(target == phase)]
                m.next = "step"
                with m.If(target == phase):
                    m.next = "trial"
            with m.State("step"):
                # The PLL wants 5 ns before and after each edge of the pulse; this gives it 64.
                m.d.sync += [timer.eq(timer + 1), self.step.eq(timer[-2:] == 1)]
                with m.If(timer.all()):
                    m.d.sync += phase.eq(phase + Mux(self.earlier, -1, 1))
                    m.next = "seek"
            with m.State("trial"), m.If(trial.done):
                m.d.sync += width.eq(Mux(trial.passed, width + 1, 0))
                with m.If(width == 0):
                    m.d.sync += first.eq(phase)
                m.next = "compare"
            with m.State("compare"):
                m.next = "note"
                with m.If(swept):
                    m.next = "confirm"
            with m.State("note"):
                with m.If(wider):
                    m.d.sync += [best_first.eq(first), best_width.eq(width)]
                m.d.sync += target.eq(target + 1)
                m.next = "seek"
                with m.If(phase == PHASES - 1):
                    m.next = "judge"
            with m.State("judge"):
                enough = Mux(self.slow, best_width != 0, best_width >= LEAST_WIDTH)
                m.d.sync += [swept.eq(1), accepted.eq(enough)]
                m.next = "aim"
            with m.State("aim"):
                m.d.sync += target.eq(Mux(accepted, best_first + best_width[1:], REACH))
                m.next = "seek"
            with m.State("confirm"):
                with m.If(accepted & ~trial.passed):
                    m.d.sync += best_width.eq(0)
                    m.next = "judge"
                with m.Elif(accepted | self.slow):
                    m.d.sync += self.settled.eq(1)
                with m.Else():
                    m.d.sync += self.failed.eq(1)
        return m
