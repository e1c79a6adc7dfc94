"""Draw one cell's anchors, each labelled with its size and ratio."""

import argparse
import math
from itertools import product

from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from compiler.errors import UserError
from fpga_rcnn.models.faster_rcnn import ANCHOR_RATIOS, ANCHOR_SIZES, LONG_SIDE, STRIDE
from fpga_rcnn.ops.anchors import grid_anchors

MARGIN = 8
COLOURS = ("cyan", "yellow", "lime", "violet", "white")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cell", nargs=2, type=int, metavar=("ROW", "COLUMN"), help="default: the middle one"
    )
    parser.add_argument(
        "--sizes",
        nargs="+",
        type=float,
        default=ANCHOR_SIZES,
        help=f"in pixels, with the photo's long side at {LONG_SIDE} (default: the detector's)",
    )
    parser.add_argument(
        "--ratios", nargs="+", type=float, default=ANCHOR_RATIOS, help="height over width"
    )
    parser.add_argument("--clamp", action="store_true", help="cut anchors off at the grid's edge")


def draw(photo: Image.Image, args: argparse.Namespace) -> Figure:
    width, height = (max(side * LONG_SIDE // max(photo.size), 1) for side in photo.size)
    rows, columns = math.ceil(height / STRIDE), math.ceil(width / STRIDE)
    row, column = args.cell or (rows // 2, columns // 2)
    if not (0 <= row < rows and 0 <= column < columns):
        raise UserError(f"--cell must be within {rows} rows and {columns} columns, counted from 0")
    padded, shapes = (rows * STRIDE, columns * STRIDE), (args.sizes, args.ratios)
    every = grid_anchors(
        padded, (rows, columns), *shapes, args.device, clamp=args.clamp, board=args.board
    )
    anchors = every.view(rows, columns, -1, 4)[row, column]

    figure = Figure(figsize=(8, 8), layout="constrained")
    axes = figure.subplots()
    axes.imshow(photo.resize((2 * width, 2 * height)), extent=(0, width, height, 0))
    shapes_in_order = product(enumerate(args.ratios), args.sizes)
    for ((kind, ratio), size), (x1, y1, x2, y2) in zip(
        shapes_in_order, anchors.tolist(), strict=True
    ):
        colour = COLOURS[kind % len(COLOURS)]
        axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, color=colour, linewidth=2))
        # Neighbouring ratios are labelled at different corners, to keep small ones apart.
        right, low = kind % 3 == 1, kind % 3 != 2
        axes.text(
            x2 if right else x1,
            y2 if low else y1,
            f"{size:g}, {ratio:g}",
            ha="left" if right else "right",
            va="top" if low else "bottom",
            fontsize=9,
            bbox={"facecolor": colour, "linewidth": 0, "pad": 1.5},
        )
    axes.plot(column * STRIDE, row * STRIDE, "+", color="white", markersize=12)
    (left, top), (right_edge, bottom) = (
        anchors[:, :2].amin(0).tolist(),
        anchors[:, 2:].amax(0).tolist(),
    )
    axes.set(
        xlim=(min(left, 0) - MARGIN, max(right_edge, width) + MARGIN),
        ylim=(max(bottom, height) + MARGIN, min(top, 0) - MARGIN),
    )
    title = f"The anchors of row {row}, column {column}, from {args.device}: size, height / width"
    axes.set_title(title, parse_math=False)
    return figure
