"""Running a graph on a device: golden, the simulated RTL, or a board."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import torch

from boards.registry import find_target
from compiler.errors import UserError
from compiler.graph import Graph, Shape
from compiler.job import Counters, Job, Machine, Outcome
from compiler.program import Program, assemble
from fpga_rcnn.driver.stream import Ahead, Result, Stream
from rtl.config import DEFAULT_TARGET, Target

DEFAULT_DEVICE = "rtl"
STREAM_SLOTS = 3
"""One frame runs, one waits, and one is on its way."""
FEED_SECONDS = 0.001

Inputs = Mapping[str, torch.Tensor]
Shapes = Mapping[str, Shape]


class Run(NamedTuple):
    outputs: dict[str, torch.Tensor]
    counters: Counters | None
    """None on golden."""

    @property
    def cycles(self) -> int | None:
        return self.counters.cycles if self.counters else None


def open_machine(device: str, target: Target) -> Machine:
    # Imported only when wanted: golden needs neither the RTL nor a serial port.
    if device == "rtl":
        from fpga_rcnn.driver.simulators import Simulators

        return Simulators(target)
    from fpga_rcnn.driver.board import Board

    return Board(device)


class Feed:
    """Makes jobs of frames, and runs of their outcomes."""

    def __init__(self, frames: Iterable[Inputs], program: Callable[[Shapes], Program]) -> None:
        self._frames, self._program = frames, program
        self._sent: deque[tuple[Program, Inputs]] = deque()
        self._failure: Exception | None = None

    def jobs(self) -> Iterator[Job]:
        # A failure here must not lose the frames that are already under way.
        try:
            for number, frame in enumerate(self._frames):
                # The caller may fill the same tensors again for its next frame.
                inputs = {name: value.clone() for name, value in frame.items()}
                program = self._program(_shapes(inputs))
                job = program.job(inputs, number % len(program.slots))
                self._sent.append((program, inputs))
                yield job
        except Exception as error:
            self._failure = error

    def runs(self, outcomes: Iterable[Outcome]) -> Iterator[tuple[Program, Inputs, Run]]:
        for contents, counters in outcomes:
            program, inputs = self._sent.popleft()
            yield program, inputs, Run(program.read(contents), counters)
        if self._failure:
            raise self._failure


class Runner:
    """A graph on a board. It keeps its programs and devices from one run to the next."""

    def __init__(self, graph: Graph, board: str = DEFAULT_TARGET) -> None:
        self.graph = graph
        self.target = find_target(board)
        self._programs: dict[tuple[Any, ...], Program] = {}
        self._machines: dict[str, Machine] = {}

    def with_graph(self, graph: Graph) -> "Runner":
        """A runner of another graph that shares this one's open devices."""
        other = Runner(graph, self.target.name)
        other._machines = self._machines
        return other

    def program(self, shapes: Shapes, slots: int = 1) -> Program:
        key = slots, *(shapes[name] for name in self.graph.inputs)
        if key not in self._programs:
            self._programs[key] = assemble(self.graph, shapes, self.target, slots=slots)
        return self._programs[key]

    def run(self, inputs: Inputs, device: str = DEFAULT_DEVICE) -> Run:
        """The graph's outputs. Hardware that differs from golden in any bit is an error."""
        if device == "golden":
            values = self.graph.golden(inputs)
            return Run({name: values[name] for name in self.graph.outputs}, None)
        outputs, counters = self.program(_shapes(inputs)).run(self._machine(device), inputs)
        self.graph.verify(inputs, outputs)
        return Run(outputs, counters)

    def run_all(self, inputs: Iterable[Inputs], device: str) -> Generator[Run, None, None]:
        """``run`` for each of ``inputs``. On ``rtl``, several are simulated at once."""
        if device != "rtl":
            yield from (self.run(frame, device) for frame in inputs)
            return
        machine: Any = self._machine(device)
        feed = Feed(inputs, self.program)
        with closing(machine.run_all(feed.jobs())) as outcomes:
            for _, frame, run in feed.runs(outcomes):
                self.graph.verify(frame, run.outputs)
                yield run

    def stream(self, inputs: Iterable[Inputs], device: str = DEFAULT_DEVICE) -> Stream[Run]:
        """A run for each of ``inputs``, which a board takes a few frames ahead, from a thread.

        Golden checks every frame on ``rtl``; on a board, the first at each size and then a sample.
        """
        if device in ("golden", "rtl"):
            # A run on the RTL has been checked by the time that it returns.
            check = None if device == "golden" else lambda: None
            return Stream(Result(run, check, True) for run in self.run_all(inputs, device))
        return Stream(self._overlapped(inputs, self._machine(device)))

    def streaming_program(self, shapes: Shapes) -> Program:
        """With a slot for each frame under way, or else just one if memory is short."""
        try:
            return self.program(shapes, STREAM_SLOTS)
        except UserError:
            program = self.program(shapes)
            self._programs[STREAM_SLOTS, *(shapes[name] for name in self.graph.inputs)] = program
            return program

    def attach(self, device: str, machine: Machine) -> None:
        """Use a machine that is already open for ``device``."""
        self._machines[device] = machine

    def _machine(self, device: str) -> Machine:
        if device not in self._machines:
            self._machines[device] = open_machine(device, self.target)
        return self._machines[device]

    def _overlapped(self, frames: Iterable[Inputs], board: Any) -> Generator[Result, None, None]:
        feed = Feed(frames, self.streaming_program)
        jobs, proven = Ahead(feed.jobs()), set()
        outcomes = Ahead(board.run_all(jobs.items(wait=FEED_SECONDS)))
        with closing(outcomes), closing(jobs):
            for program, inputs, run in feed.runs(outcomes.items()):
                kept = {name: value.clone() for name, value in run.outputs.items()}
                check = partial(self.graph.verify, inputs, kept)
                yield Result(run, check, must_check=program not in proven)
                proven.add(program)


def _shapes(inputs: Inputs) -> dict[str, Shape]:
    return {name: Shape(*value.shape) for name, value in inputs.items()}
