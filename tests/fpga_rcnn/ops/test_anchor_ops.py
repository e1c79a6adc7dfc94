import math

import pytest
import torch
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList

from compiler.errors import UserError
from fpga_rcnn.ops import grid_anchors, multibox_prior

SIZES, RATIOS = (0.75, 0.5, 0.25), (1, 2, 0.5)


def priors_in_pixels(height, width):
    shapes = [(size, RATIOS[0]) for size in SIZES] + [(SIZES[0], ratio) for ratio in RATIOS[1:]]
    halves = torch.tensor([[s * math.sqrt(r), s / math.sqrt(r)] for s, r in shapes]) * height / 2
    y, x = torch.meshgrid(torch.arange(height) + 0.5, torch.arange(width) + 0.5, indexing="ij")
    centres = torch.stack([x, y], -1).view(-1, 1, 2)
    return torch.cat([centres - halves, centres + halves], -1).view(-1, 4)


@pytest.mark.parametrize(
    ("height", "width", "device"),
    [(13, 21, "rtl"), (300, 400, "golden"), pytest.param(300, 400, "rtl", marks=pytest.mark.tools)],
)
def test_priors_are_within_a_64th_of_a_pixel(height, width, device):
    priors = multibox_prior(torch.empty(1, 3, height, width), SIZES, RATIOS, device)
    assert priors.shape == (1, height * width * 5, 4)
    pixels = priors[0] * torch.tensor([width, height] * 2)
    torch.testing.assert_close(pixels, priors_in_pixels(height, width), atol=1 / 64, rtol=0)


def test_the_first_prior():
    first = multibox_prior(torch.empty(300, 400), SIZES, RATIOS, "golden")[0, 0]
    assert (first * torch.tensor([400, 300] * 2)).tolist() == pytest.approx([-112, -112, 113, 113])


def test_clamping():
    data = torch.empty(1, 1, 5, 4)
    free = multibox_prior(data, SIZES, RATIOS)
    assert free.min() < 0 and free.max() > 1
    assert torch.equal(multibox_prior(data, SIZES, RATIOS, clamp=True), free.clamp(0, 1))


def test_half_extents_round_as_torchvision_does():
    halves = grid_anchors((16, 16), (1, 1), (32, 64), (0.5, 1, 2))[:, 2:]
    assert halves.tolist() == [[23, 11], [45, 23], [16, 16], [32, 32], [11, 23], [23, 45]]


@pytest.mark.parametrize(("image", "grid"), [((320, 448), (20, 28)), ((320, 448), (3, 5))])
def test_grid_anchors_equal_torchvision(image, grid):
    sizes, ratios = (5, 7, 33, 512), (0.3, 0.5, 1, 2)
    images = ImageList(torch.empty(1, 3, *image), [image])
    (expected,) = AnchorGenerator((sizes,), (ratios,))(images, [torch.empty(1, 1, *grid)])
    assert torch.equal(grid_anchors(image, grid, sizes, ratios), expected)


@pytest.mark.parametrize(
    ("shape", "sizes", "message"),
    [
        ((4,), [0.5], "must end in rows and columns"),
        ((4, 0), [0.5], "must end in rows and columns"),
        ((4, 4), [], "sizes must be one or more positive"),
        ((4, 4), [math.nan], "sizes must be one or more positive"),
        ((4, 4), [1e30], "beyond the generator's range"),
        ((4, 4), [0.5] * 33, "33 anchor shapes"),
        ((1, 5000), [0.5], "5000 cells a side"),
        ((4000, 4000), [0.5], "16000000 anchors are more than"),
    ],
)
def test_refusals(shape, sizes, message):
    with pytest.raises(UserError, match=f"multibox_prior: .*{message}"):
        multibox_prior(torch.empty(shape, device="meta"), sizes, [1])
