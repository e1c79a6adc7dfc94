"""Running a graph on a device: golden, the simulated RTL, or a board on a serial port."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import torch

from boards.registry import find_target
from compiler.graph import Graph, Shape
from compiler.job import Counters, Machine
from compiler.program import Program, assemble
from fpga_rcnn.driver.stream import Stream
from rtl.config import DEFAULT_TARGET, Target

DEFAULT_DEVICE = "rtl"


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
        from sim.machine import Simulator

        return Simulator(target)
    from fpga_rcnn.driver.board import Board

    return Board(device)


class Runner:
    """A graph on a board. It keeps its programs and devices from one run to the next."""

    def __init__(self, graph: Graph, board: str = DEFAULT_TARGET) -> None:
        self.graph = graph
        self.target = find_target(board)
        self._programs: dict[tuple[Shape, ...], Program] = {}
        self._machines: dict[str, Machine] = {}

    def with_graph(self, graph: Graph) -> "Runner":
        """A runner of another graph that shares this one's open devices."""
        other = Runner(graph, self.target.name)
        other._machines = self._machines
        return other

    def program(self, shapes: Mapping[str, Shape]) -> Program:
        key = tuple(shapes[name] for name in self.graph.inputs)
        if key not in self._programs:
            self._programs[key] = assemble(self.graph, shapes, self.target)
        return self._programs[key]

    def run(self, inputs: Mapping[str, torch.Tensor], device: str = DEFAULT_DEVICE) -> Run:
        """The graph's outputs. Hardware that differs from golden in any bit is an error."""
        if device == "golden":
            values = self.graph.golden(inputs)
            return Run({name: values[name] for name in self.graph.outputs}, None)
        program = self.program({name: Shape(*value.shape) for name, value in inputs.items()})
        if device not in self._machines:
            self._machines[device] = open_machine(device, self.target)
        outputs, counters = program.run(self._machines[device], inputs)
        self.graph.verify(inputs, outputs)
        return Run(outputs, counters)

    def stream(
        self, inputs: Iterable[Mapping[str, torch.Tensor]], device: str = DEFAULT_DEVICE
    ) -> Stream[Run]:
        return Stream((self.run(frame, device) for frame in inputs), checking=device != "golden")
