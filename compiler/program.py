"""A graph scheduled for one board and one input size."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import torch

from compiler.errors import UserError
from compiler.graph import Graph, Shape
from compiler.job import Counters, Job, Machine, Segment, Span
from compiler.schedule.plan import FETCH_AHEAD_BYTES, plan
from compiler.schedule.timing import TRANSFERS
from rtl.config import Target
from rtl.isa.header import Engine


class Layer(NamedTuple):
    """The scheduler's estimate for one op."""

    name: str
    engine: Engine
    cycles: int
    """Its share of the program's cycles. Shares add up to the whole, however ops overlap."""
    busy: int
    """How long its engine, and the array if that helps, work on it."""
    start: int
    end: int


class Slot(NamedTuple):
    """Where one frame's inputs and outputs lie. A run from ``entry`` touches no other slot."""

    entry: int
    inputs: dict[str, Span]
    outputs: tuple[Span, ...]


class Program:
    def __init__(
        self, graph: Graph, input_shapes: Mapping[str, Shape], target: Target, slots: int = 1
    ) -> None:
        self.target = target
        self.input_shapes = {name: Shape(*input_shapes[name]) for name in graph.inputs}
        self._plan = plan(graph, self.input_shapes, target, slots)
        self.network, weights, constants, addresses, programs, self.tasks = self._plan
        self.pictures = self.network.pictures
        """The inputs that lie in memory as plain pixels."""
        self.outputs = dict(zip(graph.outputs, self.network.outputs, strict=True))
        """For each of the graph's outputs, the value that holds it."""
        self.addresses = addresses[0]
        self.slots = tuple(map(self._slot, addresses, programs))
        self.memory_bytes = programs[-1].address + len(programs[-1].content) + FETCH_AHEAD_BYTES
        segments = Segment(0, weights), Segment(len(weights), constants), *programs
        self.resident = tuple(segment for segment in segments if segment.content)
        """The weights come first, so that they keep their addresses at every input size."""

    def _slot(self, addresses: Mapping[str, int], code: Segment) -> Slot:
        network = self.network
        spans = {name: Span(addresses[name], size) for name, size in network.ends.items()}
        inputs = {name: spans[name] for name in network.inputs}
        return Slot(code.address, inputs, tuple(spans[name] for name in network.outputs))

    @cached_property
    def cycles(self) -> int:
        """An estimate, from the start command to done."""
        return max((task.end for task in self.tasks), default=0)

    @cached_property
    def bytes_moved(self) -> int:
        """Everything that crosses the memory port, instructions included."""
        moves = [task.reads[0] for task in self.tasks if task.engine in TRANSFERS and task.reads]
        words, network = sum(move.runs.total for move in moves), self.network
        pixels = sum(p.picture.size for name, p in network.patches.items() if network.readers[name])
        return words * self.target.core.lanes + pixels + len(self._plan.programs[0].content)

    @cached_property
    def layers(self) -> list[Layer]:
        shares, busy = Counter[str](), Counter[str]()
        starts: dict[str, int] = {}
        ends: dict[str, int] = {}
        engines = {step.name: step.engine for step in self.network.steps}
        now = 0
        for task in sorted(self.tasks, key=lambda task: task.end):
            if task.engine is not Engine.LOAD:
                shares[task.layer] += task.end - now
                now = task.end
            if task.engine in (engines[task.layer], Engine.POINTWISE):
                busy[task.layer] += task.cycles
                starts.setdefault(task.layer, task.start)
                ends[task.layer] = task.end
        return [
            Layer(name, engine, shares[name], busy[name], starts.get(name, 0), ends.get(name, 0))
            for name, engine in engines.items()
        ]

    def job(self, inputs: Mapping[str, torch.Tensor], slot: int = 0) -> Job:
        layouts, (entry, places, outputs) = self.network.layouts, self.slots[slot]
        segments = []
        for name in self.network.inputs:
            value, shape = inputs[name], tuple(self.input_shapes[name])
            if value.dtype != torch.uint8 or value.shape != shape:
                given = f"{value.dtype} {tuple(value.shape)}"
                raise UserError(f"{name} must be uint8 of shape {shape}, not {given}")
            content = self.pictures.get(name, layouts[name]).pack(value)
            segments.append(Segment(places[name].address, content))
        return Job(
            target=self.target,
            resident=self.resident,
            inputs=tuple(segments),
            entry=entry,
            outputs=outputs,
        )

    def read(self, outputs: Sequence[bytes]) -> dict[str, torch.Tensor]:
        """The graph's outputs, from the bytes that a job gave."""
        contents = dict(zip(self.network.outputs, outputs, strict=True))
        layouts = self.network.layouts
        return {name: layouts[held].unpack(contents[held]) for name, held in self.outputs.items()}

    def run(
        self, machine: Machine, inputs: Mapping[str, torch.Tensor]
    ) -> tuple[dict[str, torch.Tensor], Counters]:
        outputs, counters = machine.run(self.job(inputs))
        return self.read(outputs), counters


def assemble(
    graph: Graph, input_shapes: Mapping[str, Shape], target: Target, slots: int = 1
) -> Program:
    """Raises ``UserError``, naming the layer, for whatever the board cannot run."""
    return Program(graph, input_shapes, target, slots)
