"""Choosing each value's scales and zero point from what it holds on the calibration inputs."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from math import ceil, log2, prod
from typing import NamedTuple

import torch

from compiler.float_graph.graph import FloatGraph, Samples
from compiler.float_graph.layers import Affine, Average, Layer
from compiler.graph import Quantisation, Shape
from compiler.ops.convolution import MAX_SHIFT, GlobalAverage
from compiler.quantiser import gates, ties
from compiler.quantiser.balance import Balance
from compiler.quantiser.survey import Survey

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
    graph: FloatGraph,
    samples: Samples,
    surveys: Mapping[str, Survey],
    uniform: Collection[Sequence[str]],
    advance: Callable[[], object],
) -> dict[str, Quantisation]:
    """Each list of names in ``uniform`` gets a single scale and zero point."""
    balance = Balance(graph, surveys, uniform)
    ranges = {graph.input: _extremes(surveys[graph.input], balance[graph.input])}
    averaged = {}
    for layer, values in graph.evaluate(samples):
        span = _extremes(surveys[layer.name], balance[layer.name])
        if sum(map(torch.numel, values[layer.name])) < FEW_VALUES:
            span = _widened(span, layer)
        elif layer.name not in graph.outputs:
            shares = balance[layer.name].view(-1, 1, 1)
            span = _least_error(span, (sample / shares for sample in values[layer.name]))
        ranges[layer.name] = span
        advance()
        if isinstance(layer, Average):
            averaged[layer] = Shape(*values[layer.inputs[0]][0].shape)

    shared = [*uniform, *ties.copies(graph)]
    for group in ties.groups(ranges, shared):
        lows, highs = zip(*(ranges[name] for name in group), strict=True)
        ranges.update(dict.fromkeys(group, Range(min(lows), max(highs))))

    tables = [
        (layer.name, *layer.inputs)
        for layer in graph.layers
        if ties.mostly_passes_through(layer, *ranges[layer.inputs[0]])
        and balance[layer.inputs[0]].min() == balance[layer.name].min() == 1
    ]
    chosen = {}
    tied = ties.groups(ranges, [*shared, *ties.residuals(graph), *tables])
    for group in tied:
        scale = (max(ranges[name].high - ranges[name].low for name in group) or 1) / 255
        for name in group:
            low, high = ranges[name]
            chosen[name] = Quantisation(scale, round(255 * low / (low - high)) if low else 0)

    for layer, shape in averaged.items():
        if {layer.name} in tied:
            chosen[layer.name] = _exact_for_average(layer, shape, chosen)
    for product, gate in gates.gated(graph).items():
        # The product's scale is its factors', times the power of two that its range needs.
        finest = chosen[graph.by_name[product].inputs[0]].scale / gates.OPEN
        shift = min(max(ceil(log2(chosen[product].scale / finest) - 0.2), 0), MAX_SHIFT)
        chosen[product] = replace(chosen[product], scale=finest * 2**shift)
        chosen[gate] = Quantisation(1 / gates.OPEN, 0)
    balance.suit_curves({name: whole.scale for name, whole in chosen.items()})
    return {name: _times(whole, balance[name]) for name, whole in chosen.items()}


def _times(whole: Quantisation, shares: torch.Tensor) -> Quantisation:
    scales = tuple(whole.scale * share for share in shares.tolist())
    return replace(whole, scale=scales if len(set(scales)) > 1 else scales[0])


def _exact_for_average(
    layer: Average, source: Shape, chosen: Mapping[str, Quantisation]
) -> Quantisation:
    """The nearest scale that the average's one weight and shift reach with no error."""
    scale, wanted = chosen[layer.inputs[0]].scale, chosen[layer.name]
    gain = scale / wanted.scale
    op = GlobalAverage(name=layer.name, inputs=layer.inputs, gain=gain, by_row=layer.by_row)
    weight, shift = op.multiplier(source)
    return replace(wanted, scale=scale * 2**shift / (weight * op.pixels(source)))


def _extremes(survey: Survey, shares: torch.Tensor) -> Range:
    return Range(float((survey.low / shares).min()), float((survey.high / shares).max()))


def _widened(span: Range, layer: Layer) -> Range:
    low, high = span.low * HEADROOM, span.high * HEADROOM
    if isinstance(layer, Affine):
        return Range(min(0, max(low, layer.low)), max(0, min(high, layer.high)))
    return Range(low, high)


def _least_error(span: Range, samples: Iterable[torch.Tensor]) -> Range:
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
