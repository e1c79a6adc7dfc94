"""A graph at one input size on one core, as a list of steps."""

from collections.abc import Mapping

from compiler.graph import Graph, Shape, needed
from compiler.lowering import heads
from compiler.lowering.builder import Builder
from rtl.config import CoreConfig


class Network:
    def __init__(self, graph: Graph, input_shapes: Mapping[str, Shape], core: CoreConfig) -> None:
        graph = heads.by_level(graph)
        ops = needed(graph.ops, graph.outputs)
        built = Builder(graph.inputs, graph.shapes(input_shapes), core)
        for op in ops:
            built.lower(op)
        self.core, self.shapes, self.layouts = core, built.shapes, built.layouts
        self.pictures = built.pictures
        """The inputs that lie in memory as plain pixels."""
        self.patches = built.patches
        """The values that the load engine makes from those."""
        wanted = {*graph.outputs, *(name for op in ops for name in op.inputs)}
        self.inputs = tuple(name for name in graph.inputs if name in wanted)
        self.outputs = tuple(map(built.output, graph.outputs))
        """The value that holds each of the graph's outputs."""
        self.ends = {name: self._size(name) for name in (*self.inputs, *self.outputs)}
        """The bytes of each value that the host writes or reads."""
        self.steps = needed(built.steps, self.outputs)
        self.readers: dict[str, list[int]] = {name: [] for name in self.layouts}
        """For each value, the index of a step for each time that it is read."""
        for index, step in enumerate(self.steps):
            for name in step.inputs:
                self.readers[name].append(index)

    def _size(self, name: str) -> int:
        picture = self.pictures.get(name)
        return picture.size if picture else self.layouts[name].words * self.core.lanes
