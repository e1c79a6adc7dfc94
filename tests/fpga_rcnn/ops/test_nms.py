import sys

import pytest
import torch
import torchvision

from compiler.errors import UserError
from fpga_rcnn.ops import nms

SQUARE = [0, 0, 10, 10]


def random_boxes(count, side, step=1.0, smallest=1):
    torch.manual_seed(count)
    low = torch.randint(0, side, (count, 2))
    boxes = torch.cat([low, low + torch.randint(smallest, side, (count, 2))], 1) * step
    return boxes, torch.randn(count).round(decimals=1)


@pytest.mark.parametrize(
    ("boxes", "threshold", "survivors"),
    [
        ([SQUARE, [0, 0, 10, 5]], 0.5, [0, 1]),
        ([[3, 3, 3, 3], [3, 3, 3, 3]], 0.3, [0, 1]),
        ([[9, 9, 0, 0], [9, 9, 0, 0], SQUARE], 0.0, [0, 1, 2]),
        ([SQUARE, SQUARE], 0.5, [0]),
        ([SQUARE, SQUARE], 1.0, [0, 1]),
        ([SQUARE, [0, 0, 10, 3]], 0.3, [0]),
        ([SQUARE, [0, 0, 10, 4]], 0.4, [0]),
        ([SQUARE, [0, 0, 10, 6]], 0.6, [0]),
        ([SQUARE, [0, 0, 10, 7]], 0.7, [0, 1]),
        ([[-2048, -2048, 2047.9375, 0.0625], [-2048, -2048, 2047, 0]], 0.9, [0]),
        ([[0, 0, 9037, 10001], [0, 0, 3473, 7807]], 0.3, [0]),
        ([], 0.5, []),
    ],
)
def test_ties_and_exact_thresholds(boxes, threshold, survivors):
    boxes = torch.tensor(boxes, dtype=torch.float32).view(-1, 4)
    scores = torch.ones(len(boxes))
    assert torchvision.ops.nms(boxes, scores, threshold).tolist() == survivors
    assert nms(boxes, scores, threshold).tolist() == survivors


def test_1024_boxes_on_the_rtl():
    boxes, scores = random_boxes(1024, 4000, step=1 / 16)
    assert torch.equal(nms(boxes, scores, 0.45), torchvision.ops.nms(boxes, scores, 0.45))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("side", "step"), [(8, 1), (9000, 1), (16000, 1 / 16), (500, 2**-10)])
def test_golden_equals_torchvision(side, step, dtype):
    boxes, scores = (tensor.to(dtype) for tensor in random_boxes(200, side, step, smallest=0))
    for threshold in (0, 0.05, 0.1, 0.2, 0.3, 1 / 3, 0.4, 0.4371823, 0.5, 0.6, 0.7, 0.9):
        expected = torchvision.ops.nms(boxes, scores, threshold)
        assert torch.equal(nms(boxes, scores, threshold, "golden"), expected)


@pytest.mark.parametrize(("side", "offset"), [(1, 0), (640, 0), (50, 1e5), (1e-3, -7)])
def test_float_boxes_are_decided_on_the_engine_and_mended(side, offset, monkeypatch):
    torch.manual_seed(0)
    low, scores = torch.rand(1000, 2), torch.rand(1000)
    boxes = torch.cat([low, low + torch.rand(1000, 2)], 1) * side + offset
    expected, proposed = torchvision.ops.nms(boxes, scores, 0.5), []
    module = sys.modules[nms.__module__]
    mend = module._mend
    monkeypatch.setattr(module, "_mend", lambda *a: proposed.append(a[1].clone()) or mend(*a))
    assert torch.equal(nms(boxes, scores, 0.5, "golden"), expected)
    survives = torch.isin(scores.argsort(descending=True), expected)
    assert (proposed[0] != survives).sum() < 5


def test_boxes_too_small_for_the_engines_grid():
    boxes, scores = random_boxes(300, 50, step=1e-4)
    boxes[0] = torch.tensor([0, 0, 1000, 1000])
    assert torch.equal(nms(boxes, scores, 0.4, "golden"), torchvision.ops.nms(boxes, scores, 0.4))


def test_more_boxes_than_one_list_holds():
    boxes, scores = random_boxes(8000, 300)
    assert torch.equal(nms(boxes, scores, 0.3, "golden"), torchvision.ops.nms(boxes, scores, 0.3))


@pytest.mark.parametrize(
    ("boxes", "threshold", "message"),
    [
        ([[0, 0, torch.nan, 5]], 0.5, "must be finite"),
        ([[0, 0, 5]], 0.5, r"must be \(N, 4\)"),
        ([SQUARE], -0.1, "from 0 to 1"),
        ([SQUARE], torch.nan, "from 0 to 1"),
        ([[0, 0, 0, 0]] * 1400, 0.5, "at most 1109 may survive on ulx3s-25f"),
    ],
)
def test_refusals(boxes, threshold, message):
    with pytest.raises(UserError, match=message):
        nms(torch.tensor(boxes), torch.ones(len(boxes)), threshold, "golden", board="ulx3s-25f")
