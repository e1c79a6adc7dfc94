import pytest
import torch
import torchvision

from compiler.errors import UserError
from fpga_rcnn.ops import roi_pool


def random_boxes(count, batch, side):
    corners = torch.rand(count, 4) * side * 1.4 - side * 0.2
    return torch.cat([torch.randint(batch, (count, 1)), corners], dim=1)


def assert_equals_library(source, boxes, size, scale, device="golden", **more):
    result = roi_pool(source, boxes, size, scale, device, **more)
    assert result.dtype == source.dtype
    assert torch.equal(result.float(), torchvision.ops.roi_pool(source.float(), boxes, size, scale))


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("dtype", "low"),
    [(torch.uint8, 0), (torch.int8, -128), (torch.float32, -128), (torch.float16, 0), (int, 0)],
)
def test_any_dtype_and_scale(dtype, low):
    source = torch.randint(low, low + 256, (3, 5, 9, 14)).to(dtype)
    assert_equals_library(source, random_boxes(40, 3, 50), (3, 7), 0.3)


def test_a_list_of_boxes_and_ties():
    source = torch.randint(256, (3, 2, 8, 8))
    boxes = [torch.randint(-6, 20, (30, 4)).float(), torch.empty(0, 4), torch.rand(2, 4)]
    assert_equals_library(source, boxes, 2, 0.5)


@pytest.mark.parametrize("shape", [(2, 150, 270), (2, 3, 2500), (2, 900, 2)])
def test_a_map_larger_than_the_scratchpad(shape):
    source = torch.randint(-128, -100, (1, *shape))
    first = torch.rand(20, 2) * torch.tensor(shape[:0:-1]) - 20
    boxes = torch.cat([first, first + torch.rand(20, 2) * 254], dim=1)
    assert_equals_library(source, [boxes], (7, 13), 1.0)


def test_a_slipped_edge_reaches_into_the_next_tile():
    source = (torch.arange(2048) % 1024 == 0).view(1, 1, 1, -1).float()
    assert_equals_library(source, [torch.tensor([[967.0, 0, 1023, 0]])], (1, 7), 1.0)


def test_more_boxes_and_channels_than_one_run_takes():
    source = torch.randint(-128, 128, (1, 70, 4, 4))
    assert_equals_library(source, random_boxes(300, 1, 4), 2, 1.0)


def test_no_boxes_and_far_boxes():
    source = torch.ones(1, 3, 4, 4)
    assert roi_pool(source, torch.empty(0, 5), 7).shape == (0, 3, 7, 7)
    assert not roi_pool(source, [torch.tensor([[1e6, 1e6, 1e6, 1e6]])], 7).any()


def test_on_the_rtl():
    source = torch.randint(-128, 128, (2, 20, 9, 11), dtype=torch.int8)
    assert_equals_library(source, random_boxes(20, 2, 160), (7, 5), 1 / 16, "rtl")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"input": torch.full((1, 1, 4, 4), 0.5)}, "whole numbers"),
        ({"input": torch.tensor([[[[-1, 200]]]])}, "whole numbers"),
        ({"input": torch.tensor([[[[torch.nan]]]])}, "whole numbers"),
        ({"input": torch.ones(4, 4)}, "batch, channels"),
        ({"boxes": torch.ones(1, 4)}, r"\(K, 5\)"),
        ({"boxes": [torch.ones(1, 5)]}, r"\(K, 4\)"),
        ({"boxes": torch.ones(1, 5)}, "batch index"),
        ({"boxes": torch.tensor([[0, 0, 0, torch.inf, 1]])}, "finite"),
        ({"boxes": torch.tensor([[0.0, 0, 0, 256, 1]])}, "257 cells"),
        ({"output_size": 17}, "1 to 16"),
        ({"output_size": (1, 2, 3)}, "output_size"),
    ],
)
def test_bad_input_is_named(change, cause):
    good = {"input": torch.ones(1, 1, 4, 4), "boxes": torch.zeros(1, 5), "output_size": 2}
    with pytest.raises(UserError, match=cause):
        roi_pool(**good | change, device="golden")
