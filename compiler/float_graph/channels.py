"""Rewriting splits, shuffles and concatenations, so that as few as possible cost a copy."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import torch

from compiler.float_graph.graph import FloatGraph
from compiler.float_graph.layers import (
    Activation,
    Affine,
    Convolution,
    Copy,
    Elementwise,
    Layer,
    Pad,
    op_of,
)
from compiler.ops.moves import Concat, Interleave, Select

BLOCK = 8
"""Parts that are multiples of this many channels waste few lanes on any core."""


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


def fold_selections(graph: FloatGraph) -> FloatGraph:
    """Split convolutions whose results are split, and let dense ones pick their own channels."""
    graph = _split_convolutions(graph)
    layers = []
    for layer in graph.layers:
        source = graph.by_name.get(layer.inputs[0])
        is_dense = isinstance(layer, Convolution) and layer.groups == 1
        if source and is_dense and isinstance(select := op_of(source), Select):
            assert isinstance(layer, Convolution)
            channels = graph.shapes[source.inputs[0]].channels
            if channels <= 2 * max(len(select.channels), BLOCK):
                blank = torch.zeros(len(layer.weight), channels, *layer.weight.shape[2:])
                weight = blank.index_add(1, torch.tensor(select.channels), layer.weight)
                layer = replace(layer, inputs=(*source.inputs, *layer.inputs[1:]), weight=weight)
        layers.append(layer)
    return graph.with_layers(layers)


def _split_convolutions(graph: FloatGraph) -> FloatGraph:
    readers = defaultdict(list)
    for layer in graph.layers:
        for name in layer.inputs:
            readers[name].append(op_of(layer))
    pieces: dict[str, dict[str, Sequence[int]]] = {}
    layers: list[Layer] = []
    aliases = {}
    for layer in graph.layers:
        op = op_of(layer)
        if _is_splittable(layer) and layer.name not in graph.outputs:
            assert isinstance(layer, Convolution)
            if parts := _partition(readers[layer.name], len(layer.weight)):
                pieces[layer.name] = {f"{layer.name}.{n}": part for n, part in enumerate(parts)}
                layers += [replace(layer.rows(x), name=n) for n, x in pieces[layer.name].items()]
                continue
        if isinstance(op, Select) and layer.inputs[0] in pieces:
            named = pieces[layer.inputs[0]].items()
            inputs = tuple(name for name, part in named if part[0] in op.channels)
            if len(inputs) == 1:
                aliases[layer.name] = inputs[0]
            layer = Copy.of(Concat(name=layer.name, inputs=inputs))
        elif isinstance(op, Concat):
            inputs = tuple(part for name in layer.inputs for part in pieces.get(name, [name]))
            layer = replace(layer, inputs=inputs)
        layers.append(layer)
    return graph.with_layers(layers, aliases)


def _is_splittable(layer: Layer | None) -> bool:
    return isinstance(layer, Convolution) and layer.groups == 1 and len(layer.inputs) == 1


def _partition(readers: Sequence[object], channels: int) -> Sequence[Sequence[int]]:
    """The parts that a layer's readers want apart; none if some need it whole."""
    selections = [op.channels for op in readers if isinstance(op, Select)]
    if not selections or not all(isinstance(op, Select | Concat) for op in readers):
        return []
    if any(chosen != tuple(range(chosen[0], chosen[-1] + 1)) for chosen in selections):
        # Nothing but whole selections may read a layer whose channels are dealt out of order.
        is_dealt = len({n for chosen in selections for n in chosen}) == sum(map(len, selections))
        return selections if is_dealt and len(selections) == len(readers) <= 4 else []
    cuts = {0, channels} | {n for chosen in selections for n in (chosen[0], chosen[-1] + 1)}
    is_tidy = len(cuts) <= 3 or all(cut % BLOCK == 0 for cut in cuts)
    return [range(*ends) for ends in pairwise(sorted(cuts))] if is_tidy else []
