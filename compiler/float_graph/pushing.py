"""Bringing a norm or an activation to the convolutions that can hold it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from compiler.float_graph.graph import FloatGraph
from compiler.float_graph.layers import (
    Activation,
    Affine,
    Elementwise,
    Layer,
    Pad,
    op_of,
)
from compiler.ops.moves import Concat, Interleave


def push_through_copies(graph: FloatGraph) -> FloatGraph:
    """Move norms and activations ahead of a concatenation, into the layers that feed it."""
    layers: dict[str, Layer] = {}
    shapes, reads = dict(graph.shapes), graph.reads.copy()

    def parts_of(name: str) -> Sequence[str]:
        layer = layers.get(name)
        crops = isinstance(layer, Pad) and max(layer.padding) <= 0
        return (
            layer.inputs
            if layer and (crops or isinstance(op_of(layer), Concat | Interleave))
            else ()
        )

    def can_take(name: str) -> bool:
        if parts := parts_of(name):
            return reads[name] == 1 and all(map(can_take, parts))
        return (
            reads[name] == 1 and isinstance(layer := layers.get(name), Affine) and layer.is_linear
        )

    def push(step: Activation | Elementwise) -> None:
        if parts := parts_of(source := step.inputs[0]):
            widths = [shapes[part].channels for part in parts]
            names = tuple(f"{step.name}.{index}" for index in range(len(parts)))
            for name, part, stop in zip(names, parts, accumulate(widths), strict=True):
                own = replace(step, name=name, inputs=(part,))
                if isinstance(own, Elementwise) and isinstance(op_of(layers[source]), Concat):
                    own = own.rows(range(stop - shapes[part].channels, stop))
                shapes[name], reads[name] = shapes[part], 1
                push(own)
            layers[step.name] = replace(layers[source], name=step.name, inputs=names)
        else:
            layers[step.name] = step

    for layer in graph.layers:
        is_step = isinstance(layer, Activation | Elementwise) and len(layer.inputs) == 1
        if is_step and can_take(layer.inputs[0]):
            assert isinstance(layer, Activation | Elementwise)
            push(layer)
        else:
            layers[layer.name] = layer
    return graph.with_layers(layers.values())
