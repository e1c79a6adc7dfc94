import pytest
import torch
import torchvision
from torchvision.ops.poolers import LevelMapper

from golden.pool import roi_levels, roi_pool, scale_corners

SQUARE = torch.arange(25, dtype=torch.uint8).view(1, 5, 5)
ROW = torch.arange(64, dtype=torch.uint8).view(1, 1, 64)


def library(source, cells, size):
    return torchvision.ops.roi_pool(source[None].float(), [cells.float()], size).to(torch.uint8)


@pytest.mark.parametrize(
    ("source", "box", "size", "expected"),
    [
        (SQUARE, (0, 0, 4, 4), (5, 5), SQUARE[0].tolist()),
        (SQUARE, (0, 0, 4, 4), (3, 3), [[6, 8, 9], [16, 18, 19], [21, 23, 24]]),
        (24 - SQUARE, (0, 0, 4, 4), (3, 3), [[24, 23, 21], [19, 18, 16], [9, 8, 6]]),
        (SQUARE + 1, (-3, -3, 2, 2), (2, 2), [[0, 0], [0, 13]]),
        (ROW, (0, 0, 56, 0), (1, 7), [[8, 16, 24, 32, 40, 48, 57]]),
        (SQUARE, (3, 2, 1, 0), (2, 1), [[13], [13]]),
    ],
)
def test_known_values(source, box, size, expected):
    cells = torch.tensor([box])
    assert roi_pool(source, cells, size, 0)[0, 0].tolist() == expected
    assert library(source, cells, size)[0, 0].tolist() == expected


@pytest.mark.parametrize("bins", range(1, 17))
def test_every_length_has_the_library_s_edges(bins):
    ramp = torch.arange(258).clamp(max=255).to(torch.uint8)
    source = torch.stack([ramp, 255 - ramp, ramp.flip(0), ramp.roll(2)])[:, None]
    cells = torch.zeros(256, 4, dtype=torch.long)
    cells[:, 2] = torch.arange(256)
    assert torch.equal(roi_pool(source, cells, (1, bins), 0), library(source, cells, (1, bins)))


@pytest.mark.parametrize("size", [(7, 7), (1, 16), (16, 3)])
def test_random_boxes_equal_the_library(size):
    torch.manual_seed(0)
    source = torch.randint(256, (5, 13, 21), dtype=torch.uint8)
    cells = torch.randint(-8, 30, (200, 4))
    assert torch.equal(roi_pool(source, cells, size, 0), library(source, cells, size))


def test_an_empty_bin_is_the_zero_point_and_a_lower_maximum_survives():
    pooled = roi_pool(SQUARE, torch.tensor([[-3, -3, 2, 2]]), (2, 2), 128)
    assert pooled[0, 0].tolist() == [[128, 128], [128, 12]]


def test_corners_round_half_away_from_zero():
    corners = torch.tensor([-24, -23, -8, -7, 0, 7, 8, 23, 24, 40])
    assert scale_corners(corners, 16).tolist() == [-2, -1, -1, 0, 0, 0, 1, 1, 2, 3]
    assert torch.equal(scale_corners(corners, 1), corners)


def test_levels_equal_the_library():
    torch.manual_seed(0)
    sides = torch.cat([torch.randint(1, 9000, (500, 2)), torch.tensor([[1792] * 2, [1791] * 2])])
    corners = torch.cat([torch.full_like(sides, 40), 40 + sides], dim=1)
    thresholds = [(side * 16) ** 2 for side in (112, 224, 448)]
    assert torch.equal(roi_levels(corners, thresholds), LevelMapper(2, 5)([corners / 16]))
