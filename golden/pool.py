"""The pool engine: RoI max pooling, RoIAlign with ``aligned=False``, and sliding windows."""

from collections.abc import Sequence
from itertools import product

import torch
from torch.nn import functional

MAX_BOX_CELLS = 256
"""A longer box is cut to this many cells from its first corner."""
ONE = 16
"""RoIAlign's positions and bilinear weights count sixteenths."""


def scale_corners(corners: torch.Tensor, divisor: int) -> torch.Tensor:
    """Divide whole numbers, rounding half away from zero."""
    return corners.sign() * ((corners.abs() + divisor // 2) // divisor)


def bin_edges(
    first: torch.Tensor, last: torch.Tensor, bins: int, size: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Where each box's bins start and stop along one axis, clipped to the map."""
    length = (last - first + 1).clamp(1, MAX_BOX_CELLS)
    # float32 on purpose: its rounding moves a few of torchvision's edges by one cell.
    edges = torch.arange(bins + 1) * (length.float() / bins)[:, None]
    starts = first[:, None] + edges[:, :-1].floor().long()
    stops = first[:, None] + edges[:, 1:].ceil().long()
    return starts.clamp(0, size), stops.clamp(0, size)


def roi_pool(
    source: torch.Tensor, cells: torch.Tensor, size: Sequence[int], zero: int
) -> torch.Tensor:
    """Pool a (channels, rows, columns) map to (boxes, channels, *size). Empty bins are ``zero``.

    Each row of ``cells`` is a box's first column, first row, last column and last row.
    """
    _, rows, columns = source.shape
    x1, y1, x2, y2 = cells.long().unbind(1)
    top, bottom = bin_edges(y1, y2, size[0], rows)
    left, right = bin_edges(x1, x2, size[1], columns)

    words = source.permute(1, 2, 0).contiguous()
    strips = _largest(words, top, bottom).transpose(1, 2).flatten(0, 1)
    box_start = torch.arange(len(cells))[:, None] * columns
    pooled = _largest(strips, box_start + left, box_start + right).permute(0, 3, 2, 1)

    empty = (top == bottom)[:, None, :, None] | (left == right)[:, None, None, :]
    return pooled.masked_fill(empty, zero)


def _largest(values: torch.Tensor, starts: torch.Tensor, stops: torch.Tensor) -> torch.Tensor:
    """The maximum of each ``values[start:stop]``; an empty range gives anything."""
    lasts = (stops - 1).clamp(min=0)
    largest = values[lasts]
    for step in range(int((lasts - starts).max())):
        largest = largest.maximum(values[lasts.minimum(starts + step)])
    return largest


def roi_levels(corners: torch.Tensor, thresholds: Sequence[int]) -> torch.Tensor:
    """How many of the rising area ``thresholds`` each box reaches."""
    width, height = (corners[:, 2:].long() - corners[:, :2]).clamp(min=0).unbind(1)
    return ((width * height)[:, None] >= torch.tensor(thresholds, dtype=torch.long)).sum(1)


def roi_align(
    source: torch.Tensor, corners: torch.Tensor, size: Sequence[int], ratio: int, zero: int
) -> torch.Tensor:
    """Sample a (channels, rows, columns) map to (boxes, channels, *size), rounding half up.

    ``corners`` count sixteenths of a cell. A bin is the mean of ``ratio`` x ``ratio`` samples, at
    most 2 x 2. A sample more than a cell outside the map is ``zero``.
    """
    _, rows, columns = source.shape
    x1, y1, x2, y2 = corners.long().unbind(1)
    top, down, row_inside = _samples(y1, y2, size[0] * ratio, rows)
    left, across, column_inside = _samples(x1, x2, size[1] * ratio, columns)
    inside = row_inside[:, :, None] & column_inside[:, None, :]

    words = source.permute(1, 2, 0).contiguous().short() - zero
    samples = words.new_zeros((*inside.shape, len(source)))
    for dy, dx in product((0, 1), repeat=2):
        share = (down if dy else ONE - down)[:, :, None] * (across if dx else ONE - across)[:, None]
        # Ties round up on one diagonal and down on the other, so the four weights add up to ONE.
        weight = (share + ONE // 2 - (dy ^ dx)) // ONE * inside
        row, column = (top + dy).clamp(max=rows - 1), (left + dx).clamp(max=columns - 1)
        samples.addcmul_(words[row[:, :, None], column[:, None]], weight.short()[..., None])

    sums = sum(samples[:, y::ratio, x::ratio] for y, x in product(range(ratio), repeat=2))
    total = ONE * ratio**2
    means = torch.div(sums + total // 2, total, rounding_mode="floor") + zero
    return means.to(torch.uint8).permute(0, 3, 1, 2)


def _samples(
    first: torch.Tensor, last: torch.Tensor, count: int, size: int
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Each sample's cell along one axis, its distance past that cell, and whether it counts."""
    length = (last - first).clamp(ONE, MAX_BOX_CELLS * ONE)[:, None]
    positions = first[:, None] + ((2 * torch.arange(count) + 1) * length + count) // (2 * count)
    inside = (positions >= -ONE) & (positions <= size * ONE)
    positions = positions.clamp(0, (size - 1) * ONE)
    return positions // ONE, positions % ONE, inside


def max_pool(
    source: torch.Tensor,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
) -> torch.Tensor:
    """The largest byte in each window. Padding never wins."""
    pooled = functional.max_pool2d(
        source.float(), list(kernel), list(stride), list(padding), ceil_mode=ceil_mode
    )
    return pooled.to(torch.uint8)
