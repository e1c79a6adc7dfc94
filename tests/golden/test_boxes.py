"""The integer models, through the ops that make their tables, against torchvision."""

import math

import pytest
import torch
from torchvision.models.detection._utils import BoxCoder
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.rpn import RegionProposalNetwork

from compiler.box_lists import PIXEL, pack_boxes, pack_image_size, read_boxes
from compiler.graph import Quantisation
from compiler.ops.boxes import Detect, Level, Propose
from golden.boxes.rcnn import decode, make_tables
from golden.boxes.suppression import Boxes

PADDED, SIZE = (128, 160), (120, 149)


def random_bytes(*size):
    return torch.randint(0, 256, size, dtype=torch.uint8)


def decode_floats(boxes, deltas):
    """Tables are made to measure: byte n stands for the nth delta."""
    real = deltas.flatten().double()
    indices = torch.arange(len(real)).view(-1, 4)
    return decode(boxes * PIXEL, indices, make_tables(real, real, real)) / PIXEL


def test_decoding_example():
    deltas = torch.tensor([[0.1, -0.2, math.log(2), 0]])
    assert decode_floats(torch.tensor([[0, 0, 10, 20]]), deltas).tolist() == [[-4, -4, 16, 16]]


def test_decoding_is_within_a_tenth_of_a_pixel_and_caps_growth():
    torch.manual_seed(0)
    low = torch.randint(0, 200, (500, 2))
    boxes, deltas = (
        torch.cat([low, low + torch.randint(0, 320, (500, 2))], 1),
        3 * torch.randn(500, 4),
    )
    assert deltas[:, 2:].max() > math.log(62.5)
    expected = BoxCoder((1, 1, 1, 1)).decode_single(deltas, boxes.float())
    torch.testing.assert_close(decode_floats(boxes, deltas), expected, atol=0.1, rtol=0)


@pytest.mark.parametrize(
    ("grids", "threshold", "min_size"),
    [([(8, 10)], 0.0, 1e-3), ([(4, 5), (4, 5), (2, 3)], 0.4, 12.0)],
)
def test_proposals_equal_torchvision(grids, threshold, min_size):
    torch.manual_seed(0)
    generator = AnchorGenerator([(32 << n,) for n in range(len(grids))], [(0.5, 1, 2)] * len(grids))
    scales = Quantisation(0.03, 140), Quantisation(0.004, 125)
    # No two logits are equal, since torchvision has no rule for ties.
    counts = [3 * rows * columns for rows, columns in grids]
    shuffled = torch.randperm(256)[: sum(counts)].to(torch.uint8).split(counts)
    logits = [level.view(3, *grid) for level, grid in zip(shuffled, grids, strict=True)]
    deltas = [random_bytes(12, *grid) for grid in grids]

    class Head(torch.nn.Module):
        def forward(self, _):
            pairs = zip(scales, (logits, deltas), strict=True)
            return [[scale.dequantise(level)[None] for level in levels] for scale, levels in pairs]

    rpn = RegionProposalNetwork(
        generator, Head(), 0.7, 0.3, 1, 0.5, {"testing": 40}, {"testing": 30}, 0.5, threshold
    ).eval()
    rpn.min_size = min_size
    image = torch.zeros(1, 3, *PADDED)
    maps = {str(n): torch.zeros(1, 1, *grid) for n, grid in enumerate(grids)}
    (expected,), _ = rpn(ImageList(image, [SIZE]), maps)

    levels = [Level(cell, *scales) for cell in generator.cell_anchors]
    rules = {"iou": 0.5, "score_threshold": threshold, "min_size": min_size}
    op = Propose.create(name="rpn", inputs=(), levels=levels, top_k=40, limit=30, **rules)
    tensors = [tensor for pair in zip(logits, deltas, strict=True) for tensor in pair]
    boxes, _, _ = read_boxes(op.golden(image[0], pack_image_size(*SIZE), *tensors))
    assert len(boxes) > 20
    torch.testing.assert_close(boxes, expected, atol=0.1, rtol=0)


def detect(classes, slots, used):
    """Detections by the op and by torchvision."""
    torch.manual_seed(1)
    low = torch.randint(0, 60 * PIXEL, (used, 2))
    corners = torch.cat([low, low + torch.randint(20 * PIXEL, 80 * PIXEL, (used, 2))], 1)
    proposals = pack_boxes(Boxes(corners, low[:, 0], 0 * low[:, 0]), slots)
    logits, deltas = random_bytes(classes, 2, 16), random_bytes(4 * classes, 2, 16)
    scales = {"logits": Quantisation(0.07, 100), "deltas": Quantisation(0.02, 128)}
    op = Detect.create(name="head", inputs=(), limit=50, **scales)
    found = read_boxes(op.golden(proposals, pack_image_size(*SIZE), logits, deltas))

    heads = RoIHeads(None, None, None, 0.5, 0.5, 1, 0.5, None, 0.05, 0.5, 50)
    real = [
        scale.dequantise(value).flatten(1).T[:used]
        for scale, value in zip(scales.values(), (logits, deltas), strict=True)
    ]
    if not used:
        return found, None
    return found, [one for (one,) in heads.postprocess_detections(*real, [corners / PIXEL], [SIZE])]


@pytest.mark.parametrize("classes", [3, 21, 91])
def test_detections_equal_torchvision(classes):
    found, expected = detect(classes, slots=30, used=25)
    assert len(found[0]) == len(expected[0]) > 8
    torch.testing.assert_close(found[1], expected[1], atol=1e-4, rtol=0)
    # Scores that round alike may come in either order, so boxes are matched by place and label.
    ours, theirs = (
        torch.cat([boxes, labels[:, None]], 1) for boxes, _, labels in (found, expected)
    )
    distances, matches = torch.cdist(ours, theirs, p=math.inf).min(1)
    assert distances.max() < 0.1 and len(matches.unique()) == len(matches)


def test_no_proposals_give_no_detections():
    (boxes, _, _), _ = detect(21, slots=30, used=0)
    assert boxes.shape == (0, 4)


def test_tied_logits_go_to_the_lower_anchor():
    cell = torch.tensor([[-4.0, -4, 4, 4], [-8, -2, 8, 2]])
    level = Level(cell, Quantisation(0.1, 0), Quantisation(0.1, 0))
    op = Propose.create(name="rpn", inputs=(), levels=[level], top_k=3, limit=9)
    image, logits, deltas = (
        torch.zeros(s, dtype=torch.uint8) for s in ((3, 32, 32), (2, 2, 2), (8, 2, 2))
    )
    boxes, _, _ = read_boxes(op.golden(image, pack_image_size(32, 32), logits, deltas))
    assert boxes.tolist() == [[0, 0, 4, 4], [0, 0, 8, 2], [12, 0, 20, 4]]
