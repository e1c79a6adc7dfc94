"""Passing frames from the camera to the core to the display, by swapping slots."""

from itertools import pairwise
from typing import Any

from amaranth.hdl import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from rtl.io.launcher import AUTOMATIC_RUNS
from rtl.io.link.protocol import REPORT
from rtl.io.live.scene import SCENE, SLOT_BITS, SLOTS
from rtl.isa.header import Status
from rtl.lib.pipeline import delay
from rtl.lib.ports import BURST_BEATS


class Director(wiring.Component):
    """No slot is ever both written and read, so nothing tears, and a newer frame replaces one that
    still waits. A picture is shown with its own boxes. ``showing`` changes soon after ``blank``."""

    enabled: In(1)
    scene: In(SCENE)
    captured: In(1)
    capturing: Out(SLOT_BITS)
    runs: Out(AUTOMATIC_RUNS)
    blank: In(1)
    showing: Out(SLOT_BITS, init=SLOTS - 1)
    has_picture: Out(1)
    latest: Out(SLOT_BITS)
    results: Out(REPORT["results"].width)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        waiting, running, finished = (Signal(SLOT_BITS, init=n) for n in range(1, SLOTS - 1))
        roles = self.capturing, waiting, running, finished, self.showing
        fresh_frame, fresh_result, core_ours, spoiled = (Signal() for _ in range(4))
        order, swaps = self.runs.order, Signal(SLOTS - 1)
        capture, start, finish, show = swaps

        # Each swap waits for its own cycle of four, so that no two meet.
        turn, due = Signal(len(swaps), init=1), Signal(len(swaps))
        good = self.runs.done & core_ours & ~spoiled & (self.runs.status == Status.OK)
        m.d.sync += [turn.eq(turn.rotate_left(1)), due.eq(due & ~turn)]
        m.d.comb += swaps.eq(turn & due)
        claim = fresh_frame & ~core_ours & ~due.any()
        wishes = self.captured, claim, good, self.blank & fresh_result
        for n, (first, second) in enumerate(pairwise(roles)):
            with m.If(wishes[n]):
                m.d.sync += due[n].eq(1)
            with m.If(swaps[n]):
                m.d.sync += [first.eq(second), second.eq(first)]
        with m.If(claim):
            m.d.sync += [core_ours.eq(1), spoiled.eq(0)]

        m.d.sync += order.payload.entry.eq(self.scene.slots[running].entry * BURST_BEATS)
        with m.If(delay(m, start, reset=True)):
            m.d.sync += order.valid.eq(1)
        with m.Elif(order.ready):
            m.d.sync += order.valid.eq(0)
        with m.If(self.runs.done & core_ours):
            m.d.sync += core_ours.eq(0)
        with m.If(capture | start):
            m.d.sync += fresh_frame.eq(capture)
        with m.If(finish):
            m.d.sync += [fresh_result.eq(1), self.latest.eq(running)]
            m.d.sync += self.results.eq(self.results + 1)
        with m.If(show):
            m.d.sync += [fresh_result.eq(0), self.has_picture.eq(1)]
        with m.If(~self.enabled):
            cleared = fresh_frame, fresh_result, self.has_picture, self.results
            m.d.sync += [spoiled.eq(1), *(signal.eq(0) for signal in cleared)]
        return m
