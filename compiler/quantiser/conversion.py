"""Turning each float layer into ops, fitted to what the ops before it really give."""

from collections.abc import Mapping
from dataclasses import replace
from math import floor, log2
from typing import Any

import torch
from torch import Tensor

from compiler.float_graph.graph import FloatGraph, Samples, apply
from compiler.float_graph.layers import (
    Activation,
    Average,
    Convolution,
    Copy,
    Curve,
    Layer,
    Multiply,
)
from compiler.graph import Op, Quantisation
from compiler.ops.convolution import (
    MAX_SHIFT,
    ChannelScale,
    Conv,
    Depthwise,
    GlobalAverage,
    Kernel,
    Product,
)
from compiler.ops.moves import Upsample
from compiler.ops.table import Table
from compiler.quantiser import gates
from compiler.quantiser.knots import MAX_CURVE_SHIFT, best_fit, best_gate_fit
from compiler.quantiser.rounding import MAX_WEIGHT, round_convolution
from compiler.quantiser.survey import Survey

BYTES = torch.arange(256)


class Conversion:
    """The ops so far, and the bytes that they give on the calibration samples."""

    def __init__(
        self,
        graph: FloatGraph,
        known: dict[str, Quantisation],
        surveys: Mapping[str, Survey],
        samples: Samples,
    ) -> None:
        self._known, self._surveys, self._gates = known, surveys, gates.gated(graph).values()
        self.values = {graph.input: samples}
        self.ops: list[Op] = []

    def add(self, layer: Layer, real: Mapping[str, Samples]) -> None:
        for op in self._ops(layer, real):
            self.ops.append(op)
            self.values[op.name] = apply(op.golden, op.inputs, self.values)

    def _ops(self, layer: Layer, real: Mapping[str, Samples]) -> list[Op]:
        source, target = self._known[layer.inputs[0]], self._known[layer.name]
        names: dict[str, Any] = {"name": layer.name, "inputs": layer.inputs}
        zeros = {"input_zero": source.zero, "output_zero": target.zero}
        match layer:
            case Convolution():
                return [self._convolution(layer, real[layer.inputs[0]])]
            case Copy():
                return [replace(layer.op, **names)]
            case Activation():
                return [
                    Table(
                        **names,
                        table=target.quantise(layer.curve(source.dequantise(BYTES)).nan_to_num()),
                    )
                ]
            case Average():
                gain = _ratio(source, target)
                return [GlobalAverage(**names, **zeros, gain=gain, by_row=layer.by_row)]
            case Multiply(curve=None):
                gate = self._known[layer.inputs[1]]
                shift = round(log2((target.scales / source.scales / gate.scales).max()))
                return [ChannelScale(**names, **zeros, shift=shift)]
            case Multiply(curve=curve) if curve:
                return self._product(layer, curve)
        raise TypeError(layer)

    def _product(self, layer: Multiply, curve: Curve) -> list[Op]:
        (first, second), gate = layer.inputs, f"{layer.name}.gate"
        source, target = self._known[first], self._known[layer.name]
        factors = curve(self._known[second].dequantise(BYTES)).nan_to_num()
        # The gate's scale takes up what the shift cannot, and leaves its largest within a weight.
        ratio = _ratio(target, source)
        room = ratio * MAX_WEIGHT / (float(factors.abs().max()) or 1)
        shift = min(max(floor(log2(room)), 0), MAX_SHIFT)
        self._known[gate] = Quantisation(ratio / 2**shift, 0)
        table = (factors * 2**shift / ratio).round().clamp(-MAX_WEIGHT, MAX_WEIGHT).to(torch.int8)
        ops: list[Op] = [Table(name=gate, inputs=(second,), table=table.view(torch.uint8))]
        is_gate = layer.by_channel and table.min() >= 0
        if layer.by_channel and not is_gate:
            _, rows, columns = self.values[first][0].shape
            ops.append(Upsample(name=f"{gate}s", inputs=(gate,), factors=(rows, columns)))
        product = (ChannelScale if is_gate else Product)(
            name=layer.name,
            inputs=(first, ops[-1].name),
            input_zero=source.zero,
            output_zero=target.zero,
            shift=shift,
        )
        return [*ops, product]

    def _convolution(self, layer: Convolution, real: Samples) -> Kernel:
        source, target = self._known[layer.inputs[0]], self._known[layer.name]
        scales = target.scales.flatten().expand(len(layer.weight))
        coarsest = replace(target, scale=float(scales.max()))
        low, high = (
            coarsest.quantise(torch.tensor([layer.low, layer.high])).flatten()[[0, -1]].tolist()
        )
        fields: dict[str, Any] = {"low": low, "high": high}
        if layer.curve:
            step, curve_fields = self._curve(layer.name, layer.curve, scales)
            fields |= curve_fields
            scales = torch.full_like(scales, step)
        if isinstance(target.zero, tuple):
            # The bias can hold what the one zero point cannot.
            layer = replace(layer, bias=layer.bias + target.zeros.flatten() * scales)
            target = replace(target, zero=0)
        if isinstance(source.zero, tuple):
            fields["channel_zeros"] = source.zero
        else:
            fields["input_zero"] = source.zero
        if layer.inputs[1:]:
            fields |= {
                "residual_zero": self._known[layer.inputs[1]].zero,
                "upsample": layer.upsample,
            }
        is_depthwise = layer.depthwise and not layer.inputs[1:]
        fields |= {} if is_depthwise else {"groups": layer.groups}
        return (Depthwise if is_depthwise else Conv)(
            **round_convolution(
                layer, real, self.values[layer.inputs[0]], source, scales
            )._asdict(),
            **fields,
            name=layer.name,
            inputs=layer.inputs,
            stride=layer.stride,
            padding=layer.padding,
            dilation=layer.dilation,
            output_zero=target.zero,
        )

    def _curve(self, name: str, curve: Curve, scales: Tensor) -> tuple[float, dict[str, Any]]:
        """The step of the curve's argument, and the op's fields."""
        if is_gate := name in self._gates:
            unit = gates.finest(curve) / gates.OPEN
            fit = best_gate_fit(curve, self._surveys[name].arguments, unit)
        else:
            room = MAX_CURVE_SHIFT - round(log2(scales.max() / scales.min()))
            steps = (float(scales.min()) / 2**n for n in range(room + 1))
            fit = best_fit(curve, self._surveys[name].arguments, steps)
            unit = fit.step
        shifts = (scales / unit).log2().round().to(torch.uint8)
        fields = {"curve": fit.knots, "rectify": not is_gate, "curve_shift": shifts}
        return fit.step, fields | {"high": gates.OPEN} if is_gate else fields


def _ratio(first: Quantisation, second: Quantisation) -> float:
    """Of two values' scales, which is the same in every channel."""
    return float(first.scales.max() / second.scales.max())
