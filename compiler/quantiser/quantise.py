"""Turning float layers into ops, each fitted to what the ops before it really give."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from math import floor, log2
from typing import Any, NamedTuple

import torch
from tqdm import tqdm

from compiler.float_graph.curves import varying_part
from compiler.float_graph.graph import FloatGraph, Samples, apply, keep_only
from compiler.float_graph.layers import (
    Activation,
    Affine,
    Average,
    Convolution,
    Copy,
    Layer,
    Multiply,
)
from compiler.graph import Graph, Op, Quantisation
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
from compiler.preparation import Preparation
from compiler.quantiser.calibration import Calibration, calibrate
from compiler.quantiser.guard import Loss, judge
from compiler.quantiser.knots import MAX_CURVE_SHIFT, best_fit
from compiler.quantiser.pixels import read_pixels, read_through_convolution
from compiler.quantiser.rounding import MAX_WEIGHT, round_convolution
from compiler.readers.reading import plain_floats

PROGRESS = "quantising: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
_BYTES = torch.arange(256)


class Quantised(NamedTuple):
    graph: Graph
    errors: dict[str, float]
    """Each layer's error against float, as a share of its standard deviation."""
    real: dict[str, Samples]
    quantised: dict[str, Samples]
    """The outputs on the calibration samples, in float and as bytes."""


class Given(NamedTuple):
    """An input that earlier ops have made."""

    quantisation: Quantisation
    samples: Samples


@plain_floats()
def quantise(
    graph: FloatGraph,
    samples: Samples,
    *,
    input: Preparation | Given | None = None,
    fixed: Mapping[str, Quantisation] | None = None,
    uniform: Collection[Sequence[str]] = (),
) -> Quantised:
    """Quantise a graph for samples of (channels, rows, columns), or refuse if too much is lost.

    With a ``Preparation``, the samples and the result's input are RGB bytes. ``fixed`` dictates
    the quantisation of outputs that ``tap`` made. Each list of names in ``uniform`` gets a single
    scale and zero point.
    """
    graph, fixed = _narrow_tables(graph), dict(fixed or {})
    if isinstance(input, Preparation):
        graph, meaning = read_pixels(graph, input)
        input, samples = Given(meaning, samples), [meaning.dequantise(x) for x in samples]
    elif input:
        graph = read_through_convolution(graph)
    with tqdm(
        total=len(graph.layers) * 2, bar_format=PROGRESS, delay=1, mininterval=1, leave=False
    ) as progress:
        calibration = calibrate(graph, samples, uniform, lambda: progress.update(0.5))
        known = calibration.quantisation
        known |= fixed | ({graph.input: input.quantisation} if input else {})
        held = input.samples if input else [known[graph.input].quantise(x) for x in samples]
        lowering = _Lowering(calibration, {graph.input: held})
        errors, verdicts, outputs = {}, {}, {}
        for layer, real in graph.evaluate(samples):
            keep_only(lowering.values, real)
            lowering.add(layer, real)
            name, meaning, wanted = layer.name, known[layer.name], real[layer.name]
            if name in fixed:
                wanted = [x.clamp(*map(meaning.dequantise, _BYTES[[0, -1]])) for x in wanted]
            loss = Loss.of(map(meaning.dequantise, lowering.values[name]), wanted)
            errors[name] = loss.overall
            if name in graph.outputs:
                outputs[name] = real[name]
                is_one = name in fixed or any(name in names for names in uniform)
                is_open = isinstance(layer, Affine) and not (layer.clamps or layer.curve)
                by_channel = loss.by_channel(may_be_dead=not is_open)
                verdicts[name] = torch.tensor([loss.overall]) if is_one else by_channel, loss.count
            progress.update()
    judge(verdicts, errors)
    made = Graph(
        inputs=(graph.input,), ops=tuple(lowering.ops), outputs=tuple(outputs), quantisation=known
    )
    return Quantised(made, errors, outputs, {name: lowering.values[name] for name in outputs})


def _narrow_tables(graph: FloatGraph) -> FloatGraph:
    """Clamp what only a table reads, so that its 256 entries go where its function varies."""
    layers = dict(graph.by_name)
    for layer in graph.layers:
        source = layers.get(layer.inputs[-1])
        is_private = graph.reads[layer.inputs[-1]] == 1
        if is_private and isinstance(source, Affine) and isinstance(layer, Activation | Multiply):
            layers[source.name] = source.clamped(*varying_part(layer.curve))
    return graph.with_layers(layers.values())


class _Lowering:
    """The ops so far, and the bytes that they give on the calibration samples."""

    def __init__(self, calibration: Calibration, values: dict[str, Samples]) -> None:
        self._known, self._arguments = calibration
        self.values = values
        self.ops: list[Op] = []

    def add(self, layer: Layer, real: Mapping[str, Samples]) -> None:
        for op in self._ops(layer, real):
            self.ops.append(op)
            self.values[op.name] = apply(op.golden, op.inputs, self.values)

    def _ops(self, layer: Layer, real: Mapping[str, Samples]) -> list[Op]:
        source, target = self._known[layer.inputs[0]], self._known[layer.name]
        names: dict[str, Any] = {"name": layer.name, "inputs": layer.inputs}
        match layer:
            case Convolution():
                return [self._convolution(layer, real[layer.inputs[0]])]
            case Copy():
                return [replace(layer.op, **names)]
            case Activation():
                return [
                    Table(**names, table=target.quantise(layer.curve(source.dequantise(_BYTES))))
                ]
            case Average():
                zeros = {"input_zero": source.zero, "output_zero": target.zero}
                return [GlobalAverage(**names, **zeros, gain=_ratio(source, target))]
            case Multiply():
                return self._product(layer)
        raise TypeError(layer)

    def _product(self, layer: Multiply) -> list[Op]:
        (first, second), gate = layer.inputs, f"{layer.name}.gate"
        source, target = self._known[first], self._known[layer.name]
        factors = layer.curve(self._known[second].dequantise(_BYTES)).nan_to_num()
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
        fields: dict[str, Any] = {}
        if layer.curve:
            finest = float(scales.min())
            room = MAX_CURVE_SHIFT - round(log2(scales.max() / finest))
            steps = (finest / 2**n for n in range(room + 1))
            fit = best_fit(layer.curve, self._arguments[layer.name], steps)
            shifts = (scales / fit.step).log2().round().to(torch.uint8)
            fields |= {"curve": fit.knots, "rectify": True, "curve_shift": shifts}
            scales = torch.full_like(scales, fit.step)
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
        coarsest = replace(target, scale=float(target.scales.max()))
        low, high = coarsest.quantise(torch.tensor([layer.low, layer.high])).tolist()
        return (Depthwise if is_depthwise else Conv)(
            **round_convolution(
                layer, real, self.values[layer.inputs[0]], source, scales
            )._asdict(),
            **fields | ({} if is_depthwise else {"groups": layer.groups}),
            name=layer.name,
            inputs=layer.inputs,
            stride=layer.stride,
            padding=layer.padding,
            dilation=layer.dilation,
            output_zero=target.zero,
            low=low,
            high=high,
        )


def _ratio(first: Quantisation, second: Quantisation) -> float:
    """Of two values' scales, which is the same in every channel."""
    return float(first.scales.max() / second.scales.max())
