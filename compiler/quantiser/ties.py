"""Which values, and which of their channels, the hardware makes share a scale."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import accumulate
from math import inf

import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from compiler.float_graph.curves import is_bounded
from compiler.float_graph.graph import FloatGraph
from compiler.float_graph.layers import Activation, Affine, Average, Copy, Layer, Multiply, op_of
from compiler.ops.moves import Concat, Select


def groups(names: Iterable[str], links: Iterable[Sequence[str]]) -> set[frozenset[str]]:
    group_of = {name: frozenset([name]) for name in names}
    for link in links:
        merged = frozenset[str]().union(*(group_of[name] for name in link))
        group_of.update(dict.fromkeys(merged, merged))
    return set(group_of.values())


def copies(graph: FloatGraph) -> list[tuple[str, ...]]:
    """Values that share their scales and their zero point."""
    return [(x.name, *x.inputs) for x in graph.layers if isinstance(x, Copy)]


def residuals(graph: FloatGraph) -> list[tuple[str, ...]]:
    """Values that share their scales."""
    return [(x.name, x.inputs[1]) for x in graph.layers if isinstance(x, Affine) and x.inputs[1:]]


def channel_classes(graph: FloatGraph, uniform: Collection[Sequence[str]]) -> dict[str, Tensor]:
    """A number for each channel of each value. Those with one number keep one ratio of scales.

    All the channels in each list of names in ``uniform`` are one class.
    """
    counts = [shape.channels for shape in graph.shapes.values()]
    channels = {
        name: torch.arange(stop - count, stop)
        for name, count, stop in zip(graph.shapes, counts, accumulate(counts), strict=True)
    }
    pairs = [torch.zeros(2, 1, dtype=torch.long)]
    for layer in graph.layers:
        pairs += [torch.stack([channels[layer.name], x]) for x in _followed(layer, channels)]
    for names in (*uniform, *([name] for name in _single_scaled(graph))):
        alike = torch.cat([channels[name] for name in names])
        pairs.append(torch.stack([alike, alike.roll(1)]))
    edges = torch.cat(pairs, 1).numpy()
    matrix = coo_array(([True] * edges.shape[1], tuple(edges)), shape=(sum(counts),) * 2)
    classes = torch.from_numpy(connected_components(matrix, directed=False)[1]).long()
    return {name: classes[own] for name, own in channels.items()}


def _followed(layer: Layer, channels: dict[str, Tensor]) -> list[Tensor]:
    """The channels whose scales a layer's own must follow."""
    inputs, op = [channels[name] for name in layer.inputs], op_of(layer)
    if isinstance(op, Concat | Select):
        return [op.golden(*inputs)]
    if isinstance(layer, Multiply) and not layer.curve:
        return []
    if isinstance(layer, Average | Multiply):
        return inputs[:1]
    return inputs if op else inputs[1:]


def _single_scaled(graph: FloatGraph) -> Iterator[str]:
    """A table, or a clamp anywhere but at zero, is the same for every channel."""
    links = [*copies(graph), *residuals(graph)]
    pulled = {name for link in residuals(graph) for name in link}
    pulled |= {x.name for x in graph.layers if isinstance(x, Affine) and x.curve}
    pulled = {name for group in groups(graph.shapes, links) if group & pulled for name in group}
    for layer in graph.layers:
        if isinstance(layer, Activation | Multiply) and layer.curve:
            yield layer.inputs[-1]
        if isinstance(layer, Activation):
            yield layer.name
        if isinstance(layer, Affine) and {layer.low, layer.high} - {-inf, 0, inf}:
            # Left to themselves, all channels that reach ReLU6's bound get the same scale.
            is_safe = layer.low == 0 and layer.name not in pulled
            yield from [] if is_safe else [layer.name]


def mostly_passes_through(layer: Layer, low: float, high: float) -> bool:
    """Whether a table on this range is nearly the identity, which only one scale keeps exact."""
    if not isinstance(layer, Activation) or high <= -2 * low or is_bounded(layer.curve):
        return False
    return abs(float(layer.curve(torch.tensor([high]))) - high) < high / 50
