"""Draw one box's uneven, overlapping bins, and the brightest cell of each."""

import argparse
import math
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle
from PIL import Image

from compiler.errors import UserError
from fpga_rcnn.ops.roi_pool import roi_pool

MAX_CELLS = 64
COLOURS = (("red", "cyan", "orange"), ("lime", "magenta", "blue"), ("yellow", "teal", "darkviolet"))
DEFAULT_BOX = (0.25, 0.06, 0.67, 0.5)
"""As fractions of the photo's width and height."""


class Bin(NamedTuple):
    row: int
    column: int
    rows: range
    columns: range
    value: int
    winner: tuple[int, int]
    """The row and column of the first cell that holds ``value``."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--box", nargs=4, type=float, metavar=("X1", "Y1", "X2", "Y2"), help="in the photo's pixels"
    )
    parser.add_argument(
        "--bins", nargs=2, type=int, default=(3, 3), metavar=("ROWS", "COLUMNS"), help="default 3 3"
    )
    parser.add_argument(
        "--cells", type=int, default=16, help="cells along the photo's long side (default 16)"
    )


def draw(photo: Image.Image, args: argparse.Namespace) -> Figure:
    if not 1 <= args.cells <= MAX_CELLS:
        raise UserError(f"--cells must be from 1 to {MAX_CELLS}")
    stride = math.ceil(max(photo.size) / args.cells)
    brightness = torch.from_numpy(np.array(photo.convert("L").reduce(stride)))
    box = args.box or [part * side for part, side in zip(DEFAULT_BOX, photo.size * 2, strict=True)]
    bins = find_bins(brightness, box, args.bins, 1 / stride, args.device, args.board)
    if not bins:
        raise UserError(f"the box lies outside the {photo.width}x{photo.height} photo")

    figure = Figure(figsize=(12, 4.3), layout="constrained")
    whole, close, result = figure.subplots(1, 3)
    _draw_photo(whole, photo, box, stride)
    _draw_cells(close, brightness, bins)
    _draw_result(result, bins, args.bins, args.device)
    for axes in figure.axes:
        axes.set(xticks=[], yticks=[], aspect="equal")
    return figure


def find_bins(
    brightness: torch.Tensor,
    box: list[float],
    size: tuple[int, int],
    scale: float,
    device: str,
    board: str,
) -> list[Bin]:
    """The bins that meet the map. Pooling ramps makes the device itself say where each lies."""
    y, x = torch.meshgrid(*map(torch.arange, brightness.shape), indexing="ij")
    channels = torch.stack([brightness, MAX_CELLS - y, y + 1, MAX_CELLS - x, x + 1])
    (pooled,) = roi_pool(channels[None], [torch.tensor([box])], size, scale, device, board=board)
    bins = []
    for row, column in pooled[2].nonzero().tolist():
        value, top, bottom, left, right = pooled[:, row, column].tolist()
        rows, columns = range(MAX_CELLS - top, bottom), range(MAX_CELLS - left, right)
        winner = next(cell for cell in product(rows, columns) if brightness[cell] == value)
        bins.append(Bin(row, column, rows, columns, value, winner))
    return bins


def _colour(found: Bin) -> str:
    return COLOURS[found.row % 3][found.column % 3]


def _draw_photo(axes: Axes, photo: Image.Image, box: list[float], stride: int) -> None:
    small = photo.copy()
    small.thumbnail((800, 800))
    axes.imshow(small, extent=(0, photo.width, photo.height, 0))
    lines: dict[str, Any] = {"color": "white", "linewidth": 0.4, "alpha": 0.6}
    axes.vlines(range(0, photo.width, stride), 0, photo.height, **lines)
    axes.hlines(range(0, photo.height, stride), 0, photo.width, **lines)
    x1, y1, x2, y2 = box
    axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, color="lime", linewidth=2.5))
    axes.set(xlim=(0, photo.width), ylim=(photo.height, 0))
    axes.set_title(f"The box, over cells of {stride} pixels")


def _draw_cells(axes: Axes, brightness: torch.Tensor, bins: list[Bin]) -> None:
    rows = range(bins[0].rows.start, bins[-1].rows.stop)
    columns = range(bins[0].columns.start, bins[-1].columns.stop)
    _draw_values(axes, {cell: int(brightness[cell]) for cell in product(rows, columns)})
    wins: dict[tuple[int, int], int] = {}
    for found in bins:
        # Neighbours are inset by different amounts, so that shared cells show both outlines.
        inset = 0.04 + 0.035 * (found.row % 2 * 2 + found.column % 2)
        corner = found.columns.start + inset, found.rows.start + inset
        sides = len(found.columns) - 2 * inset, len(found.rows) - 2 * inset
        axes.add_patch(Rectangle(corner, *sides, fill=False, color=_colour(found), linewidth=1.8))
        earlier = wins[found.winner] = wins.get(found.winner, -1) + 1
        centre = found.winner[1] + 0.5, found.winner[0] + 0.5
        radius = 0.27 + 0.06 * (earlier % 4)
        axes.add_patch(Circle(centre, radius, fill=False, color=_colour(found), linewidth=2))
    axes.set_title("Brightness, bins and their winners")


def _draw_result(axes: Axes, bins: list[Bin], size: tuple[int, int], device: str) -> None:
    values = dict.fromkeys(product(range(size[0]), range(size[1])), 0)
    _draw_values(axes, values | {(found.row, found.column): found.value for found in bins})
    for found in bins:
        corner = found.column + 0.04, found.row + 0.04
        axes.add_patch(Rectangle(corner, 0.92, 0.92, fill=False, color=_colour(found), linewidth=3))
    axes.set_title(f"The output, from {device}", parse_math=False)


def _draw_values(axes: Axes, values: dict[tuple[int, int], int]) -> None:
    """Grey squares with their numbers, by row and column."""
    (top, left), (bottom, right) = min(values), max(values)
    points = min(70 / (max(bottom - top, right - left) + 1), 16)
    for (row, column), value in values.items():
        axes.add_patch(Rectangle((column, row), 1, 1, facecolor=str(value / 255)))
        if points >= 4:
            ink = "black" if value > 127 else "white"
            axes.text(
                column + 0.5, row + 0.5, str(value), ha="center", va="center", c=ink, size=points
            )
    axes.set(xlim=(left, right + 1), ylim=(bottom + 1, top))
