from argparse import Namespace

import pytest
from PIL import Image

from compiler.errors import UserError
from fpga_rcnn.images.show.anchors import draw


def drawn(size, cell):
    options = {"sizes": [32], "ratios": [0.5, 2], "clamp": False, "board": "ulx3s-85f"}
    (axes,) = draw(Image.new("RGB", size), Namespace(cell=cell, device="rtl", **options)).axes
    return axes


def test_a_cell_s_anchors_are_drawn_and_labelled():
    axes = drawn((640, 400), (2, 5))
    boxes = [box.get_bbox().extents.tolist() for box in axes.patches]
    assert boxes == [[57, 21, 103, 43], [69, 9, 91, 55]]
    assert [label.get_text() for label in axes.texts] == ["32, 0.5", "32, 2"]


def test_a_sliver_of_a_photo_has_one_row():
    assert len(drawn((5000, 1), None).patches) == 2
    with pytest.raises(UserError, match="within 1 rows and 20 columns"):
        drawn((5000, 1), (1, 0))
