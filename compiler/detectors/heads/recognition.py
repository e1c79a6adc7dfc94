"""Recognising a one-stage head by what it computes, however its exporter spelt that.

Each guess at the head is fitted to the model's own results on constant maps, and is accepted only
if it then gives the model's boxes and scores for every anchor on random maps.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import permutations, product
from typing import NamedTuple

import torch
from torch import Tensor

from compiler.detectors.heads.head import Coding, Head, Level, split_anchors
from compiler.detectors.heads.probing import Prober, Wiring
from compiler.graph import Shape
from compiler.readers.reading import Cut
from rtl.isa.boxes import Scoring

MOST_MAPS = 3
SCORE_TOLERANCE = 1e-3
BOX_TOLERANCE = 1e-3
"""Of the image's side and the box's own together: what constants in half precision can lose."""

SCORINGS = {
    Coding.BINS: [Scoring.SIGMOID],
    Coding.SIDES: [Scoring.SIGMOID],
    Coding.YOLO3: [Scoring.OBJECTNESS],
    Coding.YOLO5: [Scoring.OBJECTNESS],
    Coding.YOLOX: [Scoring.OBJECTNESS],
    Coding.SSD: [Scoring.SOFTMAX, Scoring.SIGMOID],
}
Columns = Callable[[Tensor], Tensor]
SCORE_COLUMNS: list[Columns] = [
    lambda x: x,
    lambda x: x[..., 1:],
    lambda x: x[..., :1] * x[..., 1:],
]
"""The scores alone; after a background or an objectness; or yet to be multiplied by that."""
BOX_COLUMNS: list[Columns] = [
    lambda x: x,
    lambda x: torch.cat([x[..., :2] - x[..., 2:] / 2, x[..., :2] + x[..., 2:] / 2], dim=-1),
    lambda x: torch.cat([x[..., :2], x[..., :2] + x[..., 2:]], dim=-1),
]
X_FIRST, Y_FIRST = [0, 1, 2, 3], [1, 0, 3, 2]


class Answers(NamedTuple):
    """Some of the table's columns on each probe."""

    zeros: Tensor
    ones: Tensor
    noise: Tensor

    def map(self, function: Columns) -> "Answers":
        return Answers(*map(function, self))

    def at(self, rows: Tensor) -> "Answers":
        return self.map(lambda x: x[rows])


def recognise(cut: Cut) -> Head | None:
    """The head whose boxes and scores the model gives, with its finest level first."""
    if not cut.tail.arithmetic:
        return None
    prober = Prober(cut)
    outputs = [prober.run(maps) for maps in (prober.zeros, prober.ones, prober.noise)]
    for arrange in prober.arrangements():
        table = Answers(*(arrange(output).float() for output in outputs))
        wirings = prober.wiring(arrange) if table.noise.shape[1] > 4 else []
        if not wirings or any(len(wiring.maps) > MOST_MAPS for wiring in wirings):
            continue
        search = _Search(prober, wirings, cut.graph.input_shape)
        for boxes_first in (True, False):
            turned = table if boxes_first else table.map(lambda x: x.roll(4, 1))
            if head := next(search.heads(turned), None):
                return head
    return None


