import pytest
import torch

from compiler.box_lists import IMAGE_SIZE_SHAPE, list_shape, pack_image_size
from compiler.errors import UserError
from compiler.graph import Quantisation, Shape
from compiler.ops.boxes import Detect, Level, Propose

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
