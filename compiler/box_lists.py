"""Box lists and image sizes, as values of a graph.

A box list is a value of ``Shape(8, 2, slots)``. The bytes of a column are, in row 0, x1, y1, x2, y2
as signed 16-bit sixteenths of a pixel; in row 1, a 16-bit score, a 16-bit label, and a byte that is
1 if the slot is in use. The best box is first, and unused slots are all zero.
"""

import math
from fractions import Fraction

import numpy as np
import torch

from compiler.errors import UserError
from compiler.graph import Shape
from golden.boxes.rcnn import SCORE_ONE
from golden.boxes.suppression import Boxes, Threshold
from rtl.isa.boxes import CORNER_BITS, CORNER_FRACTION_BITS, THRESHOLD_BITS

PIXEL = 1 << CORNER_FRACTION_BITS
MAX_SIDE = ((1 << (CORNER_BITS - 1)) - 1) // PIXEL
IMAGE_SIZE_SHAPE = Shape(8, 1, 1)


def list_shape(slots: int) -> Shape:
    return Shape(8, 2, slots)


def pack_boxes(boxes: Boxes, slots: int) -> torch.Tensor:
    """A box list from integer corners, scores and labels."""
    used = torch.ones_like(boxes.scores)
    notes = torch.stack([boxes.scores, boxes.labels, used, 0 * used], dim=1)
    numbers = torch.zeros(2, slots, 4, dtype=torch.int16)
    numbers[:, : len(used)] = torch.stack([boxes.corners, notes])
    return as_value(numbers)


def unpack_boxes(value: torch.Tensor) -> Boxes:
    """The slots in use, as integers."""
    corners, notes = as_numbers(value, torch.int16)
    return Boxes(corners, notes[:, 0] % SCORE_ONE, notes[:, 1]).take(notes[:, 2] % 2 == 1)


def read_boxes(value: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The slots in use: corners in pixels, scores from 0 to 1, and labels."""
    return in_floats(unpack_boxes(value))


def in_floats(boxes: Boxes) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    return boxes.corners.float() / PIXEL, boxes.scores.float() / SCORE_ONE, boxes.labels


def pack_image_size(height: int, width: int) -> torch.Tensor:
    """The value that tells ``Propose`` and ``Detect`` the picture's size before padding."""
    if max(height, width) > MAX_SIDE:
        raise UserError(f"a {width}x{height} image is too large: boxes reach {MAX_SIDE} pixels")
    return as_value(torch.tensor([[[width * PIXEL, height * PIXEL, 0, 0]]], dtype=torch.int16))


def unpack_bounds(image_size: torch.Tensor) -> tuple[int, int]:
    """The largest x and y that a corner may have."""
    x, y, _, _ = as_numbers(image_size, torch.int16).flatten().tolist()
    return x, y


def as_value(numbers: torch.Tensor) -> torch.Tensor:
    """The bytes of (rows, columns, numbers), as channels."""
    return numbers.contiguous().view(torch.uint8).permute(2, 0, 1).contiguous()


def as_numbers(value: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """The inverse of ``as_value``, widened to int64."""
    return value.permute(1, 2, 0).flatten().view(dtype).view(*value.shape[1:], -1).long()


def iou_fraction(iou: float) -> Threshold:
    """The test that agrees with torchvision's, which rounds an IoU to float32 before comparing."""
    if not 0 <= iou <= 1:
        raise UserError(f"an IoU threshold must be from 0 to 1, not {iou}")
    fraction = Fraction(iou).limit_denominator((1 << THRESHOLD_BITS) - 1)
    inclusive = float(np.float32(float(fraction))) > iou
    return Threshold(fraction.numerator, fraction.denominator, inclusive)


def least_score(threshold: float) -> int:
    """The lowest score that is above a threshold."""
    return min(max(math.floor(threshold * SCORE_ONE) + 1, 0), SCORE_ONE)


def least_size(pixels: float) -> int:
    """The smallest side that is kept. A box with no area never is, so unused slots stay unused."""
    return min(max(math.ceil(pixels * PIXEL), 1), (MAX_SIDE + 1) * PIXEL - 1)
