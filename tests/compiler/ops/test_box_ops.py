import random

import pytest
import torch

from compiler.box_lists import IMAGE_SIZE_SHAPE, list_shape, pack_image_size, read_boxes
from compiler.errors import UserError
from compiler.graph import Quantisation, Shape
from compiler.ops.boxes import Detect, Level, Propose
from fpga_rcnn.ops import grid_anchors, multibox_prior
from sim.cases.boxes import head, rpn

SCALE = Quantisation(0.1, 128)


def propose(cell=((-8, -8, 8, 8),), image=320, grid=20, **rules):
    level = Level(torch.tensor(cell), SCALE, SCALE)
    op = Propose.create(name="rpn", inputs=(), levels=[level], **{"top_k": 9, "limit": 5, **rules})
    tensors = (Shape(channels * len(cell), grid, grid) for channels in (1, 4))
    return op.shape(Shape(3, image, image), IMAGE_SIZE_SHAPE, *tensors)


def detect(classes=21, slots=64, **rules):
    op = Detect.create(name="head", inputs=(), logits=SCALE, deltas=SCALE, **rules)
    tensors = (Shape(channels * classes, slots // 16, 16) for channels in (1, 4))
    return op.shape(list_shape(slots), IMAGE_SIZE_SHAPE, *tensors)


def test_results_are_box_lists():
    assert (propose(), detect(classes=91)) == (list_shape(5), list_shape(100))


@pytest.mark.parametrize(
    ("build", "arguments", "message"),
    [
        (propose, {"cell": [[0, 0, 16, 16]]}, "rpn: anchors must be centred"),
        (propose, {"cell": [[-8, -8, 8, 8]] * 33}, "rpn: 33 anchor shapes"),
        (propose, {"cell": [[-5000, -8, 5000, 8]]}, "rpn: 10000 pixels of anchor"),
        (propose, {"image": 2080}, "rpn: 2080 pixels a side"),
        (propose, {"grid": 256}, "rpn: 65536 anchors on a level"),
        (propose, {"top_k": 0}, "rpn: it must take at least one"),
        (propose, {"limit": 4000}, "rpn: 4000 boxes after NMS"),
        (propose, {"iou": 1.5}, "IoU threshold must be from 0 to 1"),
        (detect, {"classes": 129}, "head: 129 classes"),
        (detect, {"limit": 0}, "head: it must keep at least one"),
        (detect, {"weights": (10, 5, 5, 5)}, "head: box weights"),
        (detect, {"classes": 91, "slots": 1024, "score_threshold": 0}, "head: 92160 candidates"),
        (pack_image_size, {"height": 10, "width": 2048}, "2048x10 image is too large"),
    ],
)
def test_limits_are_refused_by_name(build, arguments, message):
    with pytest.raises(UserError, match=message):
        build(**arguments)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_tables_and_boxes_ignore_autocast_and_the_default_dtype(dtype):
    def results():
        rng = random.Random(0)
        cases = rpn(rng, [(4, 5)], 3, top_k=30, limit=9), head(rng, 9, 9, 5)
        lists = [case.graph.golden(case.inputs)[case.graph.outputs[0]] for case in cases]
        return [
            *(case.graph.ops[0].tables for case in cases),
            *(column for value in lists for column in read_boxes(value)),
            multibox_prior(torch.empty(30, 41), [0.7, 0.3], [1, 2], "golden"),
            grid_anchors((320, 448), (5, 7), [301, 555], [0.3, 1], "golden"),
        ]

    expected = results()
    torch.set_default_dtype(dtype)
    try:
        with torch.autocast("cpu"):
            torch.testing.assert_close(results(), expected, rtol=0, atol=0)
    finally:
        torch.set_default_dtype(torch.float32)
