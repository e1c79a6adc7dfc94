"""The op that ends a one-stage detector, on the box engine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import torch

from compiler.box_lists import MAX_SIDE, PIXEL, iou_fraction, pack_boxes, unpack_bounds
from compiler.graph import Shape
from compiler.ops.boxes import MAX_CLASSES, Suppressing, at_most
from golden.boxes import one_stage
from golden.boxes.rcnn import Tables, visible
from golden.boxes.suppression import Boxes, nms
from rtl.isa import boxes as isa
from rtl.isa.boxes import Scoring

T = TypeVar("T")
MIN_SIZE = 1
"""Boxes with no area are dropped."""


class Level(NamedTuple):
    grid: one_stage.Grid
    tables: Tables


@dataclass(frozen=True, kw_only=True, eq=False)
class OneStage(Suppressing):
    """Scores and decodes every anchor, keeps the best ``top_k`` and suppresses within each class.

    The inputs are the image size and then, for each level, its deltas, its logits and, unless the
    scoring is a plain sigmoid, its leads. Each holds one anchor shape's channels after another's,
    and may have more at the end. Labels count from 1. A graph may have only one such op.
    """

    scoring: int
    """An ``rtl.isa.boxes.Scoring``."""
    rivals: int
    """How many logits an anchor has."""
    classes: int
    """How many of those, from the first, can give a box."""
    bins: int
    """For each of the left, right, top and bottom sides, highest first; 0 for dx, dy, dw, dh."""
    moves_by_stride: bool
    strides: tuple[tuple[int, int], ...]
    halves: tuple[tuple[tuple[int, int], ...], ...]
    """For each level and shape. Lengths are in the units of a corner, with x before y."""
    tables: torch.Tensor
    """int32 of (levels, 3, 256): each level's ``golden.boxes.rcnn.Tables``."""
    min_score: int
    top_k: int = isa.MAX_GATHERED

    def __post_init__(self) -> None:
        super().__post_init__()
        at_most(self, "classes", self.rivals, MAX_CLASSES - 1)
        at_most(self, "bins", self.bins, isa.MAX_BINS)
        at_most(self, "candidates", self.top_k, isa.MAX_GATHERED)
        for (stride, halves, _), _ in self.levels:
            at_most(self, "anchor shapes", len(halves), isa.MAX_SHAPES)
            at_most(self, "pixels of anchor", 2 * int(halves.max()) // PIXEL, 4 * MAX_SIDE)
            longest = (1 << isa.STRIDE_BITS) // PIXEL - 1
            at_most(self, "pixels of stride", max(stride) // PIXEL, longest)

    @property
    def levels(self) -> list[Level]:
        return [
            Level(
                one_stage.Grid(stride, torch.tensor(halves), self.moves_by_stride),
                Tables(*tables.long()),
            )
            for stride, halves, tables in zip(self.strides, self.halves, self.tables, strict=True)
        ]

    @property
    def box_channels(self) -> int:
        return 4 * max(self.bins, 1)

    def by_level(self, inputs: Sequence[T]) -> list[Sequence[T]]:
        """The inputs after the image size, in a group for each level."""
        count = 2 if self.scoring == Scoring.SIGMOID else 3
        return [inputs[start : start + count] for start in range(1, len(inputs), count)]

    def shape(self, *inputs: Shape) -> Shape:
        for (deltas, *_), (x, y) in zip(self.by_level(inputs), self.strides, strict=True):
            side = max((deltas.columns - 1) * x, (deltas.rows - 1) * y) // PIXEL
            at_most(self, "pixels a side", side, MAX_SIDE)
            at_most(self, "cells a side", max(deltas[1:]), 1 << isa.GRID_BITS)
        return super().shape()

    def golden(self, *inputs: torch.Tensor) -> torch.Tensor:
        boxes = self.candidates(*inputs)
        boxes = boxes.take(one_stage.keep_best(boxes.scores, self.top_k))
        return pack_boxes(nms(boxes, iou_fraction(self.iou), self.limit), self.limit)

    def candidates(self, *inputs: torch.Tensor) -> Boxes:
        """All that pass the threshold, in the order of level, row, shape, column and class."""
        levels = zip(self.levels, self.by_level(inputs), strict=True)
        boxes = Boxes.joined(self._decode(level, *maps) for level, maps in levels)
        return visible(boxes, unpack_bounds(inputs[0]), MIN_SIZE)

    def _decode(self, level: Level, *maps: torch.Tensor) -> Boxes:
        grid, tables = level
        shapes, (_, rows, columns) = len(grid.halves), maps[0].shape
        deltas, logits, *lead = (
            value[: shapes * width].unflatten(0, (shapes, width)).permute(2, 0, 3, 1).flatten(0, 2)
            for value, width in zip(maps, (self.box_channels, self.rivals, 1), strict=False)
        )
        if self.scoring == Scoring.SIGMOID:
            scores = one_stage.sigmoid_scores(logits.int(), tables)
        elif self.scoring == Scoring.OBJECTNESS:
            scores = one_stage.objectness_scores(logits.int(), lead[0].int(), tables)
        else:
            scores = one_stage.softmax_scores(logits.int(), lead[0].int(), tables)
        anchor, channel = (scores[:, : self.classes] >= self.min_score).nonzero().T
        distinct, back = anchor.unique_consecutive(return_inverse=True)
        row, shape, column = torch.unravel_index(distinct, (rows, shapes, columns))
        find_factors = one_stage.binned_factors if self.bins else one_stage.listed_factors
        factors = find_factors(deltas[distinct].long(), tables)
        corners = one_stage.decode(grid, torch.stack([column, row], dim=1), shape, *factors)
        return Boxes(corners[back], scores[anchor, channel], channel + 1)
