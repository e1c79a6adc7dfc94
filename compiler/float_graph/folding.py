"""Folding norms, activations, adds and padding into convolutions, until each layer is one op."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from operator import add

import torch

from compiler.float_graph.curves import as_line, compose, is_like_relu
from compiler.float_graph.graph import FloatGraph
from compiler.float_graph.layers import (
    Activation,
    Affine,
    Convolution,
    Elementwise,
    Layer,
    Multiply,
    Pad,
    op_of,
)
from compiler.float_graph.pushing import push_through_copies
from compiler.lowering.window import MAX_KERNEL, MAX_PADDING
from compiler.ops.moves import Upsample

FEW_CHANNELS = 16
"""Up to this many channels are one tile of the array, so a dense layer is as cheap as any."""


def fold(graph: FloatGraph) -> FloatGraph:
    for step in (_join_curves, _straighten, push_through_copies, _fold_forward, _fold_back):
        graph = step(graph)
    return graph.with_layers(op for layer in graph.layers for op in as_ops(layer, graph))


def as_ops(layer: Layer, graph: FloatGraph) -> Iterator[Layer]:
    """What found nothing to fold into becomes a convolution of its own."""
    if isinstance(layer, Elementwise):
        yield as_convolution(layer)
    elif isinstance(layer, Pad):
        yield from _padding_convolutions(layer, graph.shapes[layer.name].channels)
    else:
        yield layer


def as_convolution(layer: Elementwise) -> Convolution:
    if len(layer.weight) <= FEW_CHANNELS:
        return Convolution(**{**vars(layer), "weight": layer.weight.diag()[:, :, None, None]})
    weight = layer.weight.view(-1, 1, 1, 1)
    return Convolution(**{**vars(layer), "weight": weight}, groups=len(weight))


def _padding_convolutions(layer: Pad, channels: int) -> Iterator[Convolution]:
    """A kernel with a single one in it crops, by as much as its size allows at a time."""
    source, widths, most = layer.inputs[0], torch.tensor(layer.padding), MAX_KERNEL // 2
    while source != layer.name:
        step = widths.clamp(-most, most)
        widths = widths - step
        name = f"{source}.padded" if widths.any() else layer.name
        weight = torch.nn.functional.pad(torch.ones(channels, 1, 1, 1), (-step).relu().tolist())
        yield Convolution(
            name=name,
            inputs=(source,),
            weight=weight,
            bias=torch.zeros(channels),
            groups=channels,
            padding=tuple(step.relu().tolist()),
        )
        source = name


def _join_curves(graph: FloatGraph) -> FloatGraph:
    """A function of a function is one function. A line at either end may fold for nothing."""
    layers: dict[str, Layer] = {}
    for layer in graph.layers:
        inner = layers.get(layer.inputs[-1])
        if isinstance(layer, Activation | Multiply) and isinstance(inner, Activation):
            line = as_line(inner.curve)
            is_shared = graph.reads[inner.name] > 1
            folds = line and (is_shared or line.high == -line.low == torch.inf)
            if layer.curve and not folds and (isinstance(layer, Multiply) or not is_shared):
                inputs = (*layer.inputs[:-1], *inner.inputs)
                layer = replace(layer, inputs=inputs, curve=compose(layer.curve, inner.curve))
        layers[layer.name] = layer
    return graph.with_layers(layers.values())


def _straighten(graph: FloatGraph) -> FloatGraph:
    """Curves that are clamped lines need no table."""
    layers, aliases = [], dict[str, str]()
    for layer in graph.layers:
        if isinstance(layer, Activation) and (line := as_line(layer.curve)):
            if line == (1, 0, -torch.inf, torch.inf):
                aliases[layer.name] = aliases.get(layer.inputs[0], layer.inputs[0])
            ones = torch.ones(graph.shapes[layer.name].channels)
            layer = Elementwise(
                name=layer.name,
                inputs=layer.inputs,
                weight=ones * line.gain,
                bias=ones * line.offset,
                low=line.low,
                high=line.high,
            )
        layers.append(layer)
    # An output must be some layer's result.
    kept = {name for name in graph.outputs if aliases.get(name) == graph.input}
    return graph.with_layers(layers, {k: v for k, v in aliases.items() if k not in kept})


def _fold_forward(graph: FloatGraph) -> FloatGraph:
    """Fold padding into the convolution after it, and doubling into the add after it."""
    layers = []
    for layer in graph.layers:
        source = graph.by_name.get(layer.inputs[0])
        if isinstance(layer, Convolution) and isinstance(source, Pad):
            padding = tuple(map(add, layer.padding, source.padding))
            if min(source.padding) >= 0 and max(padding) <= MAX_PADDING:
                layer = replace(layer, inputs=source.inputs, padding=padding)
        elif isinstance(layer, Elementwise) and len(layer.inputs) == 2:
            for fine, coarse in layer.inputs[::-1], layer.inputs:
                if not layer.upsample and (halved := _before_doubling(coarse, graph.by_name)):
                    layer = replace(layer, inputs=(fine, halved), upsample=True)
        layers.append(layer)
    return graph.with_layers(layers)


def _before_doubling(name: str, layers: Mapping[str, Layer]) -> str | None:
    layer = layers.get(name)
    if isinstance(layer, Pad) and layer.padding[::2] == (0, 0) and {*layer.padding} <= {0, -1}:
        layer = layers.get(layer.inputs[0])
    is_doubling = isinstance(op := op_of(layer), Upsample) and op.factors == (2, 2)
    return layer.inputs[0] if layer and is_doubling else None


def _fold_back(graph: FloatGraph) -> FloatGraph:
    """Fold each step into a layer before it that nothing else reads."""
    reads = Counter(graph.reads)
    layers: dict[str, Layer] = {}
    aliases: dict[str, str] = {}
    for layer in graph.layers:
        layer = replace(layer, inputs=tuple(aliases.get(name, name) for name in layer.inputs))
        private = {
            name: source
            for name in layer.inputs
            if reads[name] == 1 and isinstance(source := layers.get(name), Affine)
        }
        if merged := _merged(layer, private):
            # It moves to the end, as a residual may have been computed since.
            del layers[merged.name]
            layers[merged.name] = merged
            aliases[layer.name] = merged.name
            reads[merged.name] = reads[layer.name]
            continue
        source = private.get(layer.inputs[0])
        if isinstance(source, Elementwise) and isinstance(layer, Convolution):
            layer = _after_scaling(layer, source)
        layers[layer.name] = layer
    return graph.with_layers(layers.values(), aliases)


def _merged(step: Layer, private: Mapping[str, Affine]) -> Affine | None:
    source = private.get(step.inputs[0])
    if isinstance(step, Activation):
        fits = source and source.is_linear and is_like_relu(step.curve)
        return replace(source, curve=step.curve) if source and fits else None
    if not isinstance(step, Elementwise):
        return None
    if len(step.inputs) == 2:
        for name, residual in [step.inputs] if step.upsample else [step.inputs, step.inputs[::-1]]:
            source = private.get(name)
            is_depthwise = isinstance(source, Convolution) and source.depthwise
            if source and len(source.inputs) == 1 and not source.clamps and not is_depthwise:
                return replace(source, inputs=(*source.inputs, residual), upsample=step.upsample)
        return None
    if source and ((step.weight != 1).any() or step.bias.any()):
        if not source.is_linear:
            return None
        gain = step.weight.view(-1, *[1] * (source.weight.dim() - 1))
        bias = source.bias * step.weight + step.bias
        source = replace(source, weight=source.weight * gain, bias=bias)
    return source and source.clamped(step.low, step.high)


def _after_scaling(layer: Convolution, before: Elementwise) -> Convolution:
    """Take in a scaling that comes before, unless its offset would reach the padding."""
    if not before.is_linear or layer.groups > 1 or (any(layer.padding) and before.bias.any()):
        return layer
    return replace(
        layer,
        inputs=before.inputs,
        weight=layer.weight * before.weight.view(-1, 1, 1),
        bias=layer.bias + layer.weight.sum((2, 3)) @ before.bias,
    )
