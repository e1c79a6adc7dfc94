"""RoI max pooling, and the choice of each box's level in a feature pyramid."""

from collections.abc import Sequence

import torch

MAX_BOX_CELLS = 256
"""A longer box is cut to this many cells from its first corner."""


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
