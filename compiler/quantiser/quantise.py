"""Turning float layers into ops, each fitted to what the ops before it really give."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import floor, log2
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from compiler.errors import UserError
from compiler.float_graph.layers import (
    Activation,
    Average,
    Convolution,
    Curve,
    Excite,
    Join,
    Layer,
    Maximum,
    Samples,
    apply,
    evaluate,
    keep_only,
)
from compiler.graph import Graph, Op, Quantisation
from compiler.ops.convolution import (
    MAX_SHIFT,
    ChannelScale,
    Conv,
    Depthwise,
    GlobalAverage,
    Kernel,
)
from compiler.ops.moves import Concat
from compiler.ops.pool import MaxPool
from compiler.ops.table import Table
from compiler.quantiser.rounding import MAX_WEIGHT, round_convolution

MAX_OUTPUT_ERROR = 0.5
"""An output whose relative error is above this no longer tracks the float model."""


@dataclass
class Quantiser:
    """A graph under construction, with the calibration samples as both versions compute them."""

    ops: list[Op] = field(default_factory=list)
    quantisation: dict[str, Quantisation] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)
    real: dict[str, Samples] = field(default_factory=dict)
    quantised: dict[str, Samples] = field(default_factory=dict)
    channel_zeros: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """For inputs that have a zero point for each channel."""

    def add_layers(self, layers: Sequence[Layer], outputs: Sequence[str]) -> None:
        """Quantise layers that read the samples held here; then hold those of ``outputs``."""
        inputs, self.real = self.real, {}
        for layer, real in evaluate(layers, inputs):
            keep_only(self.quantised, {*real, *outputs})
            for op in self._lower(layer, real):
                self.add_op(op)
            self.errors[layer.name] = relative_error(self.dequantised(layer.name), real[layer.name])
            if layer.name in outputs:
                self.real[layer.name] = real[layer.name]

    def add_op(self, op: Op) -> None:
        self.ops.append(op)
        self.quantised[op.name] = apply(op.golden, op.inputs, self.quantised)

    def dequantised(self, name: str) -> Iterator[torch.Tensor]:
        return map(self.quantisation[name].dequantise, self.quantised[name])

    def check_tracks(self, outputs: Sequence[str], results: Sequence[Any]) -> None:
        """Refuse outputs that are far from what the user's own module returned for each sample."""
        by_output = zip(*map(tree_leaves, results), strict=True)
        for name, expected in zip(outputs, by_output, strict=True):
            error = relative_error(self.dequantised(name), list(expected))
            if not error <= MAX_OUTPUT_ERROR:
                lost = (x for x, loss in self.errors.items() if loss > MAX_OUTPUT_ERROR / 2)
                raise UserError(
                    f"the INT8 model does not track the float model: {name} is off by {error:.0%} "
                    f"on the calibration inputs, and the loss grows large at {next(lost, name)}"
                )

    def graph(self, inputs: Sequence[str], outputs: Sequence[str]) -> Graph:
        return Graph(
            inputs=tuple(inputs),
            ops=tuple(self.ops),
            outputs=tuple(dict.fromkeys(outputs)),
            quantisation=self.quantisation,
        )

    def _lower(self, layer: Layer, real: Mapping[str, Samples]) -> list[Op]:
        match layer:
            case Convolution():
                return [self._convolution(layer, real[layer.inputs[0]])]
            case Average():
                return [self._average(layer)]
            case Join():
                return [Concat(name=layer.name, inputs=layer.inputs)]
            case Maximum():
                return [MaxPool(**vars(layer))]
            case Activation():
                target = self.quantisation[layer.name]
                return [self._table(layer.name, layer.inputs[0], layer.curve, target)]
            case Excite():
                return self._excite(layer)
        raise TypeError(layer)

    def _table(self, name: str, source: str, curve: Curve, target: Quantisation) -> Table:
        results = curve.function(self.quantisation[source].dequantise(torch.arange(256)))
        return Table(name=name, inputs=(source,), table=target.quantise(results))

    def _excite(self, layer: Excite) -> list[Op]:
        source, target = self.quantisation[layer.inputs[0]], self.quantisation[layer.name]
        # The gate's scale takes up what the shift cannot, and leaves a gate of 1 within a weight.
        ratio = target.scale / source.scale
        shift = min(max(floor(log2(ratio * MAX_WEIGHT)), 0), MAX_SHIFT)
        gate = f"{layer.name}.gate"
        self.quantisation[gate] = Quantisation(ratio / 2**shift, 0)
        table = self._table(gate, layer.inputs[1], layer.curve, self.quantisation[gate])
        product = ChannelScale(
            name=layer.name,
            inputs=(layer.inputs[0], gate),
            input_zero=source.zero,
            output_zero=target.zero,
            shift=shift,
        )
        return [replace(table, table=table.table.clamp(max=MAX_WEIGHT)), product]

    def _convolution(self, layer: Convolution, real: Samples) -> Kernel:
        name = layer.inputs[0]
        source, target = self.quantisation[name], self.quantisation[layer.name]
        channel_zeros = self.channel_zeros.get(name, ())
        zeros = torch.tensor(channel_zeros or (source.zero,))
        rounded = round_convolution(
            layer, real, self.quantised[name], zeros, source.scale, target.scale
        )
        low, high = target.quantise(torch.tensor([layer.low, layer.high])).tolist()
        fields = {
            **rounded._asdict(),
            "name": layer.name,
            "inputs": layer.inputs,
            "stride": layer.stride,
            "padding": layer.padding,
            "input_zero": source.zero,
            "output_zero": target.zero,
            "low": low,
            "high": high,
        }
        if layer.depthwise:
            return Depthwise(**fields)
        if len(layer.inputs) == 2:
            fields |= {
                "residual_zero": self.quantisation[layer.inputs[1]].zero,
                "upsample": layer.upsample,
            }
        return Conv(**fields, channel_zeros=channel_zeros)

    def _average(self, layer: Average) -> GlobalAverage:
        source, target = self.quantisation[layer.inputs[0]], self.quantisation[layer.name]
        return GlobalAverage(
            name=layer.name,
            inputs=layer.inputs,
            input_zero=source.zero,
            output_zero=target.zero,
            gain=source.scale / target.scale,
        )


def relative_error(found: Iterable[torch.Tensor], expected: Samples) -> float:
    """The root-mean-square error, as a share of the expected values' standard deviation."""
    count = sum(map(torch.numel, expected))
    pairs = zip(found, expected, strict=True)
    error = sum(float(torch.dist(x.flatten(), y.flatten())) ** 2 for x, y in pairs) / count
    square = sum(float(sample.norm()) ** 2 for sample in expected) / count
    mean = sum(float(sample.sum()) for sample in expected) / count
    # Values that hardly vary are measured against a hundredth of their size.
    variance = max(square - mean**2, square / 100**2)
    return (error / variance) ** 0.5 if variance else error**0.5
