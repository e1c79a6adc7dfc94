"""Compiling a model that takes one tensor: a classifier, a backbone or the like."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import torch

from compiler.float_graph.graph import FloatGraph
from compiler.float_graph.layers import Average, Convolution, Layer
from compiler.floats import plain_floats
from compiler.graph import Graph, Shape
from compiler.quantiser import quantise
from compiler.quantiser.calibration import choose_samples
from compiler.quantiser.fitting import check_fits
from compiler.readers.reading import Reading
from rtl.config import Target

MAX_AVERAGED = 4096
"""Pixels in one global average. A block of so many fits any core's scratchpad but the smallest."""
MAX_ON_CHIP = 200_000
"""A larger map would be read back from memory to be averaged, but for its rows' means."""
LONGEST_SIDE = 1024
"""Of a map whose rows are averaged one by one."""


@dataclass(frozen=True, kw_only=True)
class Signature:
    """How the model's tensors map to the graph's values. Sizes are those of one sample."""

    input_sizes: tuple[int, ...]
    outputs: tuple[tuple[str, tuple[int, ...]], ...]
    """Each output's value and sizes; with a tail, those of what the tail takes."""
    nesting: Any
    """What the model returns, with each output's index in its place."""
    channels_last: bool = False
    tail: dict[str, Any] | None = None
    """The fields of a ``Tail``, unless the graph's outputs are the model's."""


class QuantisedNetwork(NamedTuple):
    graph: Graph
    signature: Signature
    errors: dict[str, float]


@plain_floats()
def quantise_network(reading: Reading, batch: torch.Tensor, target: Target) -> QuantisedNetwork:
    cut = reading.cut(raw=False)
    check_fits(cut.graph.layers, target)
    samples = [reading.to_map(batch[n]) for n in choose_samples(len(batch), reading.sizes)]
    reading.verify(samples, cut)
    graph = cut.graph.with_layers(
        x for layer in cut.graph.layers for x in _staged(layer, cut.graph)
    )
    quantised = quantise(graph, samples)

    plain = cut.plain_outputs()
    signature = Signature(
        input_sizes=reading.sizes,
        outputs=plain or tuple((name, graph.shapes[name]) for name in graph.outputs),
        nesting=reading.nesting,
        channels_last=reading.channels_last,
        tail=None if plain else asdict(cut.tail),
    )
    return QuantisedNetwork(quantised.graph, signature, quantised.errors)


def _is_large(shape: Shape) -> bool:
    pixels = shape.rows * shape.columns
    return pixels > MAX_AVERAGED or (pixels > 1024 and pixels * shape.channels > MAX_ON_CHIP)


def _staged(layer: Layer, graph: FloatGraph) -> Iterator[Layer]:
    """A large map's mean comes from its rows' means. A very long map is first halved."""
    shape = graph.shapes[layer.inputs[0]]
    while isinstance(layer, Average) and _is_large(shape):
        channels, rows, columns = shape
        stage: Layer
        if max(rows, columns) > LONGEST_SIDE:
            shape = Shape(channels, -(-rows // 2), -(-columns // 2))
            gain = shape.rows * shape.columns / (rows * columns)
            stage = Convolution(
                name=f"{layer.name}.{shape.rows}x{shape.columns}",
                inputs=layer.inputs,
                weight=torch.full((channels, 1, 2, 2), gain),
                bias=torch.zeros(channels),
                groups=channels,
                stride=2,
                padding=(0, columns % 2, 0, rows % 2),
            )
        else:
            stage = replace(layer, name=f"{layer.name}.rows", by_row=True)
            shape = stage.shape(shape)
        yield stage
        layer = replace(layer, inputs=(stage.name,))
    yield layer
