"""Counting and dividing, a step a cycle."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value, ValueLike
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out


class Tally:
    """Counts ``total`` items over and over. ``last`` comes straight from a register."""

    def __init__(self, m: Module, total: Value) -> None:
        self._m, self._total = m, total
        self._with_next = Signal(len(total), reset_less=True)
        self.last = Signal(reset_less=True)

    def restart(self) -> None:
        self._m.d.sync += [self._with_next.eq(2), self.last.eq(self._total == 1)]

    def seek(self, position: Value) -> None:
        """Go to two steps before item ``position``."""
        self._m.d.sync += [self._with_next.eq(position), self.last.eq(0)]

    def step(self) -> None:
        with self._m.If(self.last):
            self.restart()
        with self._m.Else():
            self._m.d.sync += [
                self._with_next.eq(self._with_next + 1),
                self.last.eq(self._with_next == self._total),
            ]


class Divider(wiring.Component):
    """Long division by a ``divisor`` that holds still.

    The quotient must fit, except that exactly ``2**quotient_bits`` gives all ones. ``stepped`` is
    high whenever a new bit has been shifted into ``quotient``, and ``done`` with the last.
    """

    def __init__(self, *, divisor_bits: int, quotient_bits: int) -> None:
        super().__init__(
            {
                "start": In(1),
                "dividend": In(divisor_bits + quotient_bits),
                "divisor": In(divisor_bits),
                "quotient": Out(quotient_bits),
                "remainder": Out(divisor_bits),
                "stepped": Out(1),
                "done": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        quotient = Signal.like(self.quotient, reset_less=True)
        remainder = Signal.like(self.remainder, reset_less=True)
        steps, running = Signal(range(len(quotient)), reset_less=True), Signal()
        m.d.comb += [self.quotient.eq(quotient), self.remainder.eq(remainder)]
        m.d.sync += [self.stepped.eq(running), self.done.eq(0)]
        with m.If(self.start):
            m.d.sync += [Cat(quotient, remainder).eq(self.dividend), steps.eq(0), running.eq(1)]
        with m.Elif(running):
            widened = Cat(quotient[-1], remainder)
            trial = widened - self.divisor
            m.d.sync += [
                remainder.eq(Mux(trial[-1], widened, trial)),
                quotient.eq(Cat(~trial[-1], quotient)),
                steps.eq(steps + 1),
            ]
            with m.If(steps == len(quotient) - 1):
                m.d.sync += [running.eq(0), self.done.eq(1)]
        return m


def count_down(counter: Signal, turns: ValueLike, *, restart: Value) -> Any:
    """Step a signed loop counter, or start it again for ``turns`` turns. One adder does both.

    It ends on -1, so its sign bit, straight from a register, says "last".
    """
    return counter.eq(Mux(restart, turns, counter) + Cat(~restart, 1).as_signed())
