"""Anchors in both conventions, from the anchor generator."""

from collections.abc import Sequence

import torch

from compiler.errors import UserError
from compiler.graph import Graph
from compiler.ops.boxes import Anchors
from fpga_rcnn.driver.runner import DEFAULT_DEVICE, Runner
from rtl.config import DEFAULT_TARGET
from rtl.isa.boxes import ANCHOR_BITS

PRIOR_PIXEL = 32
"""Units in a pixel, so that rounding moves a prior's corner by at most 1/64 of one."""


def multibox_prior(
    data: torch.Tensor,
    sizes: Sequence[float],
    ratios: Sequence[float],
    device: str = DEFAULT_DEVICE,
    *,
    clamp: bool = False,
    board: str = DEFAULT_TARGET,
) -> torch.Tensor:
    """Anchors around every pixel of ``data``, as (1, N, 4) fractions of its width and height.

    As in Dive into Deep Learning: each size with the first ratio, then the first size with the
    other ratios. A ratio is width over height, and sizes are fractions of the height.
    """
    if data.dim() < 2 or 0 in data.shape[-2:]:
        raise UserError(
            f"multibox_prior: data must end in rows and columns, not {tuple(data.shape)}"
        )
    height, width = data.shape[-2:]
    size, ratio = (
        _positive("multibox_prior", *pair) for pair in (("sizes", sizes), ("ratios", ratios))
    )
    root = torch.cat([ratio[:1].expand(len(size)), ratio[1:]]).sqrt()
    size = torch.cat([size, size[:1].expand(len(ratio) - 1)]) * height * PRIOR_PIXEL
    op = Anchors(
        name="multibox_prior",
        inputs=(),
        rows=height,
        columns=width,
        halves=_halves(size * root, size / root),
        stride=(PRIOR_PIXEL, PRIOR_PIXEL),
        origin=PRIOR_PIXEL // 2,
        bounds=(width * PRIOR_PIXEL, height * PRIOR_PIXEL) if clamp else None,
    )
    corners = _generate(op, device, board).float() / (
        torch.tensor([width, height] * 2) * PRIOR_PIXEL
    )
    return corners[None].to(data.device)


def grid_anchors(
    image_size: tuple[int, int],
    grid_size: tuple[int, int],
    sizes: Sequence[float],
    ratios: Sequence[float],
    device: str = DEFAULT_DEVICE,
    *,
    clamp: bool = False,
    board: str = DEFAULT_TARGET,
) -> torch.Tensor:
    """One level of torchvision's ``AnchorGenerator``, as (N, 4) pixels.

    Every ratio, height over width, goes with every size. Both other sizes give the height first.
    """
    (height, width), (rows, columns) = image_size, grid_size
    if min(height, width, rows, columns) < 1:
        raise UserError("grid_anchors: the image and the grid must not be empty")
    size = _positive("grid_anchors", "sizes", sizes).float()
    root = _positive("grid_anchors", "ratios", ratios).float().sqrt()
    op = Anchors(
        name="grid_anchors",
        inputs=(),
        rows=rows,
        columns=columns,
        halves=_halves((1 / root).outer(size).flatten(), root.outer(size).flatten()),
        stride=(width // columns, height // rows),
        bounds=(width, height) if clamp else None,
    )
    return _generate(op, device, board).float()


def _positive(op: str, name: str, numbers: Sequence[float]) -> torch.Tensor:
    values = torch.as_tensor(numbers, dtype=torch.float64, device="cpu").flatten()
    if not len(values) or not ((values > 0) & values.isfinite()).all():
        raise UserError(f"{op}: {name} must be one or more positive numbers, not {values.tolist()}")
    return values


def _halves(widths: torch.Tensor, heights: torch.Tensor) -> torch.Tensor:
    # The bound keeps a huge size from wrapping round, so that the op can refuse it.
    return (torch.stack([widths, heights], dim=1) / 2).round().clamp(max=1 << ANCHOR_BITS).long()


def _generate(op: Anchors, device: str, board: str) -> torch.Tensor:
    runner = Runner(Graph(inputs=(), ops=(op,), outputs=(op.name,), quantisation={}), board)
    most = runner.target.memory.size_bytes // op.shape().channels
    if op.count > most:
        raise UserError(
            f"{op.name}: {op.count} anchors are more than the {most} that {board} holds"
        )
    return op.corners(runner.run({}, device).outputs[op.name])
