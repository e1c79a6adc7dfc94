"""``torchvision.ops.roi_pool`` on the pooling engine."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import torch

from compiler.box_lists import PIXEL
from compiler.errors import UserError
from compiler.graph import Graph
from compiler.lowering.layout import cut_evenly
from compiler.ops.pool import RoiPool, box_list
from fpga_rcnn.driver.runner import DEFAULT_DEVICE, Runner
from rtl.config import DEFAULT_TARGET
from rtl.isa.pool import MAX_BOX_CELLS

RUN_BOXES = 128
RUN_CHANNELS = 64
"""With ``RUN_BOXES``, what one run takes, so that its results fit any board's memory."""


def roi_pool(
    input: torch.Tensor,
    boxes: torch.Tensor | Sequence[torch.Tensor],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    device: str = DEFAULT_DEVICE,
    *,
    board: str = DEFAULT_TARGET,
) -> torch.Tensor:
    """Max-pool each box of a (batch, channels, rows, columns) map, as torchvision does in float32.

    ``input`` holds 8-bit values, signed or not, in any dtype, which the result keeps. ``boxes`` is
    (K, 5), with the batch index first, or one (K, 4) tensor for each map of the batch.
    """
    size = _output_size(output_size)
    op = RoiPool(name="roi_pool", inputs=("boxes", "map"), size=size, strides=(1,))
    runner = Runner(Graph(inputs=op.inputs, ops=(op,), outputs=(op.name,), quantisation={}), board)
    maps, zero = _as_bytes(input)
    images, corners = _split_boxes(boxes, len(maps))
    cells = _round_to_cells(corners, spatial_scale)
    if zero:
        # An empty bin is then not the lowest byte. One more channel shows which bins met the map.
        maps = torch.cat([maps, torch.ones_like(maps[:, :1])], dim=1)

    pooled = torch.zeros((len(cells), maps.shape[1], *size), dtype=torch.uint8)
    for image in images.unique():
        chosen = images == image
        pooled[chosen] = _pool_map(runner, device, maps[image], cells[chosen], size)
    values = (pooled[:, :-1].short() - zero) * pooled[:, -1:] if zero else pooled
    return values.to(input.device, input.dtype)


def _output_size(size: int | Sequence[int]) -> tuple[int, int]:
    sides = torch.as_tensor(size).flatten()
    if sides.is_floating_point() or len(sides) not in (1, 2):
        raise UserError(f"roi_pool: output_size must be one or two whole numbers, not {size}")
    return int(sides[0]), int(sides[-1])


def _as_bytes(maps: torch.Tensor) -> tuple[torch.Tensor, int]:
    """The maps as unsigned bytes, and the byte that stands for 0."""
    if maps.dim() != 4:
        shape = tuple(maps.shape)
        raise UserError(f"roi_pool: input must be (batch, channels, rows, columns), not {shape}")
    values = maps.detach().cpu().float()
    zero = 128 if (values < 0).any() else 0
    as_bytes = (values + zero).to(torch.uint8)
    if not torch.equal(as_bytes.float() - zero, values):
        raise UserError("roi_pool: input must hold whole numbers from 0 to 255 or -128 to 127")
    return as_bytes, zero


def _split_boxes(
    boxes: torch.Tensor | Sequence[torch.Tensor], batch: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each box's index in the batch, and its corners."""
    if not isinstance(boxes, torch.Tensor):
        if not all(isinstance(some, torch.Tensor) and some.shape[1:] == (4,) for some in boxes):
            raise UserError("roi_pool: a list of boxes must hold a (K, 4) tensor for each map")
        led = [torch.cat([torch.full_like(b[:, :1], n), b], dim=1) for n, b in enumerate(boxes)]
        boxes = torch.cat(led) if led else torch.empty(0, 5)
    if boxes.shape[1:] != (5,):
        raise UserError(f"roi_pool: a tensor of boxes must be (K, 5), not {tuple(boxes.shape)}")
    images, corners = boxes[:, 0].detach().cpu(), boxes[:, 1:].detach().cpu()
    if not ((images >= 0) & (images < batch)).all():
        raise UserError(f"roi_pool: a box's batch index is outside a batch of {batch}")
    return images.long(), corners


def _round_to_cells(corners: torch.Tensor, scale: float) -> torch.Tensor:
    scaled = (corners.to(torch.promote_types(corners.dtype, torch.float32)) * scale).double()
    if not (scaled.abs() < 2**31).all():
        raise UserError("roi_pool: boxes times spatial_scale must be finite and below 2**31")
    first, last = (scaled + scaled.sign() / 2).long().split(2, dim=1)
    if ((last - first) >= MAX_BOX_CELLS).any():
        longest = int((last - first).max()) + 1
        raise UserError(f"roi_pool: a box is {longest} cells long; the limit is {MAX_BOX_CELLS}")
    return torch.cat([first, last.maximum(first)], dim=1)


def _pool_map(
    runner: Runner, device: str, source: torch.Tensor, cells: torch.Tensor, size: tuple[int, int]
) -> torch.Tensor:
    """A map too large for the scratchpad goes in tiles, and a bin takes its best of them."""
    pooled = torch.zeros((len(cells), len(source), *size), dtype=torch.uint8)
    for rows, columns in _tiles(
        source.size(1), source.size(2), runner.target.core.scratchpad_words // 4
    ):
        tile = source[:, rows.start : rows.stop, columns.start : columns.stop]
        moved = cells - torch.tensor([columns.start, rows.start] * 2)
        # Float rounding can carry a box's last bin one cell past its corner.
        touches = (moved[:, :2] < torch.tensor([len(columns), len(rows)])) & (moved[:, 2:] >= -1)
        touching = touches.all(1).nonzero().flatten()
        for box, channel in product(
            range(0, len(touching), RUN_BOXES), range(0, len(tile), RUN_CHANNELS)
        ):
            some, channels = touching[box : box + RUN_BOXES], slice(channel, channel + RUN_CHANNELS)
            inputs = {"boxes": box_list(moved[some] * PIXEL), "map": tile[channels]}
            (result,) = runner.run(inputs, device).outputs.values()
            found = result.flatten(1).T[: len(some)].unflatten(1, (-1, *size))
            pooled[some, channels] = pooled[some, channels].maximum(found)
    return pooled


def _tiles(rows: int, columns: int, most_cells: int) -> Iterator[tuple[range, range]]:
    if rows and columns:
        width = min(columns, MAX_BOX_CELLS, max(math.isqrt(most_cells), most_cells // rows))
        height = min(most_cells // width, MAX_BOX_CELLS)
        yield from product(cut_evenly(range(rows), height), cut_evenly(range(columns), width))
