"""Ops that run on the pooling engine. Their outputs keep their inputs' quantisation."""

import math
from abc import abstractmethod
from dataclasses import dataclass

import torch
from torch.nn import functional

from compiler.box_lists import as_numbers, pack_boxes
from compiler.errors import UserError
from compiler.graph import Op, Shape
from golden.boxes.suppression import Boxes
from golden.pool import max_pool, roi_align, roi_levels, roi_pool, scale_corners
from rtl.isa.pool import (
    AREA_SHIFT,
    BOXES_PER_ROW,
    FRACTION_BITS,
    MAX_BOX_CELLS,
    MAX_ROI_BINS,
    POOL,
    POOL_AXIS,
)

MAX_KERNEL = (1 << POOL_AXIS["kernel"].width) - 1
MAX_STRIDE_BITS = (1 << POOL["shift"].width) - 1 - FRACTION_BITS


def box_list(corners: torch.Tensor) -> torch.Tensor:
    """The input of an RoI op, from whole-number corners in sixteenths of a pixel."""
    nothing = corners.new_zeros(len(corners))
    return pack_boxes(Boxes(corners, nothing, nothing), len(corners))


@dataclass(frozen=True, kw_only=True, eq=False)
class MaxPool(Op):
    """As ``nn.MaxPool2d`` with no dilation. Each pair is rows, then columns."""

    kernel: tuple[int, int]
    stride: tuple[int, int]
    padding: tuple[int, int] = (0, 0)
    ceil_mode: bool = False

    def __post_init__(self) -> None:
        if max(*self.kernel, *self.stride) > MAX_KERNEL:
            raise UserError(f"{self.name}: a pooling window or stride may be at most {MAX_KERNEL}")
        if any(2 * pad > kernel for pad, kernel in zip(self.padding, self.kernel, strict=True)):
            raise UserError(f"{self.name}: padding may be at most half the pooling window")

    def shape(self, *inputs: Shape) -> Shape:
        rows, columns = (self._windows(inputs[0][1 + axis], axis) for axis in (0, 1))
        if min(rows, columns) < 1:
            raise UserError(f"{self.name}: the input is smaller than its pooling window")
        return Shape(inputs[0].channels, rows, columns)

    def _windows(self, cells: int, axis: int) -> int:
        stride, padding = self.stride[axis], self.padding[axis]
        room = cells + 2 * padding - self.kernel[axis]
        if not self.ceil_mode:
            return room // stride + 1
        # No window may start in the far padding.
        return min(math.ceil(room / stride) + 1, math.ceil((cells + padding) / stride))

    def golden(self, *inputs: torch.Tensor) -> torch.Tensor:
        return max_pool(inputs[0], self.kernel, self.stride, self.padding, self.ceil_mode)


@dataclass(frozen=True, kw_only=True, eq=False)
class RoiOp(Op):
    """Inputs are a box list, then a map for each level, finest first, all of one quantisation.

    The result has 16 boxes to a row, and a channel for each of a box's values, in the order that
    ``flatten`` gives (channel, row, column). Boxes of zeros fill up the last row.
    """

    size: tuple[int, int]
    """Rows and columns of bins."""
    strides: tuple[int, ...]
    """For each level, the pixels in a cell: a power of two."""
    zero: int = 0
    canonical_scale: int = 224
    canonical_level: int = 4
    """With ``canonical_scale``, how a box's level is chosen, as in ``MultiScaleRoIAlign``."""

    def __post_init__(self) -> None:
        if not all(1 <= bins <= MAX_ROI_BINS for bins in self.size):
            raise UserError(f"{self.name}: the output must be 1 to {MAX_ROI_BINS} bins a side")
        if not set(self.strides) <= {1 << bits for bits in range(MAX_STRIDE_BITS + 1)}:
            raise UserError(f"{self.name}: the spatial scale must be one over a power of two")

    @property
    def area_thresholds(self) -> list[int]:
        """In the hardware's units, the least area of each later level that gets boxes."""
        finest, coarsest = (int(math.log2(self.strides[end])) for end in (0, -1))
        levels = range(finest + 1, coarsest + 1)[: len(self.strides) - 1]
        sides = [self.canonical_scale * 2.0 ** (level - self.canonical_level) for level in levels]
        return [math.ceil(side**2 * 2.0 ** (2 * FRACTION_BITS - AREA_SHIFT)) for side in sides]

    def shape(self, *inputs: Shape) -> Shape:
        boxes, *maps = inputs
        if any(max(source.rows, source.columns) > MAX_BOX_CELLS for source in maps):
            raise UserError(
                f"{self.name}: a map to pool may be at most {MAX_BOX_CELLS} cells a side"
            )
        rows = math.ceil(boxes.columns / BOXES_PER_ROW)
        return Shape(maps[0].channels * math.prod(self.size), rows, BOXES_PER_ROW)

    def golden(self, *inputs: torch.Tensor) -> torch.Tensor:
        boxes, *maps = inputs
        corners = as_numbers(boxes, torch.int16)[0]
        corners = functional.pad(corners, (0, 0, 0, -len(corners) % BOXES_PER_ROW))
        levels = roi_levels(corners, [area << AREA_SHIFT for area in self.area_thresholds])
        pooled = torch.empty((len(corners), len(maps[0]), *self.size), dtype=torch.uint8)
        for level in levels.unique():
            chosen = levels == level
            pooled[chosen] = self._pool(maps[level], corners[chosen], self.strides[level])
        return pooled.flatten(1).T.unflatten(1, (-1, BOXES_PER_ROW))

    @abstractmethod
    def _pool(self, source: torch.Tensor, corners: torch.Tensor, stride: int) -> torch.Tensor: ...


@dataclass(frozen=True, kw_only=True, eq=False)
class RoiPool(RoiOp):
    """As ``torchvision.ops.roi_pool``. An unused slot is a box like any other: the first cell."""

    def _pool(self, source: torch.Tensor, corners: torch.Tensor, stride: int) -> torch.Tensor:
        cells = scale_corners(corners, stride << FRACTION_BITS)
        return roi_pool(source, cells, self.size, self.zero)


@dataclass(frozen=True, kw_only=True, eq=False)
class RoiAlign(RoiOp):
    """As ``torchvision.ops.roi_align`` with ``aligned=False``. An unused slot gives ``zero``."""

    sampling_ratio: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sampling_ratio not in (1, 2):
            raise UserError(f"{self.name}: RoIAlign's sampling_ratio must be 1 or 2")

    def _pool(self, source: torch.Tensor, corners: torch.Tensor, stride: int) -> torch.Tensor:
        scaled = scale_corners(corners, stride)
        pooled = roi_align(source, scaled, self.size, self.sampling_ratio, self.zero)
        return pooled.masked_fill((corners == 0).all(1).view(-1, 1, 1, 1), self.zero)
