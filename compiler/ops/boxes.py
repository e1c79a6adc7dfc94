"""Ops that run on the box engine. ``compiler.box_lists`` makes and reads their values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from compiler.box_lists import (
    MAX_SIDE,
    PIXEL,
    as_numbers,
    as_value,
    iou_fraction,
    least_score,
    least_size,
    list_shape,
    pack_boxes,
    unpack_bounds,
    unpack_boxes,
)
from compiler.errors import UserError
from compiler.graph import Op, Quantisation, Shape
from golden.anchors import anchors
from golden.boxes.rcnn import SCORE_ONE, Rules, Tables, detect, make_tables, merge, propose
from golden.boxes.suppression import nms
from rtl.isa import boxes as isa

MAX_CLASSES = 1 << isa.LABEL_BITS
MAX_CANDIDATES = (1 << isa.COUNT_BITS) - 1
HEAD_TOP_K = 4096
"""Room for every candidate that a thousand proposals could give would outgrow the scratchpad."""
ANCHORS_IN_ROW = 512
_BYTES = torch.arange(isa.TABLE_ENTRIES)


def at_most(op: Op, what: str, number: int, limit: int) -> None:
    if number > limit:
        raise UserError(f"{op.name}: {number} {what} are more than the box engine's {limit}")


@dataclass(frozen=True, kw_only=True, eq=False)
class Anchors(Op):
    """Every anchor of a grid, as four int32 corners in 16 channels. It has no inputs.

    Lengths are in any one unit, and pairs give x before y. The result is cut into rows of
    ``ANCHORS_IN_ROW``, whatever the grid, and the last is filled as if the grid went on.
    """

    rows: int
    columns: int
    halves: torch.Tensor
    """Each shape's half width and half height."""
    stride: tuple[int, int]
    origin: int = 0
    """The first cell's centre."""
    bounds: tuple[int, int] | None = None
    """If given, corners are clamped from 0 to these."""

    def __post_init__(self) -> None:
        at_most(self, "anchor shapes", len(self.halves), isa.MAX_SHAPES)
        at_most(self, "cells a side", max(self.rows, self.columns), 1 << isa.GRID_BITS)
        rows = self.rows + math.ceil(self.shape().columns / (self.columns * len(self.halves)))
        centre = self.origin + max(self.columns * self.stride[0], rows * self.stride[1])
        reach = max(centre, int(self.halves.max()), *(self.bounds or ()))
        if reach >> (isa.ANCHOR_BITS - 2) or max(self.origin, *self.stride) >> isa.STRIDE_BITS:
            raise UserError(f"{self.name}: the anchors reach beyond the generator's range")

    @property
    def count(self) -> int:
        return self.rows * self.columns * len(self.halves)

    def shape(self, *inputs: Shape) -> Shape:
        return Shape(16, math.ceil(self.count / ANCHORS_IN_ROW), min(self.count, ANCHORS_IN_ROW))

    def golden(self, *inputs: torch.Tensor) -> torch.Tensor:
        _, rows, columns = self.shape()
        grid_rows = math.ceil(rows * columns / (self.columns * len(self.halves)))
        corners = anchors(
            grid_rows, self.columns, self.halves, self.stride, self.origin, self.bounds
        )
        return as_value(corners[: rows * columns].int().view(rows, columns, 4))

    def corners(self, value: torch.Tensor) -> torch.Tensor:
        """A result as (anchors, 4)."""
        return as_numbers(value, torch.int32).flatten(0, 1)[: self.count]


@dataclass(frozen=True, kw_only=True, eq=False)
class Suppressing(Op):
    """An op that ends in NMS, and gives a box list of ``limit`` slots."""

    iou: float
    limit: int

    def __post_init__(self) -> None:
        iou_fraction(self.iou)
        at_most(self, "boxes after NMS", self.limit, isa.MAX_KEPT)
        if self.limit < 1:
            raise UserError(f"{self.name}: it must keep at least one box, not {self.limit}")

    def shape(self, *inputs: Shape) -> Shape:
        return list_shape(self.limit)


@dataclass(frozen=True, kw_only=True, eq=False)
class Nms(Suppressing):
    """NMS within each label, below ``MAX_CLASSES``, of a box list in any order."""

    def golden(self, *inputs: torch.Tensor) -> torch.Tensor:
        kept = nms(unpack_boxes(inputs[0]), iou_fraction(self.iou), self.limit)
        return pack_boxes(kept, self.limit)


@dataclass(frozen=True, kw_only=True, eq=False)
class Decoding(Suppressing):
    tables: torch.Tensor
    """int32 of (levels, 3, 256): each level's ``golden.boxes.rcnn.Tables``."""
    min_score: int
    min_size: int

    def _tables(self, level: int) -> Tables:
        return Tables(*self.tables[level].long())

    def _rules(self, image_size: torch.Tensor) -> Rules:
        bounds, threshold = unpack_bounds(image_size), iou_fraction(self.iou)
        return Rules(bounds, self.min_score, self.min_size, threshold, self.limit)


def _decoding_tables(
    name: str, scores: torch.Tensor, deltas: Quantisation, weights: Sequence[float]
) -> torch.Tensor:
    if weights[0] != weights[1] or weights[2] != weights[3]:
        raise UserError(f"{name}: box weights {tuple(weights)} must be the same for x and y")
    real = deltas.dequantise(_BYTES).double()
    return torch.stack(make_tables(scores, real / weights[0], real / weights[2])).int()


