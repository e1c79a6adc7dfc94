"""The whole system, from power-up, on boards with different delays to and from their SDRAM."""

import random
from contextlib import closing
from dataclasses import replace
from itertools import product

import pytest

from fpga_rcnn.cli import main
from fpga_rcnn.commands import selftest
from fpga_rcnn.driver import memory_test
from fpga_rcnn.driver.board import Board
from rtl.system import NO_WINDOW
from sim.board.clocking import LINES, SLOW_MEMORY, Delays
from tests.sim.board import stand_in

WORST_IN_DATASHEETS = Delays(access=5.4, round_trip=5.1)


def started(delays):
    """The clock in MHz, the least margin of any data line, and the LEDs' code."""
    with closing(stand_in.board(delays=delays)) as board:
        while not board.leds.memory_ready:
            assert board.cycles < 200_000, "the search never ended"
            board.advance()
        for _ in range(3):
            board.advance()
        least = min(min(board.clocking.margins(line)) for line in range(LINES))
        return board.clocking.hz / 1e6, least, board.leds.code


@pytest.mark.parametrize(
    ("access", "hold", "round_trip"), [*product((4.0, 5.4), (1.8, 3.0), (4.2, 5.1))]
)
def test_every_corner_of_the_datasheets_runs_at_125_mhz_with_room_to_drift(
    access, hold, round_trip
):
    lag = 0.9 if round_trip > 5 else -0.5
    delays = Delays(access=access, hold=hold, round_trip=round_trip, command_lag=lag)
    mhz, least, code = started(delays)
    assert (mhz, code) == (125, 0)
    assert least >= 1.0


def test_any_board_keeps_125_mhz_only_with_room_to_drift_and_else_falls_back():
    rng, clocks = random.Random(0), []
    for _ in range(12):
        delays = Delays(
            access=rng.uniform(5, 7),
            hold=rng.uniform(1.8, 3),
            round_trip=rng.uniform(4.2, 5.5),
            spread=rng.uniform(0, 0.8),
        )
        mhz, least, code = started(delays)
        assert least >= 0.8 - 1e-6 and not code, delays
        clocks.append(mhz)
    assert min(clocks.count(125), clocks.count(100)) >= 3


@pytest.mark.parametrize(("access", "mhz"), [(6.6, 125), (6.65, 100)])
def test_the_clock_falls_back_at_the_first_window_under_1_6_ns(access, mhz):
    assert started(Delays(access=access, round_trip=5.0, spread=0))[0] == mhz


@pytest.mark.parametrize("steps", [(0, 0), (-1, 1)])
def test_a_pll_that_ignores_its_steps_or_takes_them_backwards_does_no_harm(steps):
    mhz, least, _ = started(replace(WORST_IN_DATASHEETS, steps=steps))
    assert mhz == 125
    assert least > 0.85
    assert started(replace(SLOW_MEMORY, steps=steps))[0] == 100


def test_a_phase_that_fails_its_second_trial_is_not_trusted():
    # This PLL never comes back from the end of the sweep.
    mhz, _, code = started(replace(WORST_IN_DATASHEETS, steps=(1, 0), command_lag=2.0))
    assert (mhz, code) == (100, NO_WINDOW)


@pytest.mark.parametrize(
    ("delays", "mhz", "window"),
    [
        (WORST_IN_DATASHEETS, 125, "[======X======....] 13 of 17 phases, 2.4 ns, at 125 MHz"),
        (
            SLOW_MEMORY,
            100,
            "[========X========] 17 of 17 phases, 4.0 ns, at 100 MHz; it was too narrow at 125 MHz",
        ),
    ],
)
def test_a_host_that_calls_at_once_and_at_3_mbaud_hears_the_final_clock(delays, mhz, window):
    with stand_in.emulated(delays=delays, real_baud=True) as port:
        with Board(port, patience=60).connect() as board:
            assert board.identity.clock_hz == mhz * 1e6
            assert memory_test.describe_window(board) == window
            assert memory_test.margin(board) is memory_test.data_lines(board) is None


@pytest.mark.parametrize(("stuck", "named"), [(0xFFFF, "DQ0, DQ1, DQ2"), (1 << 11, "on DQ11")])
def test_selftest_and_the_leds_show_a_dead_memory_or_line(stuck, named, monkeypatch, capsys):
    monkeypatch.setattr(selftest, "MODULES", ())
    emulator = stand_in.board(delays=Delays(stuck_lines=stuck))
    with emulator.running() as port:
        emulator.wait(lambda: emulator.leds.memory_ready)
        assert main(["selftest", port]) == 1
    clock, window, margin, data_lines, *_ = capsys.readouterr().out.splitlines()
    assert clock.endswith("100 MHz, 32 MB")
    assert window.startswith(f"memory window   [{'.' * 17}] 0 of 17 phases, 0.0 ns")
    assert margin.startswith("memory margin   FAILED: the memory works at 0 phases")
    assert named in data_lines
    assert (emulator.leds.error, emulator.leds.code) == (1, NO_WINDOW)
    assert emulator.clocking.lead == pytest.approx(5)
