"""From integer sums back to bytes."""

import torch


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
