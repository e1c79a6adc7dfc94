"""RoIAlign with ``aligned=False``. Positions and bilinear weights count sixteenths."""

from collections.abc import Sequence
from itertools import product

import torch

from golden.roi_pool import MAX_BOX_CELLS

ONE = 16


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
