"""A one-stage head as the box engine runs it. Tables hold most of what sets heads apart."""

from collections.abc import Mapping
from typing import NamedTuple

import torch

from compiler.box_lists import PIXEL, least_score
from compiler.detectors.heads.head import Coding, Head, Level
from compiler.graph import Quantisation
from compiler.ops.heads import OneStage
from golden.boxes.rcnn import Tables, make_tables
from rtl.isa.boxes import TABLE_ENTRIES, Scoring

DETECTIONS = "detections"
YOLOX_CELLS = 4
"""YOLOX grows every box from one cell. An anchor of this many keeps the growth within its table."""
_BYTES = torch.arange(TABLE_ENTRIES, dtype=torch.float64)


class Rules(NamedTuple):
    iou: float
    threshold: float = 0.01
    limit: int = 100

    @classmethod
    def usual(cls, head: Head) -> "Rules":
        """A model that ends before NMS does not say, so these are what its kind is run with."""
        return cls(iou=0.7 if head.coding is Coding.BINS else 0.45)


def head_op(
    head: Head, image_size: str, formats: Mapping[str, Quantisation], rules: Rules
) -> OneStage:
    """The op for a head whose taps are whole values, with channels in the order that it needs.

    A lead must have its logits' format. Of the deltas, all moves must share one, and all growths.
    """
    stretch = YOLOX_CELLS if head.coding is Coding.YOLOX else 1
    tables = [torch.stack(_tables(head, level, formats, stretch)) for level in head.levels]
    return OneStage(
        name=DETECTIONS,
        inputs=(image_size, *(tap.source for level in head.levels for tap in level.taps)),
        iou=rules.iou,
        limit=rules.limit,
        scoring=int(head.scoring),
        rivals=head.class_count,
        classes=head.class_count,
        bins=head.bins,
        moves_by_stride=head.coding is not Coding.SSD,
        strides=tuple(_in_units(level.stride) for level in head.levels),
        halves=tuple(
            tuple(_in_units(anchor, stretch / 2) for anchor in level.anchors)
            for level in head.levels
        ),
        tables=torch.stack(tables).int(),
        min_score=least_score(rules.threshold),
    )


def _in_units(pixels: tuple[float, float], factor: float = 1) -> tuple[int, int]:
    return round(pixels[0] * factor * PIXEL), round(pixels[1] * factor * PIXEL)


def _meanings(format: Quantisation, channel: int = 0) -> torch.Tensor:
    """What each byte of a channel stands for."""
    scale, zero = (x.flatten()[channel % x.numel()] for x in (format.scales, format.zeros))
    return (_BYTES - zero) * scale


def _powers(format: Quantisation) -> torch.Tensor:
    """By how far a logit lies below the largest."""
    real = _meanings(format)
    return (real[0] - real).exp()


def _tables(head: Head, level: Level, formats: Mapping[str, Quantisation], stretch: int) -> Tables:
    logits, deltas = formats[level.logits.source], formats[level.deltas.source]
    if head.scoring is Scoring.SOFTMAX:
        scores = _powers(logits)
    else:
        # The lowest byte also stands for all that lies below it.
        scores = (_meanings(logits).sigmoid() * (_BYTES > 0)).flip(0)
    if head.bins:
        unused = torch.zeros_like(_BYTES)
        powers = make_tables(_powers(deltas), unused, unused).score
        return make_tables(scores, unused, unused)._replace(growth=powers)
    growths = head.growth(level, _meanings(deltas, 2)) / stretch
    return make_tables(scores, head.move(level, _meanings(deltas)), growths.log())
