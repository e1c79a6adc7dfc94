import pytest
import torch
import torchvision

from golden.pool import roi_align


def error(source, corners, size, ratio, zero=0):
    real = source[None].float() - zero
    expected = torchvision.ops.roi_align(real, [corners / 16], size, 1.0, ratio, aligned=False)
    return (roi_align(source, corners, size, ratio, zero).float() - zero - expected).abs()


def boxes_inside(count, side):
    first = torch.randint(side * 8, (count, 2))
    return torch.cat([first, first + torch.randint(side * 8, (count, 2))], dim=1)


@pytest.mark.parametrize("ratio", [1, 2])
def test_only_rounding_differs_where_positions_and_weights_are_exact(ratio):
    """Samples fall on quarters of a cell, before, inside and beyond the map."""
    torch.manual_seed(0)
    source = torch.randint(256, (3, 6, 7), dtype=torch.uint8)
    first = torch.randint(-12, 32, (300, 2)) * 4
    corners = torch.cat([first, first + torch.randint(1, 4, (300, 2)) * 32], dim=1)
    assert error(source, corners, (2, 2), ratio, zero=100).max() <= 0.5


@pytest.mark.parametrize("ratio", [1, 2])
def test_a_slope_is_followed_to_a_sixteenth_of_a_cell(ratio):
    torch.manual_seed(0)
    y, x = torch.meshgrid(torch.arange(16), torch.arange(16), indexing="ij")
    source = torch.stack([8 * y + 8 * x, 16 * x, 255 - 16 * y]).to(torch.uint8)
    assert error(source, boxes_inside(200, 16), (7, 5), ratio).max() <= 0.5 + 16 / 32 + 1e-3


def test_white_noise_stays_near_the_library():
    torch.manual_seed(0)
    source = torch.randint(256, (8, 20, 20), dtype=torch.uint8)
    assert error(source, boxes_inside(200, 20), (7, 7), 2).mean() < 2


@pytest.mark.parametrize("value", [0, 255])
def test_weights_add_up_to_one(value):
    torch.manual_seed(0)
    source = torch.full((1, 9, 9), value, dtype=torch.uint8)
    assert (roi_align(source, boxes_inside(500, 9), (3, 3), 2, 77) == value).all()
