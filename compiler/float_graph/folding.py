"""Folding batch norms, adds and ReLUs into the convolutions before them."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import torch

from compiler.float_graph.layers import (
    Activation,
    Affine,
    Convolution,
    Elementwise,
    Excite,
    Join,
    Layer,
)
from compiler.graph import Shape
from compiler.readers.tracing import Traced


def fuse(traced: Traced) -> tuple[list[Layer], list[str]]:
    """Layers that each are one op, and the names that the outputs then have."""
    outputs = [value.name for value in traced.outputs]
    layers = needed(traced.layers, outputs)
    readers = Counter([*outputs, *(name for layer in layers for name in layer.inputs)])
    fused: dict[str, Layer] = {}
    renamed: dict[str, str] = {}

    def rename(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(renamed.get(name, name) for name in names)

    for layer in layers:
        layer = replace(layer, inputs=rename(layer.inputs))
        private = {
            name: source
            for name in layer.inputs
            if readers[name] == 1 and isinstance(source := fused.get(name), Affine)
        }
        if isinstance(layer, Elementwise) and (merged := _merge(layer, private)):
            # It moves to the end, as a residual may have been computed since.
            del fused[merged.name]
            fused[merged.name] = merged
            renamed[layer.name] = merged.name
            readers[merged.name] = readers[layer.name]
            continue
        if isinstance(layer, Activation | Excite) and (source := private.get(layer.inputs[-1])):
            low, high = max(source.low, layer.curve.low), min(source.high, layer.curve.high)
            fused[source.name] = replace(source, low=low, high=high)
        fused[layer.name] = layer
    separated = _separate_joins(list(fused.values()), traced.shapes)
    return [as_op(layer) for layer in separated], list(rename(outputs))


def read_through_convolution(layers: Sequence[Layer], source: str, channels: int) -> list[Layer]:
    """Leave only dense convolutions reading ``source``, whose quantisation is already set."""
    copy = Elementwise.identity(f"{source}.copy", source, channels)
    rewired = []
    for layer in layers:
        kept = 1 if isinstance(layer, Convolution) and not layer.depthwise else 0
        rest = (copy.name if name == source else name for name in layer.inputs[kept:])
        rewired.append(replace(layer, inputs=(*layer.inputs[:kept], *rest)))
    is_read = any(copy.name in layer.inputs for layer in rewired)
    return [as_op(copy), *rewired] if is_read else rewired


def needed(layers: Sequence[Layer], outputs: Collection[str]) -> list[Layer]:
    names = set(outputs)
    for layer in reversed(layers):
        if layer.name in names:
            names.update(layer.inputs)
    return [layer for layer in layers if layer.name in names]


def _merge(step: Elementwise, private: Mapping[str, Affine]) -> Affine | None:
    """One of the layers that only ``step`` reads, with ``step`` folded into it."""
    if len(step.inputs) == 2:
        for name, residual in [step.inputs] if step.upsample else [step.inputs, step.inputs[::-1]]:
            source = private.get(name)
            is_depthwise = isinstance(source, Convolution) and source.depthwise
            if source and len(source.inputs) == 1 and not source.clamps and not is_depthwise:
                return replace(source, inputs=(*source.inputs, residual), upsample=step.upsample)
        return None

    source = private.get(step.inputs[0])
    if source is None:
        return None
    if step.clamps:
        low, high = (min(max(bound, step.low), step.high) for bound in (source.low, source.high))
        return replace(source, low=low, high=high)
    if source.clamps or len(source.inputs) == 2:
        return None
    gain = step.weight.view(-1, *[1] * (source.weight.dim() - 1))
    return replace(source, weight=source.weight * gain, bias=source.bias * step.weight + step.bias)


def _separate_joins(layers: Sequence[Layer], shapes: Mapping[str, Shape]) -> list[Layer]:
    """Copy what a concatenation could not have written straight into its place."""
    free = {layer.name for layer in layers if not isinstance(layer, Join)}
    result: list[Layer] = []
    for layer in layers:
        if isinstance(layer, Join):
            parts = list(layer.inputs)
            for index, name in enumerate(layer.inputs):
                if name not in free:
                    parts[index] = f"{layer.name}.part{index}"
                    result.append(Elementwise.identity(parts[index], name, shapes[name].channels))
                free.discard(name)
            layer = replace(layer, inputs=tuple(parts))
        result.append(layer)
    return result


def as_op(layer: Layer) -> Layer:
    """An elementwise step that found nothing to fold into becomes a 1x1 convolution."""
    if not isinstance(layer, Elementwise):
        return layer
    return Convolution(**{**vars(layer), "weight": torch.diag(layer.weight)[:, :, None, None]})
