"""``torchvision.ops.nms`` on the box engine."""

import math

import numpy as np
import torch

from compiler.box_lists import MAX_SIDE, PIXEL, iou_fraction, pack_boxes, unpack_boxes
from compiler.errors import UserError
from compiler.graph import Graph
from compiler.ops.boxes import Nms
from fpga_rcnn.driver.runner import DEFAULT_DEVICE, Runner, find_target
from golden.boxes.suppression import Boxes, best_first, suppresses
from rtl.config import DEFAULT_TARGET
from rtl.isa.boxes import CORNER_BITS, MAX_KEPT

WORDS_PER_BOX = 6
"""Of the scratchpad: two each for the input, the sort and the output."""
LEAST_BATCH = 256


def nms(
    boxes: torch.Tensor,
    scores: torch.Tensor,
    iou_threshold: float,
    device: str = DEFAULT_DEVICE,
    *,
    board: str = DEFAULT_TARGET,
) -> torch.Tensor:
    """The indices of the (N, 4) boxes that survive, best first, as torchvision gives them.

    Corners must be sixteenths of a pixel within 2,048 pixels of 0, or become so when all are
    multiplied by one power of two.
    """
    if boxes.shape[1:] != (4,) or scores.shape != boxes.shape[:1]:
        shapes = f"{tuple(boxes.shape)} and {tuple(scores.shape)}"
        raise UserError(f"nms: boxes and scores must be (N, 4) and (N,), not {shapes}")
    real = boxes.detach().cpu().to(torch.promote_types(boxes.dtype, torch.float32))
    corners, order = _fixed_point(real), best_first(scores.detach().cpu())
    iou_fraction(iou_threshold)
    # In float64 an IoU equal to the threshold never suppresses; nor does it if that is a float32.
    iou = float(np.float32(iou_threshold) if real.dtype == torch.float64 else iou_threshold)

    slots = min(MAX_KEPT, find_target(board).core.scratchpad_words // WORDS_PER_BOX)
    kept = order[:0]
    while len(order):
        # Survivors lead the next batch, so more boxes than one list holds give the same result.
        room = slots - len(kept)
        if room < min(len(order), LEAST_BATCH):
            raise UserError(
                f"nms: of over {slots} boxes at most {slots - LEAST_BATCH} may survive on {board}"
            )
        batch, order = torch.cat([kept, order[:room]]), order[room:]
        kept = batch[_survivors(corners[batch], iou, device, board)]
    _refuse_close_calls(real, corners, kept, float(iou_threshold), iou)
    return kept.to(boxes.device)


def _fixed_point(boxes: torch.Tensor) -> torch.Tensor:
    if not boxes.isfinite().all():
        raise UserError("nms: boxes must be finite")
    if not len(boxes):
        return boxes.long()
    lowest, highest = float(boxes.min()), float(boxes.max())
    # The range is lopsided: its lowest number is a power of two, and its highest is one less.
    _, exponent = math.frexp(max(highest, math.nextafter(-lowest, 0)))
    scaled = boxes.double().ldexp(torch.tensor(CORNER_BITS - 1 - exponent).double())
    if len(off_grid := (scaled != scaled.round()).any(1).nonzero()):
        index = int(off_grid[0])
        raise UserError(
            f"nms: box {index}, {boxes[index].tolist()}, does not fit the fixed-point format; "
            f"round corners to 1/{PIXEL} pixel and keep them within {MAX_SIDE} pixels of 0"
        )
    return scaled.long()


def _survivors(corners: torch.Tensor, iou: float, device: str, board: str) -> torch.Tensor:
    """Positions among boxes that are best first. Each one's score says where it came from."""
    count = len(corners)
    op = Nms(name="nms", inputs=("boxes",), iou=iou, limit=count)
    graph = Graph(inputs=op.inputs, ops=(op,), outputs=(op.name,), quantisation={})
    ranks = torch.arange(count, 0, -1)
    listed = pack_boxes(Boxes(corners, ranks, torch.zeros_like(ranks)), count)
    return (
        count
        - unpack_boxes(Runner(graph, board).run({"boxes": listed}, device).outputs["nms"]).scores
    )


def _refuse_close_calls(
    boxes: torch.Tensor, corners: torch.Tensor, kept: torch.Tensor, threshold: float, iou: float
) -> None:
    """The engine is exact and torchvision is not, which shows in about one pair in 10**8."""
    areas, fraction = (boxes[:, 2:] - boxes[:, :2]).prod(1), iou_fraction(iou)
    for index in kept.tolist():
        box = boxes[index]
        shared = (
            (box[2:].minimum(boxes[:, 2:]) - box[:2].maximum(boxes[:, :2])).clamp(min=0).prod(1)
        )
        rounded = (shared / (areas[index] + areas - shared)).double() > threshold
        if len(close := (rounded != suppresses(corners[index], corners, fraction)).nonzero()):
            raise UserError(
                f"nms: the IoU of boxes {index} and {int(close[0])} is so near {threshold} that "
                "float rounding decides it; move the threshold a little"
            )