def _by_cell(value: torch.Tensor) -> torch.Tensor:
    return value.flatten(1).T.long()


class Level(NamedTuple):
    """One level of an RPN."""

    cell_anchors: torch.Tensor
    """(shapes, 4) in pixels, as in torchvision's ``AnchorGenerator.cell_anchors``."""
    logits: Quantisation
    deltas: Quantisation


@dataclass(frozen=True, kw_only=True, eq=False)
class Propose(Decoding):
    """An RPN's proposals.

    The inputs are the padded image (only its shape is used), the image size, and then each level's
    logits and deltas.
    """

    halves: torch.Tensor
    """int32 of (levels, shapes, 2)."""
    top_k: int

    @classmethod
    def create(
        cls,
        *,
        name: str,
        inputs: tuple[str, ...],
        levels: Sequence[Level],
        top_k: int,
        limit: int,
        iou: float = 0.7,
        score_threshold: float = 0.0,
        min_size: float = 1e-3,
        weights: Sequence[float] = (1.0, 1.0, 1.0, 1.0),
    ) -> "Propose":
        cells = torch.stack([level.cell_anchors for level in levels])
        if not torch.equal(cells[..., :2], -cells[..., 2:]):
            raise UserError(f"{name}: anchors must be centred on their cells")
        tables = [
            _decoding_tables(name, logits.dequantise(255 - _BYTES).sigmoid(), deltas, weights)
            for _, logits, deltas in levels
        ]
        return cls(
            name=name,
            inputs=inputs,
            iou=iou,
            limit=limit,
            tables=torch.stack(tables),
            min_score=min(max(math.ceil(score_threshold * SCORE_ONE), 0), SCORE_ONE),
            min_size=least_size(min_size),
            halves=(cells[..., 2:] * PIXEL).round().int(),
            top_k=top_k,
        )

    def __post_init__(self) -> None:
        super().__post_init__()
        at_most(self, "anchor shapes", self.halves.shape[1], isa.MAX_SHAPES)
        at_most(self, "pixels of anchor", 2 * int(self.halves.max()) // PIXEL, 4 * MAX_SIDE)
        if self.top_k < 1:
            raise UserError(f"{self.name}: it must take at least one anchor, not {self.top_k}")

    def shape(self, *inputs: Shape) -> Shape:
        at_most(self, "pixels a side", max(inputs[0][1:]), MAX_SIDE + 1)
        for logits in inputs[2::2]:
            at_most(self, "anchors on a level", math.prod(logits), MAX_CANDIDATES)
            stride = max(self.stride(inputs[0], logits)) // PIXEL
            at_most(self, "pixels of stride", stride, (1 << isa.STRIDE_BITS) // PIXEL - 1)
        return super().shape()

    @staticmethod
    def stride(image: Shape, grid: Shape) -> tuple[int, int]:
        return image.columns // grid.columns * PIXEL, image.rows // grid.rows * PIXEL

    def golden(self, *inputs: torch.Tensor) -> torch.Tensor:
        image, rules = Shape(*inputs[0].shape), self._rules(inputs[1])
        levels = []
        for n, (logits, deltas) in enumerate(zip(inputs[2::2], inputs[3::2], strict=True)):
            grid = Shape(*logits.shape)
            boxes = anchors(grid.rows, grid.columns, self.halves[n], self.stride(image, grid))
            by_anchor = _by_cell(logits).flatten(), _by_cell(deltas).reshape(-1, 4)
            levels.append(propose(*by_anchor, boxes, self._tables(n), self.top_k, rules))
        return pack_boxes(merge(levels, self.limit), self.limit)


@dataclass(frozen=True, kw_only=True, eq=False)
class Detect(Decoding):
    """A head's detections. The inputs are the proposals, the image size, logits and deltas.

    Cell n of the logits and deltas, counting along rows, belongs to slot n of the proposals.
    """

    @classmethod
    def create(
        cls,
        *,
        name: str,
        inputs: tuple[str, ...],
        logits: Quantisation,
        deltas: Quantisation,
        limit: int = 100,
        iou: float = 0.5,
        score_threshold: float = 0.05,
        min_size: float = 1e-2,
        weights: Sequence[float] = (10.0, 10.0, 5.0, 5.0),
    ) -> "Detect":
        powers = (-logits.scale * _BYTES.double()).exp()
        return cls(
            name=name,
            inputs=inputs,
            iou=iou,
            limit=limit,
            tables=_decoding_tables(name, powers, deltas, weights)[None],
            min_score=least_score(score_threshold),
            min_size=least_size(min_size),
        )

    def shape(self, *inputs: Shape) -> Shape:
        at_most(self, "classes", inputs[2].channels, MAX_CLASSES)
        at_most(self, "candidates", self.most_candidates(*inputs), MAX_CANDIDATES)
        return super().shape()

    def most_candidates(self, *inputs: Shape) -> int:
        """A proposal's scores add up to one, so only so many can pass the threshold."""
        classes = min(inputs[2].channels - 1, SCORE_ONE // max(self.min_score, 1))
        return inputs[0].columns * max(classes, 1)

    def golden(self, *inputs: torch.Tensor) -> torch.Tensor:
        proposals = as_numbers(inputs[0], torch.int16)[0]
        logits, deltas = (_by_cell(value)[: len(proposals)] for value in inputs[2:])
        deltas = deltas.unflatten(1, (-1, 4))
        rules = self._rules(inputs[1])
        found = detect(logits, deltas, proposals, self._tables(0), HEAD_TOP_K, rules)
        return pack_boxes(found, self.limit)