class _Search:
    def __init__(self, prober: Prober, wirings: Sequence[Wiring], image: Shape) -> None:
        self._prober, self._image = prober, torch.tensor([image.columns, image.rows])
        self._wirings = sorted(wirings, key=lambda wiring: -wiring.rows[0].numel())

    def heads(self, table: Answers) -> Iterator[Head]:
        """For a table whose first four columns are the box."""
        finest = self._wirings[0]
        width = sum(self._prober.shapes[name].channels for name in finest.maps) // len(finest.rows)
        for coding, scorings in SCORINGS.items():
            for scoring, read_scores in product(scorings, SCORE_COLUMNS):
                scores = read_scores(table.noise[:, 4:])
                bins = (width - scores.shape[1]) // 4 if coding is Coding.BINS else 0
                if scores.numel() and (coding is not Coding.BINS or bins > 1):
                    blank = Head(levels=(), coding=coding, scoring=scoring, bins=bins)
                    yield from self._completed(blank, table.map(lambda x: x[:, :4]), scores)

    def _completed(self, head: Head, boxes: Answers, scores: Tensor) -> Iterator[Head]:
        choices = [list(self._scoring_alike(head, wiring, scores)) for wiring in self._wirings]
        if not all(choices):
            return
        for corners in self._as_corners(boxes):
            levels = [
                next(self._decoding_alike(head, choice, corners.at(wiring.rows)), None)
                for choice, wiring in zip(choices, self._wirings, strict=True)
            ]
            if all(levels):
                yield replace(head, levels=tuple(filter(None, levels)))

    def _scoring_alike(self, head: Head, wiring: Wiring, scores: Tensor) -> Iterator[Level]:
        wanted = scores[wiring.rows]
        for maps in permutations(wiring.maps):
            channels: Mapping[str, int] = {n: self._prober.shapes[n].channels for n in maps}
            if level := split_anchors(head, channels, len(wiring.rows)):
                found = head.scores(level, self._prober.noise)
                if found.shape == wanted.shape and (found - wanted).abs().max() < SCORE_TOLERANCE:
                    yield level

    def _as_corners(self, boxes: Answers) -> Iterator[Answers]:
        """Every way to read the box's columns as x1, y1, x2, y2 in pixels."""
        is_normalised = boxes.zeros[:, :2].max() < 2
        unit = self._image.repeat(2) if is_normalised else 1
        for order, read in product((X_FIRST, Y_FIRST), BOX_COLUMNS):
            yield Answers(*(read(x[:, order]) * unit for x in boxes))

    def _decoding_alike(
        self, head: Head, levels: Sequence[Level], corners: Answers
    ) -> Iterator[Level]:
        wanted, grid = corners.noise, torch.tensor(corners.noise.shape[2:0:-1])
        slack = BOX_TOLERANCE * (self._image + (wanted[..., 2:] - wanted[..., :2]).abs())
        for level, order in product(levels, [None] if head.bins else [None, Y_FIRST]):
            level = replace(level, deltas=level.pick(level.deltas, order)) if order else level
            level = _fitted(head, level, corners)
            extent = torch.tensor(level.stride) * grid / self._image
            error = (head.boxes(level, self._prober.noise) - wanted).abs().unflatten(-1, (2, 2))
            is_sound = ((extent > 0.4) & (extent < 4)).all() and min(map(min, level.anchors)) > 0
            if is_sound and (error <= slack[..., None, :]).all():
                yield level


def _fitted(head: Head, level: Level, corners: Answers) -> Level:
    """The level with the stride, anchors and gains that its last cell shows."""
    grid = torch.tensor(corners.zeros.shape[2:0:-1])
    (centre, size), (moved, grown) = (
        ((x[:, -1, -1, :2] + x[:, -1, -1, 2:]) / 2, x[:, -1, -1, 2:] - x[:, -1, -1, :2])
        for x in (corners.zeros.double(), corners.ones.double())
    )
    stride = size[0] if head.coding is Coding.YOLOX else centre[0] / (grid - 0.5)
    if head.coding in (Coding.BINS, Coding.SIDES):
        size = stride.expand_as(size)
    x, y = stride.tolist()
    level = replace(level, stride=(x, y), anchors=tuple(map(tuple, size.tolist())))
    if head.coding in (Coding.YOLO3, Coding.YOLO5, Coding.SSD):
        step = (size if head.coding is Coding.SSD else stride) * head.move(level, torch.ones(()))
        level = replace(level, move_gain=float(((moved - centre) / step).mean()))
    if head.coding in (Coding.YOLO3, Coding.SSD):
        level = replace(level, growth_gain=float((grown / size).log().mean()))
    return level
