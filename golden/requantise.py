"""From integer sums back to bytes."""

import torch

SEGMENT = 64
"""The steps between two knots of a curve."""
REACH = 1 << 14
"""A curve's argument saturates this many steps from zero."""


def requantise(
    sums: torch.Tensor, shift: torch.Tensor, offset: torch.Tensor | int, low: int, high: int
) -> torch.Tensor:
    """Divide each channel by ``2**shift``, round half up, add ``offset`` and clamp.

    ``sums`` holds whole numbers. float32 holds them exactly up to 2**24 and a half; with shifts
    below 16 and ``offset`` a byte, anything larger clamps. Larger offsets take float64.
    """
    exact = torch.float32 if isinstance(offset, int) else torch.float64
    scaled = sums.to(exact) * (0.5 ** shift.to(exact)).view(-1, 1, 1)
    return scaled.add_(0.5).floor_().add_(offset).clamp_(low, high).to(torch.uint8)


def activate(
    sums: torch.Tensor, shift: torch.Tensor, knots: torch.Tensor, rectify: bool
) -> torch.Tensor:
    """A piecewise linear function of each sum over ``2**shift``, rounded half up.

    ``knots`` are evenly spread about zero, and the function is flat beyond them. With ``rectify``
    the argument's positive part is added, so the knots need only hold how a function such as SiLU
    differs from ReLU.
    """
    shift = shift.int().view(-1, 1, 1)
    steps = ((sums + (1 << shift >> 1)) >> shift).clamp_(-REACH, REACH - 1)
    left, rise = knots[:-1, None].int(), knots.int().diff()[:, None]
    along = torch.arange(SEGMENT, dtype=torch.int32)
    curve = (left + (rise * along + SEGMENT // 2) // SEGMENT).flatten()
    flat = REACH - len(curve) // 2
    results = torch.cat([curve[:1].expand(flat), curve, curve[-1:].expand(flat)])
    if rectify:
        results[REACH:] += torch.arange(REACH, dtype=torch.int32)
    return results.index_select(0, steps.add_(REACH).flatten()).view(sums.shape)
