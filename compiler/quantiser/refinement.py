"""Computing a hardswish more finely where one scale for all channels would ruin the result.

A table serves every channel alike, so its steps are set by the largest channel. MobileNetV3's stem
has channels sixty times smaller than that, which the next layer magnifies. But
``hardswish(x) = hardswish(min(x, 3)) + relu(x - 3)``: the table need only span -3 to 3, and the sum
can give each channel a gain of its own, which the next layer's weights undo.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from compiler.float_graph.folding import as_op, needed
from compiler.float_graph.layers import (
    HARDSWISH,
    Activation,
    Convolution,
    Elementwise,
    Layer,
    Samples,
    channel_peaks,
    evaluate,
)
from compiler.quantiser.calibration import HEADROOM

KNEE = 3.0
MAX_NOISE = 0.06
"""The error in a depthwise layer, relative to its spread, that is worth three more layers."""
MAX_CHANNELS = 32
"""The sum is a 1x1 convolution, whose cost grows with the square of this."""
MIN_PEAK = 1.0


def refine(
    layers: Sequence[Layer], inputs: Mapping[str, Samples], outputs: Sequence[str]
) -> list[Layer]:
    """The same function, with each hardswish that a depthwise layer is sensitive to split up."""
    by_name = {layer.name: layer for layer in layers}
    reads = [*outputs, *(name for layer in layers for name in layer.inputs)]
    splittable = {
        layer.name
        for layer in layers
        if isinstance(layer, Activation)
        and layer.curve is HARDSWISH
        and isinstance(source := by_name.get(layer.inputs[0]), Convolution)
        and (len(source.inputs), reads.count(source.name), source.low) == (1, 1, -KNEE)
        and source.high == torch.inf
        and len(source.weight) <= MAX_CHANNELS
    }
    refined = list(layers)
    readers = [layer.name for layer in layers if layer.inputs[0] in splittable]
    for layer, values in evaluate(needed(layers, readers), inputs):
        name = layer.inputs[0]
        if isinstance(layer, Convolution) and layer.depthwise and name in splittable:
            peaks = channel_peaks(values[name])
            if peaks.max() > 2 * KNEE and _noise(layer, peaks, values) > MAX_NOISE:
                gain = peaks.max() / (peaks * HEADROOM).clamp(MIN_PEAK, float(peaks.max()))
                refined = _split(refined, name, layer.name, gain)
                splittable.remove(name)
    return needed(refined, outputs)


def _noise(reader: Convolution, peaks: Tensor, values: Mapping[str, Samples]) -> float:
    """The error that rounding the reader's input makes, relative to the spread of its results."""
    step = (peaks.max() + KNEE) / 255
    # Dead channels often have huge weights, but a constant's rounding goes into the bias.
    variation = torch.stack([x.var((1, 2), correction=0) for x in values[reader.inputs[0]]]).mean(0)
    noise = reader.weight.square().sum((1, 2, 3)) * variation.clamp(max=step**2 / 12)
    return float(noise.mean().sqrt() / torch.stack([x.std() for x in values[reader.name]]).mean())


def _split(layers: Sequence[Layer], name: str, reader: str, gain: Tensor) -> list[Layer]:
    """Give ``reader`` a finer version of the hardswish ``name``. Other readers keep the old."""
    by_name = {layer.name: layer for layer in layers}
    activation = by_name[name]
    source, depthwise = by_name[activation.inputs[0]], by_name[reader]
    assert isinstance(source, Convolution) and isinstance(depthwise, Convolution)
    gains, zeros = gain.view(-1, 1, 1, 1), torch.zeros_like(gain)
    curved = replace(activation, name=f"{name}.curved")
    straight = replace(
        source,
        name=f"{name}.straight",
        weight=source.weight * gains,
        bias=(source.bias - KNEE) * gain,
        low=0,
    )
    fine = Elementwise(
        name=f"{name}.fine", inputs=(curved.name, straight.name), weight=gain, bias=zeros
    )
    coarse = Elementwise(name=name, inputs=(fine.name,), weight=1 / gain, bias=zeros)
    replacements: dict[str, list[Layer]] = {
        source.name: [replace(source, high=KNEE)],
        name: [curved, straight, as_op(fine), as_op(coarse)],
        reader: [replace(depthwise, inputs=(fine.name,), weight=depthwise.weight / gains)],
    }
    return [new for layer in layers for new in replacements.get(layer.name, [layer])]
