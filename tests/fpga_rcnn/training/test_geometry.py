import pytest

from fpga_rcnn.datasets.samples import Annotation, Sample
from fpga_rcnn.training.geometry import Geometry, choose_geometry


def samples(picture, width, height, count=3):
    objects = [Annotation("a", (n, 0, n + width, height)) for n in range(count)]
    return [Sample(None, objects, picture)]


def test_large_objects_keep_the_shipped_detectors_geometry():
    assert choose_geometry(samples((4000, 3000), 900, 1200)) == Geometry()


@pytest.mark.parametrize(
    ("picture", "side", "size", "tile"),
    [
        ((640, 480), 50, 512, None),
        ((200, 200), 16, 416, None),
        ((4000, 3000), 80, 640, 1280),
        ((10_000, 10_000), 36, 640, 640),
        ((1000, 1000), 8, 640, 224),
    ],
)
def test_small_objects_get_a_larger_input_or_tiles(picture, side, size, tile):
    geometry = choose_geometry(samples(picture, side, side))
    assert (geometry.size, geometry.tile, geometry.view) == (size, tile, 320)


def test_the_users_size_and_tile_stand_and_anchors_follow_them():
    small = samples((1000, 1000), 30, 30)
    assert (choose_geometry(small, tile=400).size, choose_geometry(small, 800).tile) == (400, None)
    assert choose_geometry(small, 320).anchor_sizes[0] == 10


def test_a_crowd_gets_more_proposals():
    assert choose_geometry(samples((320, 320), 40, 40, count=100)).proposals == 320


def test_only_things_that_have_no_up_are_turned():
    people = samples((2000, 2000), 30, 80)
    assert not choose_geometry(people).turns
    assert choose_geometry(people + samples((2000, 2000), 80, 30)).turns
