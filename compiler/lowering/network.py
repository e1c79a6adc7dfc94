"""A graph at one input size on one core, as a list of steps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from compiler.errors import UserError
from compiler.graph import Graph, Op, Shape
from compiler.lowering import boxes, heads, pool, table
from compiler.lowering.depthwise import ConcatStep, ScaleStep, average_step, depthwise_step
from compiler.lowering.layout import Layout
from compiler.lowering.pixels import Patches, wants_patches
from compiler.lowering.pointwise import ConvStep
from compiler.lowering.step import Step
from compiler.ops.boxes import Anchors, Detect, Nms, Propose
from compiler.ops.convolution import ChannelScale, Conv, Depthwise, GlobalAverage
from compiler.ops.moves import Concat
from compiler.ops.pool import MaxPool, RoiAlign, RoiPool
from compiler.ops.table import Table
from rtl.config import CoreConfig

STEPS: dict[type[Op], Callable[[Any, Sequence[Layout], Shape, CoreConfig], Step]] = {
    Conv: ConvStep,
    Depthwise: depthwise_step,
    ChannelScale: ScaleStep,
    GlobalAverage: average_step,
    Concat: ConcatStep,
    MaxPool: pool.MaxPoolStep,
    RoiPool: pool.RoiStep,
    RoiAlign: pool.RoiStep,
    Table: table.TableStep,
    Anchors: boxes.AnchorsStep,
    Nms: boxes.NmsStep,
    Propose: boxes.ProposeStep,
    Detect: boxes.DetectStep,
    **heads.STEPS,
}


class Feed(NamedTuple):
    """A value that the host writes, and the input of the graph that it is made from."""

    source: str
    patches: Patches | None = None


class Network:
    def __init__(self, graph: Graph, input_shapes: Mapping[str, Shape], core: CoreConfig) -> None:
        graph = heads.by_level(graph)
        self.core = core
        self.outputs = graph.outputs
        self.shapes = graph.shapes(input_shapes)
        self.layouts = {name: Layout.dense(self.shapes[name], core.lanes) for name in graph.inputs}
        self.feeds = {name: Feed(name) for name in graph.inputs}
        self.steps: list[Step] = []
        for op in _needed_ops(graph):
            if isinstance(op, Conv) and op.inputs[0] in graph.inputs and wants_patches(op):
                op = self._read_patches(op)
            self._add(op)
        self.readers: dict[str, list[int]] = {name: [] for name in self.layouts}
        """For each value, the index of a step for each time that it is read."""
        for index, step in enumerate(self.steps):
            for name in step.inputs:
                self.readers[name].append(index)
        self.feeds = {n: f for n, f in self.feeds.items() if self.readers[n] or n in self.outputs}
        self.ends = {n: self.layouts[n].words * core.lanes for n in (*self.feeds, *self.outputs)}
        """The bytes of each value that the host writes or reads."""

    def _read_patches(self, op: Conv) -> Conv:
        name, patches = f"{op.name} (patches)", Patches.best(op, self.core.lanes)
        self.feeds[name] = Feed(op.inputs[0], patches)
        self.layouts[name] = Layout.dense(patches.shape(self.shapes[op.inputs[0]]), self.core.lanes)
        return patches.convolution(name)

    def _add(self, op: Op) -> None:
        if isinstance(op, Conv) and op.channel_zeros:
            raise UserError(f"{op.name}: only a layer that reads the input may have channel zeros")
        lower = STEPS[type(op)]
        if not getattr(lower, "any_order", True):
            op = replace(op, inputs=tuple(map(self._dense, op.inputs)))
        sources = [self.layouts[name] for name in op.inputs]
        step = lower(op, sources, self.shapes[op.name], self.core)
        if step.engine not in self.core.engines:
            raise UserError(f"{op.name}: this board's core has no {step.engine.name.lower()} unit")
        self.steps.append(step)
        self.layouts[op.name] = step.result

    def _dense(self, name: str) -> str:
        """The name of a value with its channels in order, copied by the array if need be."""
        if self.layouts[name].is_dense:
            return name
        copy = f"{name} (in order)"
        if copy not in self.layouts:
            self.shapes[copy] = self.shapes[name]
            zeros = torch.zeros(self.shapes[name].channels, dtype=torch.int32)
            weight = torch.eye(len(zeros), dtype=torch.int8)[..., None, None]
            self._add(Conv(name=copy, inputs=(name,), weight=weight, bias=zeros, shift=zeros))
        return copy


def _needed_ops(graph: Graph) -> list[Op]:
    needed = set(graph.outputs)
    for op in reversed(graph.ops):
        if op.name in needed:
            needed.update(op.inputs)
    return [op for op in graph.ops if op.name in needed]
