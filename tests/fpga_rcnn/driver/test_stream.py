"""``Runner.stream``'s threads and checks, on a board that is golden itself."""

import threading
from itertools import count

import pytest
import torch

from compiler.errors import HardwareError, UserError
from compiler.graph import Graph
from compiler.job import Outcome
from compiler.ops.table import Table
from fpga_rcnn.driver import stream as streaming
from fpga_rcnn.driver.runner import Runner
from sim.machine import Simulator

SAME = Table(name="y", inputs=("x",), table=torch.arange(256, dtype=torch.uint8))
GRAPH = Graph(inputs=("x",), ops=(SAME,), outputs=("y",), quantisation={})


class Echo:
    """Gives each job's input back, a frame late, and spoils the frames in ``wrong``."""

    def __init__(self, wrong=()):
        self.wrong, self.entries, self.closed = wrong, [], False

    def run_all(self, jobs):
        held = []
        try:
            for job in filter(None, jobs):
                ((_, content),) = job.inputs
                held.append(bytes(len(content)) if len(self.entries) in self.wrong else content)
                self.entries.append(job.entry)
                if len(held) > 1:
                    yield Outcome([held.pop(0)], None)
            yield from (Outcome([content], None) for content in held)
        finally:
            self.closed = True


def frames(numbers):
    reused = torch.zeros(16, 2, 2, dtype=torch.uint8)
    return ({"x": reused.fill_(number % 255 + 1)} for number in numbers)


def stream(inputs, board):
    runner = Runner(GRAPH)
    runner.attach("board", board)
    return runner.stream(inputs, "board")


def first_values(runs):
    return [int(run.outputs["y"][0, 0, 0]) for run in runs]


def test_frames_come_in_order_through_three_slots_and_only_a_sample_is_checked(monkeypatch):
    monkeypatch.setattr(streaming, "CHECKING_SHARE", 1e-9)
    with stream(frames(range(20)), board := Echo()) as runs:
        assert first_values(runs) == [*range(1, 21)]
    assert (runs.frames, runs.checked, len({*board.entries})) == (20, 1, 3)


def test_golden_checks_nothing_of_its_own():
    with Runner(GRAPH).stream(frames(range(3)), "golden") as runs:
        assert first_values(runs) == [1, 2, 3]
    assert (runs.frames, runs.checked) == (3, 0)


@pytest.fixture
def three_threads(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)


def test_simulated_frames_run_side_by_side_and_come_in_order(three_threads, monkeypatch):
    together, run = threading.Barrier(3, timeout=60), Simulator.run
    monkeypatch.setattr(Simulator, "run", lambda *given: (together.wait(), run(*given))[1])
    runs = list(Runner(GRAPH).run_all(frames(range(6)), "rtl"))
    assert first_values(runs) == [*range(1, 7)]
    assert len({run.cycles for run in runs}) == 1


def test_a_failing_source_loses_no_simulated_frame(three_threads):
    def failing():
        yield from frames(range(2))
        raise UserError("unplugged")

    runs = Runner(GRAPH).run_all(failing(), "rtl")
    assert first_values([next(runs), next(runs)]) == [1, 2]
    with pytest.raises(UserError, match="unplugged"):
        next(runs)


def test_an_interruption_ends_a_simulation_and_spoils_no_later_one(three_threads, monkeypatch):
    def interrupted():
        yield from frames([0])
        raise KeyboardInterrupt

    runner = Runner(GRAPH)
    with monkeypatch.context() as endless, pytest.raises(KeyboardInterrupt):
        endless.setattr(Simulator, "advance", lambda *_: None)
        next(runner.run_all(interrupted(), "rtl"))
    assert first_values(runner.run_all(frames([4]), "rtl")) == [5]


def test_a_wrong_first_frame_is_never_given_out():
    with stream(frames(count()), Echo(wrong=[0])) as runs, pytest.raises(HardwareError):
        next(runs)
    assert runs.frames == 0


def test_a_wrong_sampled_frame_is_an_error_even_if_it_is_the_last(monkeypatch):
    monkeypatch.setattr(streaming, "CHECKING_SHARE", 1e9)
    with pytest.raises(HardwareError), stream(frames(range(2)), Echo(wrong=[1])) as runs:
        first_values(runs)


def test_an_error_in_the_inputs_comes_after_the_frames_before_it():
    def damaged():
        yield from frames(range(4))
        raise UserError("damaged")

    with stream(damaged(), Echo()) as runs, pytest.raises(UserError, match="damaged"):
        first_values(runs)
    assert runs.frames == 4


def test_leaving_early_frees_the_board_and_the_threads():
    before, numbers = threading.active_count(), count()
    with stream(frames(numbers), board := Echo()) as runs:
        next(runs)
    assert board.closed
    assert threading.active_count() <= before
    assert next(numbers) < 8
