from itertools import product

import pytest
import torch
from torchvision.ops import MultiScaleRoIAlign

from compiler.errors import UserError
from compiler.graph import Shape
from compiler.ops.pool import MaxPool, RoiAlign, RoiPool, box_list


def test_window_shapes_equal_torch_s():
    for cells, kernel, stride, ceil_mode in product(range(4, 9), (1, 2, 3, 4), (1, 2, 3), (0, 1)):
        for padding in range(kernel // 2 + 1):
            fields = {"kernel": (kernel, 1), "stride": (stride, 2), "padding": (padding, 0)}
            op = MaxPool(name="y", inputs=("x",), ceil_mode=bool(ceil_mode), **fields)
            result = op.golden(torch.zeros(2, cells, 4, dtype=torch.uint8))
            assert op.shape(Shape(2, cells, 4)) == result.shape


@pytest.mark.parametrize("strides", [(8, 16, 32), (32, 32)])
def test_levels_and_channel_order_equal_multi_scale_roi_align(strides):
    torch.manual_seed(0)
    maps = {}
    for level, stride in enumerate(strides):
        ramp = torch.arange(640 // stride) * stride // 16
        slope = torch.stack([ramp[:, None] + ramp, ramp[:, None] + 0 * ramp]) + 80 * level
        maps[str(level)] = slope.to(torch.uint8)
    first = torch.randint(100, (40, 2))
    boxes = torch.cat([first, first + torch.randint(30, 530, (40, 2))], dim=1)
    library = MultiScaleRoIAlign(list(maps), (3, 2), sampling_ratio=2)
    expected = library({n: m[None].float() for n, m in maps.items()}, [boxes.float()], [(640, 640)])

    op = RoiAlign(name="y", inputs=("boxes", *maps), size=(3, 2), strides=strides, zero=5)
    inputs = box_list(boxes * 16), *maps.values()
    result = op.golden(*inputs)
    assert result.shape == op.shape(*(Shape(*value.shape) for value in inputs)) == (12, 3, 16)
    assert (result.flatten(1).T[:40] - expected.flatten(1)).abs().max() < 1
    assert (result.flatten(1).T[40:] == 5).all()


@pytest.mark.parametrize(
    ("kind", "fields", "cause"),
    [
        (RoiPool, {"size": (17, 1), "strides": (1,)}, "1 to 16 bins"),
        (RoiPool, {"size": (7, 7), "strides": (12,)}, "power of two"),
        (RoiAlign, {"size": (7, 7), "strides": (16,), "sampling_ratio": 0}, "sampling_ratio"),
        (MaxPool, {"kernel": (16, 2), "stride": (1, 1)}, "at most 15"),
        (MaxPool, {"kernel": (2, 2), "stride": (1, 1), "padding": (2, 0)}, "padding"),
    ],
)
def test_limits_are_refused_by_name(kind, fields, cause):
    with pytest.raises(UserError, match=f"^head.pool: .*{cause}"):
        kind(name="head.pool", inputs=("x",), **fields)
