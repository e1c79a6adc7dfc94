"""Cycle counts that follow from a network's sizes alone, whatever the schedule."""

from collections.abc import Iterator, Mapping
from math import prod
from typing import NamedTuple

from compiler.graph import Graph, Shape
from compiler.lowering.layout import ceil_div
from compiler.lowering.paired import can_pair
from compiler.ops.convolution import Conv, Kernel
from compiler.schedule.timing import Port
from rtl.config import Target
from rtl.isa.header import Engine

SYSTOLIC_SIDE = 16


class Bounds(NamedTuple):
    by_block: int
    """Each block takes the longest of its dense products, depthwise products and weights."""
    whole: int
    """The same for the network as one block, as if any amount of it could be loaded ahead."""


def _kernels(graph: Graph, shapes: Mapping[str, Shape]) -> Iterator[tuple[Kernel, int]]:
    """Each convolution, with its output pixels."""
    for op in graph.ops:
        if isinstance(op, Kernel):
            yield op, shapes[op.name].rows * shapes[op.name].columns


def bounds(graph: Graph, input_shapes: Mapping[str, Shape], target: Target) -> Bounds:
    """With every multiplier always busy, no unused lanes, and no activation leaving the chip.

    A block ends at each dense layer that does not widen its map.
    """
    core, byte_cycles = target.core, Port(target).byte_cycles
    shapes = graph.shapes(input_shapes)
    blocks = [[0.0, 0.0, sum(map(prod, input_shapes.values())) * byte_cycles]]
    for op, pixels in _kernels(graph, shapes):
        weights = op.weight.numel()
        blocks[-1][2] += weights * byte_cycles
        if not isinstance(op, Conv):
            if Engine.DEPTHWISE in core.engines:
                blocks[-1][1] += weights * pixels / (core.lanes * core.depthwise_taps)
            else:
                blocks[-1][0] += weights * pixels / core.lanes
            continue
        paired = can_pair(op, shapes[op.inputs[0]], shapes[op.name], core)
        blocks[-1][0] += weights * pixels * (2 / 3 if paired else 1) / core.lanes**2
        if pixels > 1 and op.weight.shape[0] <= op.weight.shape[1]:
            blocks.append([0.0, 0.0, 0.0])
    whole = max(map(sum, zip(*blocks, strict=True)))
    return Bounds(round(sum(map(max, blocks))), round(whole))


def systolic_cycles(graph: Graph, input_shapes: Mapping[str, Shape]) -> int:
    """SCALE-Sim's formula for a weight-stationary array with no memory stalls.

    Each fold of the weights onto an R x C array takes 2R + C + pixels - 2 cycles, and a convolution
    one less than its folds together. A depthwise layer is one convolution for each channel.
    """
    total, side = 0, SYSTOLIC_SIDE
    for op, pixels in _kernels(graph, graph.shapes(input_shapes)):
        channels, *terms = op.weight.shape
        across = ceil_div(channels, side) if isinstance(op, Conv) else channels
        total += across * ceil_div(prod(terms), side) * (3 * side + pixels - 2)
        total -= 1 if isinstance(op, Conv) else channels
    return total
