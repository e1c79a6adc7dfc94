"""Folding a picture's preparation into the first layer, so that the core takes its own bytes."""

from dataclasses import replace

from torch import Tensor

from compiler.errors import UserError
from compiler.float_graph.folding import as_convolution
from compiler.float_graph.graph import FloatGraph
from compiler.float_graph.layers import Convolution, Elementwise, Layer
from compiler.graph import Quantisation
from compiler.preparation import Preparation


def read_through_convolution(graph: FloatGraph) -> FloatGraph:
    """Leave only plain dense convolutions reading the input, whose quantisation is already set."""
    copy = Elementwise.identity(f"{graph.input}.copy", graph.input, graph.input_shape.channels)
    layers: list[Layer] = [as_convolution(copy)]
    for layer in graph.layers:
        kept = int(isinstance(layer, Convolution) and layer.groups == layer.dilation == 1)
        rest = (copy.name if name == graph.input else name for name in layer.inputs[kept:])
        layers.append(replace(layer, inputs=(*layer.inputs[:kept], *rest)))
    return graph.with_layers(layers)


def read_pixels(graph: FloatGraph, preparation: Preparation) -> tuple[FloatGraph, Quantisation]:
    """The graph for RGB pixels from 0 to 1 less their mean, and what their bytes then stand for.

    The deviation goes into the weights. The mean is the zero point, and so the padding's colour.
    """
    mean, std = preparation.tensors(graph.input_shape.channels)
    if mean.min() < 0 or mean.max() > 255:
        raise UserError("the mean that is taken from each pixel must be from 0 to 255")

    def as_rgb(tensor: Tensor) -> Tensor:
        return tensor.flip(-3) if preparation.bgr else tensor

    def prepared(layer: Layer) -> Layer:
        if not isinstance(layer, Convolution) or layer.inputs[0] != graph.input:
            return layer
        weight = layer.weight / std
        bias = layer.bias + (weight * (mean.round() - mean)).sum((1, 2, 3))
        return replace(layer, weight=as_rgb(weight * 255), bias=bias)

    graph = read_through_convolution(graph)
    zeros = tuple(as_rgb(mean).round().int().flatten().tolist())
    return graph.with_layers(map(prepared, graph.layers)), Quantisation(1 / 255, zeros)
