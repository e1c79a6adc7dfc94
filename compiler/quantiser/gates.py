"""Squeeze-and-excite's gates, with a scale for each channel.

A gate has seven bits. Trained networks hold some channels nearly shut, at a few hundredths, and one
scale for all would leave those two or three levels. So the convolution that makes a gate takes its
curve too, and each channel of the product gets the scale that its two factors give it.
"""

from dataclasses import replace

import torch
from torch import Tensor

from compiler.float_graph.curves import varying_part
from compiler.float_graph.graph import FloatGraph
from compiler.float_graph.layers import Activation, Affine, Convolution, Curve, Layer, Multiply

OPEN = 127
"""The byte for a channel's most open gate."""
HEADROOM = 1.5


def shape_gates(graph: FloatGraph) -> FloatGraph:
    """Clamp what only a table reads, so that its entries go where its function varies.

    Where a gate can have scales of its own, move its curve into its convolution instead.
    """
    layers = dict(graph.by_name)
    for layer in graph.layers:
        source = layers.get(layer.inputs[-1])
        if isinstance(source, Affine) and graph.reads[source.name] == 1:
            if isinstance(layer, Multiply) and _is_free(layer, graph) and source.is_linear:
                layers[source.name] = replace(source, curve=layer.curve)
                layers[layer.name] = replace(layer, curve=None)
            elif isinstance(layer, Activation | Multiply) and layer.curve:
                layers[source.name] = source.clamped(*varying_part(layer.curve))
    return graph.with_layers(layers.values())


def gated(graph: FloatGraph) -> dict[str, str]:
    """Each product whose gate ``shape_gates`` moved, with that gate."""
    return {x.name: x.inputs[1] for x in graph.layers if isinstance(x, Multiply) and not x.curve}


def finest(curve: Curve) -> float:
    """The finest scale against the coarsest. Knots that span a sigmoid rise too fast for a 16th."""
    return 1 / 16 if max(map(abs, varying_part(curve))) <= 4 else 1 / 8


def openings(gate: Layer, peaks: Tensor) -> Tensor:
    """How far each channel's gate can open, from the most that calibration saw."""
    assert isinstance(gate, Affine) and gate.curve
    return (peaks * HEADROOM).clamp(finest(gate.curve), 1).log2().ceil().exp2()


def _is_free(layer: Multiply, graph: FloatGraph) -> bool:
    """Whether it is gated from 0 to 1, and read only by layers that take any scales."""
    readers = [x for x in graph.layers if isinstance(x, Convolution) and x.inputs[0] == layer.name]
    if not (layer.by_channel and layer.curve and len(readers) == graph.reads[layer.name]):
        return False
    values = layer.curve(torch.linspace(-8, 8, 65))
    is_flat = torch.allclose(layer.curve(torch.tensor([-100.0, 100.0])), values[[0, -1]], atol=1e-3)
    return bool(
        is_flat and values.min() >= 0 and values.max() <= 1 and values.diff().abs().max() < 0.063
    )
