"""A model's last convolutions, remade to give their channels as the box engine wants them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from compiler.detectors.heads.head import Coding, Head, Level, Maps, Tap
from compiler.detectors.heads.tables import DETECTIONS
from compiler.float_graph.graph import FloatGraph, needed
from compiler.float_graph.layers import Convolution, Layer, op_of
from compiler.graph import Quantisation
from compiler.ops.moves import Concat
from rtl.isa.boxes import Scoring

Span = tuple[float, float]

WIDEST_WORD = 16
SIGMOID_SPAN = (-7.5, 7.0)
"""Scores from 0.0006 to 0.999."""
FAINT = 6
"""How far below the largest a logit of a softmax hardly counts."""
SURE = 9
"""How far above the background's a logit of a softmax is as good as certain."""
HEADROOM = 1.6
"""Two logits of one softmax that both saturate come out equal, however far apart they were."""
DELTA_SPANS = {
    Coding.SIDES: ((-8, 8), (0, 24)),
    Coding.YOLO3: ((-6, 6), (-3.5, 3)),
    Coding.YOLO5: ((-6, 6), (-4, 4)),
    Coding.YOLOX: ((-2.5, 3.5), (-1, 4)),
    Coding.SSD: ((-1.25, 1.25), (-2, 2)),
}
"""The moves and growths that training gives. Calibration may hold no object to show them."""
LIKELY = 0.1
"""The deltas of anchors that score this much in calibration must fit too."""
SIDES_AS_DELTAS = ((-0.5, 0, 0.5, 0), (0, -0.5, 0, 0.5), (1, 0, 1, 0), (0, 1, 0, 1))


class Tapped(NamedTuple):
    graph: FloatGraph
    head: Head
    """Each of its taps is one of the graph's outputs."""
    formats: dict[str, Quantisation]


def tap_head(graph: FloatGraph, head: Head, seen: Sequence[Maps]) -> Tapped:
    """``seen`` holds the graph's outputs on some calibration pictures."""
    layers: dict[str, Layer] = {}
    levels, formats = [], {}
    for number, level in enumerate(head.levels):
        taps: dict[str, Any] = dict.fromkeys(("deltas", "logits", "lead"))
        for role, (tap, layer, format) in zip(
            taps, _remade(graph, head, level, seen), strict=False
        ):
            name = f"{DETECTIONS}.{number}.{role}"
            # A level's layers run together, so that its maps need not leave the chip.
            layers |= {x.name: x for x in needed(graph.layers, layer.inputs)}
            layers[name], formats[name] = replace(layer, name=name), format
            taps[role] = Tap(name, tuple(range(len(tap.channels))))
        levels.append(replace(level, **taps))
    tapped = replace(graph, outputs=tuple(formats)).with_layers(layers.values())
    return Tapped(tapped, replace(head, levels=tuple(levels)), formats)


def _remade(
    graph: FloatGraph, head: Head, level: Level, seen: Sequence[Maps]
) -> Iterator[tuple[Tap, Convolution, Quantisation]]:
    shapes, deltas = len(level.anchors), _convolution(graph, level.deltas)
    if head.bins:
        left, top, right, bottom = torch.arange(4 * head.bins).view(4, -1).flip(1)
        mixture = torch.eye(4 * head.bins)[torch.cat([left, right, top, bottom])]
        format = _format(_bins_span(head, seen))
    else:
        is_sides = head.coding is Coding.SIDES
        mixture = torch.tensor(SIDES_AS_DELTAS) if is_sides else torch.eye(4)
        move, growth = map(_format, _delta_spans(head, level, mixture, seen))
        each = [move, move, growth, growth] * shapes
        format = Quantisation(tuple(x.scale for x in each), tuple(x.zero for x in each))
    yield level.deltas, _mixed(deltas, torch.eye(shapes).kron(mixture)), format

    count = len(level.logits.channels)
    # The gate judges whole words, and would be opened by the noise in unused lanes.
    filled = torch.eye(count)[torch.arange(count + -count % WIDEST_WORD).clamp(max=count - 1)]
    if head.scoring is Scoring.SOFTMAX:
        # Softmax is the same of logits less the background's, and their range is known.
        assert level.lead
        both = _convolution(
            graph, Tap(level.lead.source, level.logits.channels + level.lead.channels)
        )
        backgrounds = torch.eye(shapes).repeat_interleave(head.class_count, 0)
        differences = filled @ torch.cat([torch.eye(count), -backgrounds], dim=1)
        format = _format(_softmax_span(head, level, level.lead, seen))
        yield level.logits, _mixed(both, differences), format
        yield level.lead, _mixed(both, torch.zeros(shapes, count + shapes)), format
    else:
        format = _format(SIGMOID_SPAN)
        yield level.logits, _mixed(_convolution(graph, level.logits), filled), format
        if level.lead:
            yield level.lead, _convolution(graph, level.lead), format


def _convolution(graph: FloatGraph, tap: Tap) -> Convolution:
    """The layer that gives a tap, from before any concatenation that it can do without."""
    if isinstance(op_of(graph.by_name.get(tap.source)), Concat):
        start = 0
        for part in graph.by_name[tap.source].inputs:
            inside = tuple(channel - start for channel in tap.channels)
            if 0 <= min(inside) <= max(inside) < graph.shapes[part].channels:
                return _convolution(graph, Tap(part, inside))
            start += graph.shapes[part].channels
    layer = graph.tap({DETECTIONS: tap}).by_name[DETECTIONS]
    assert isinstance(layer, Convolution)
    return layer


def _mixed(layer: Convolution, mixture: Tensor) -> Convolution:
    weight = torch.tensordot(mixture, layer.weight, dims=1)
    return replace(layer, weight=weight, bias=mixture @ layer.bias)


def _format(span: Span) -> Quantisation:
    low, high = min(span[0], 0), max(span[1], 0)
    scale = (high - low) / 255
    return Quantisation(scale, round(-low / scale))


def _bins_span(head: Head, seen: Sequence[Maps]) -> Span:
    """Over all levels, since each sees only a few sizes of object in calibration."""
    sides = torch.cat([x.read(x.deltas, maps).flatten(0, 2) for x in head.levels for maps in seen])
    tops = sides.unflatten(1, (4, -1)).amax(-1)
    low = max(float(tops.min()) - FAINT, float(sides.min()) - 1)
    return low, float(tops.max()) * HEADROOM + 1


def _softmax_span(head: Head, level: Level, lead: Tap, seen: Sequence[Maps]) -> Span:
    if head.class_count == 1:
        return -FAINT, SURE
    top = max(float((level.read(level.logits, x) - level.read(lead, x)).max()) for x in seen)
    return -FAINT - math.log(head.class_count), max(top, SURE) * HEADROOM


def _delta_spans(head: Head, level: Level, mixture: Tensor, seen: Sequence[Maps]) -> Iterator[Span]:
    likely = torch.cat(
        [level.read(level.deltas, x)[head.scores(level, x).amax(-1) > LIKELY] for x in seen]
    )
    gains = level.move_gain if head.coding is Coding.SSD else 1, level.growth_gain
    pairs = (likely @ mixture.T).chunk(2, dim=1)
    for usual, gain, deltas in zip(DELTA_SPANS[head.coding], gains, pairs, strict=True):
        low, high = torch.cat([torch.tensor(usual) / gain, deltas.flatten()]).aminmax()
        yield float(low), float(high)
