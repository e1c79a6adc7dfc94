import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from torchvision.ops import box_iou

from fpga_rcnn.detector import Detections
from fpga_rcnn.images.tiling import Tiling
from fpga_rcnn.tiled import in_tiles

SIDE = 160


def find_white(images):
    """A perfect detector of whatever part of a white box a tile shows."""
    for image in images:
        regions = ndimage.find_objects(ndimage.label(np.array(image)[..., 2] > 150)[0])
        boxes = torch.tensor([[x.start, y.start, x.stop, y.stop] for y, x in regions]).view(-1, 4)
        boxes = boxes[(boxes[:, 2:] - boxes[:, :2]).amin(1) >= 6].float()
        yield Detections(boxes, ["a"] * len(boxes), torch.full((len(boxes),), 0.9), 10)


def scene(size, boxes):
    image = Image.new("RGB", size)
    for box in boxes:
        image.paste("white", box)
    return image


@pytest.mark.parametrize("seed", range(12))
def test_every_object_is_found_once_whatever_its_size(seed):
    rng, boxes = np.random.default_rng(seed), torch.zeros(0, 4)
    size = tuple(rng.integers(100, 1500, 2).tolist())
    for scale in np.geomspace(0.6 * min(size), 12, 80):
        sides = scale * rng.uniform(0.8, 1.25, 2)
        start = rng.random(2) * (size - sides)
        box = torch.tensor([[*start, *(start + sides)]]).round().float()
        if not box_iou(box + torch.tensor([-20, -20, 20, 20]), boxes).any():
            boxes = torch.cat([boxes, box])
    image = scene(size, boxes.int().tolist())
    for found in in_tiles(find_white, SIDE, SIDE)([image, image]):
        assert len(found.boxes) == len(boxes)
        assert box_iou(boxes, found.boxes).amax(1).min() > 0.75
        assert found.cycles == 10 * len(Tiling(size, SIDE).windows)


def test_a_thing_too_thin_for_coarse_tiles_is_put_together_from_its_pieces():
    (found,) = in_tiles(find_white, SIDE, SIDE)([scene((900, 700), [(30, 300, 800, 310)])])
    assert found.boxes.tolist() == [[30, 300, 800, 310]]


@pytest.mark.parametrize("size", [(1, 1), (4000, 3), (160, 160), (161, 90)])
def test_tiles_cover_any_picture_in_one_shape(size):
    tiling = Tiling(size, SIDE)
    assert {tile.size for tile in tiling.cut(Image.new("RGB", size), SIDE)} == {(SIDE, SIDE)}
    assert (tiling.windows[-1, 2:] >= size).all()
    (found,) = in_tiles(find_white, SIDE, SIDE)([Image.new("RGB", size)])
    assert (found.boxes.shape, found.labels) == ((0, 4), [])
