import pytest
import torch
from PIL import Image, ImageColor

from fpga_rcnn.detector import Detections
from fpga_rcnn.images.drawing import COLOURS, draw_detections, font_for


def drawn(name, size=(200, 100), box=(20.0, 40.0, 120.0, 90.0)):
    found = Detections(torch.tensor([box]), [name], torch.tensor([0.9]), None)
    return draw_detections(Image.new("RGB", size), found, ["other", name])


@pytest.mark.parametrize("name", ["cat", "红细胞", "two\nlines"])
def test_a_box_is_outlined_in_its_class_colour_and_captioned(name):
    image = drawn(name)
    colour = ImageColor.getrgb(COLOURS[1])
    assert image.getpixel((120, 60)) == image.getpixel((20, 30)) == colour
    assert image.getpixel((70, 60)) == (0, 0, 0)


def test_a_name_that_no_font_has_is_shown_by_number():
    unassigned = "\U000e0fff"
    assert font_for(unassigned) is None
    assert drawn(unassigned) == drawn("class 2") != drawn("class 3")


def test_a_picture_of_one_pixel_keeps_its_size():
    assert drawn("cat", (1, 1), (0.0, 0.0, 1.0, 1.0)).size == (1, 1)
