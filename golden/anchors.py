"""Anchors: each cell's centre, plus and minus each row of a table of half-extents."""

import torch


def anchors(
    rows: int,
    columns: int,
    halves: torch.Tensor,
    stride: tuple[int, int],
    origin: int = 0,
    bounds: tuple[int, int] | None = None,
) -> torch.Tensor:
    """Every anchor's x1, y1, x2, y2, cells outermost, in whatever unit the arguments share.

    ``halves``, ``stride`` and ``bounds`` all give x before y.
    """
    cells = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1)
    centres = (cells * torch.tensor(stride) + origin)[:, None]
    corners = torch.cat([centres - halves, centres + halves], dim=2).flatten(0, 1)
    return corners if bounds is None else clip(corners, bounds)


def clip(boxes: torch.Tensor, bounds: tuple[int, int]) -> torch.Tensor:
    return boxes.clamp(min=0).minimum(torch.tensor(bounds).repeat(2))
