"""Choosing each value's scale and zero point from what it holds on the calibration inputs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from math import isfinite, prod
from typing import NamedTuple

import torch

from compiler.errors import UserError
from compiler.float_graph.layers import (
    Activation,
    Affine,
    Average,
    Join,
    Layer,
    Maximum,
    Samples,
    evaluate,
)
from compiler.graph import Quantisation, Shape
from compiler.ops.convolution import GlobalAverage

MAX_SAMPLES = 64
MIN_SAMPLES = 8
MAX_INPUT_VALUES = 10_000_000
"""A layer's results on all samples are held at once, so large inputs get fewer samples."""
HISTOGRAM_BINS = 1024
CLIPPING_WEIGHT = 30
"""Rounding errors average out in later layers; clipping takes away the strongest features."""
FEW_VALUES = 100_000
HEADROOM = 1.25
"""Few values understate the range that other inputs will need."""


class Range(NamedTuple):
    """It always holds zero, which padding needs."""

    low: float
    high: float


def choose_samples(count: int, sizes: Sequence[int] = ()) -> list[int]:
    """Which of ``count`` inputs to calibrate on: all, or as many as are worth it, evenly spread."""
    wanted = min(count, MAX_SAMPLES, max(MIN_SAMPLES, MAX_INPUT_VALUES // prod(sizes)))
    return [index * count // wanted for index in range(wanted)]


def calibrate(
    layers: Sequence[Layer],
    inputs: Mapping[str, Samples],
    outputs: Sequence[str],
    together: Iterable[Sequence[str]] = (),
) -> dict[str, Quantisation]:
    """The quantisation of every value. Each list of names in ``together`` gets a single one."""
    ranges = {name: _extremes(name, samples) for name, samples in inputs.items()}
    averaged = {}
    for layer, values in evaluate(layers, inputs):
        samples = values[layer.name]
        span = _extremes(layer.name, samples)
        if sum(map(torch.numel, samples)) < FEW_VALUES:
            span = _widened(span, layer)
        elif layer.name not in outputs:
            span = _least_error(span, samples)
        ranges[layer.name] = span
        if isinstance(layer, Average):
            averaged[layer] = Shape(*values[layer.inputs[0]][0].shape)

    copies = [(x.name, *x.inputs) for x in layers if isinstance(x, Join | Maximum)]
    shared = [*together, *copies]
    for group in _groups(ranges, shared):
        lows, highs = zip(*(ranges[name] for name in group), strict=True)
        ranges.update(dict.fromkeys(group, Range(min(lows), max(highs))))

    residuals = [(x.name, *x.inputs[1:]) for x in layers if isinstance(x, Affine)]
    tables = [(x.name, *x.inputs) for x in layers if _mostly_passes_through(x, ranges)]
    result = {}
    tied = _groups(ranges, [*shared, *residuals, *tables])
    for group in tied:
        scale = (max(ranges[name].high - ranges[name].low for name in group) or 1) / 255
        for name in group:
            low, high = ranges[name]
            result[name] = Quantisation(scale, round(255 * low / (low - high)) if low else 0)

    for layer, shape in averaged.items():
        if {layer.name} in tied:
            result[layer.name] = _exact_for_average(layer, shape, result)
    return result


def _exact_for_average(
    layer: Average, source: Shape, chosen: Mapping[str, Quantisation]
) -> Quantisation:
    """The nearest scale that the average's one weight and shift reach with no error."""
    scale, wanted = chosen[layer.inputs[0]].scale, chosen[layer.name]
    op = GlobalAverage(name=layer.name, inputs=layer.inputs, gain=scale / wanted.scale)
    weight, shift = op.multiplier(source)
    return replace(wanted, scale=scale * 2**shift / (weight * source.rows * source.columns))


def _extremes(name: str, samples: Samples) -> Range:
    bounds = torch.tensor([(0, 0), *(sample.aminmax() for sample in samples)])
    span = Range(float(bounds.min()), float(bounds.max()))
    if not isfinite(span.high - span.low):
        raise UserError(f"{name} is infinite or not a number on the calibration inputs")
    return span


def _widened(span: Range, layer: Layer) -> Range:
    low, high = span.low * HEADROOM, span.high * HEADROOM
    if isinstance(layer, Affine):
        return Range(min(0, max(low, layer.low)), max(0, min(high, layer.high)))
    return Range(low, high)


def _least_error(span: Range, samples: Samples) -> Range:
    """The part of ``span`` for which rounding and clipping together lose least."""
    if span.low == span.high:
        return span
    counts = torch.stack([sample.histc(HISTOGRAM_BINS, *span) for sample in samples]).sum(0)
    levels = torch.linspace(*span, HISTOGRAM_BINS, dtype=torch.float64)
    shares = torch.linspace(1, 0.25, 49, dtype=torch.float64)[:, None]
    lows, highs = span.low * shares, span.high * shares
    below = (lows - levels).relu().square() @ counts.double()
    above = (levels - highs).relu().square() @ counts.double()
    rounding = ((highs.T - lows) / 255).square() / 12 * counts.sum()
    low, high = divmod(
        int((CLIPPING_WEIGHT * (below[:, None] + above) + rounding).argmin()), len(shares)
    )
    return Range(float(lows[low]), float(highs[high]))


def _mostly_passes_through(layer: Layer, ranges: Mapping[str, Range]) -> bool:
    """Whether a table is nearly the identity, which only one scale on both sides keeps exact."""
    if not isinstance(layer, Activation) or layer.curve.is_gate:
        return False
    source = ranges[layer.inputs[0]]
    return source.high > -2 * source.low


def _groups(names: Iterable[str], links: Iterable[Sequence[str]]) -> set[frozenset[str]]:
    group_of = {name: frozenset([name]) for name in names}
    for link in links:
        merged = frozenset[str]().union(*(group_of[name] for name in link))
        group_of.update(dict.fromkeys(merged, merged))
    return set(group_of.values())
