"""``torchvision.ops.nms`` on the box engine."""

import math

import numpy as np
import torch

from compiler.box_lists import iou_fraction, pack_boxes, unpack_boxes
from compiler.errors import UserError
from compiler.graph import Graph
from compiler.ops.boxes import Nms
from fpga_rcnn.driver.runner import DEFAULT_DEVICE, Runner, find_target
from golden.boxes.suppression import Boxes, best_first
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

    The engine works on corners rounded to 16 bits. The host then checks its answer in floats, and
    mends the few decisions that the rounding changed.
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
    kept, waiting = order[:0], order
    while len(waiting):
        # Survivors lead the next batch, so more boxes than one list holds give the same result.
        room = slots - len(kept)
        if room < min(len(waiting), LEAST_BATCH):
            raise UserError(
                f"nms: of over {slots} boxes at most {slots - LEAST_BATCH} may survive on {board}"
            )
        batch, waiting = torch.cat([kept, waiting[:room]]), waiting[room:]
        kept = batch[_survivors(corners[batch], iou, device, board)]
    survives = _mend(real[order], torch.isin(order, kept), float(iou_threshold))
    return order[survives].to(boxes.device)


def _fixed_point(boxes: torch.Tensor) -> torch.Tensor:
    if not boxes.isfinite().all():
        raise UserError("nms: boxes must be finite")
    if not len(boxes):
        return boxes.long()
    # Scaling by a power of two and shifting by a whole number keep corners on a grid exact.
    _, exponent = math.frexp(float(boxes.max()) - float(boxes.min()))
    scaled = boxes.double().ldexp(torch.tensor(CORNER_BITS - exponent).double()).round()
    half = 1 << (CORNER_BITS - 1)
    return (scaled - scaled.min() - half).clamp(max=half - 1).long()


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


def _mend(boxes: torch.Tensor, survives: torch.Tensor, threshold: float) -> torch.Tensor:
    """Which of boxes that are best first survive in torchvision's floats, from a close answer."""
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    suppressors = torch.zeros(len(boxes), dtype=torch.long)

    def count(index: int, sign: int) -> None:
        box, later = boxes[index], boxes[index + 1 :]
        sides = box[2:].minimum(later[:, 2:]) - box[:2].maximum(later[:, :2])
        shared = sides.clamp(min=0).prod(1)
        iou = shared / (areas[index] + areas[index + 1 :] - shared)
        suppressors[index + 1 :] += sign * (iou.double() > threshold)

    for index in survives.nonzero().flatten().tolist():
        count(index, 1)
    # A box bears only on later ones, so the first that is wrong can be put right for good.
    while len(wrong := (survives != (suppressors == 0)).nonzero()):
        index = int(wrong[0])
        survives[index] = ~survives[index]
        count(index, 1 if survives[index] else -1)
    return survives
