"""The golden convolutions against torch's own, in float64, where they are exact."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from golden.depthwise import depthwise
from golden.pointwise import pointwise, upsample
from golden.requantise import activate, requantise


def operands(channels, weight_shape):
    torch.manual_seed(0)
    source = torch.randint(256, (channels, 9, 8), dtype=torch.uint8)
    weight = torch.randint(-128, 128, weight_shape, dtype=torch.int8)
    return source, weight, torch.randint(-(10**6), 10**6, weight_shape[:1], dtype=torch.int32)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("size", [1, 3, 5])
def test_pointwise_is_conv2d(size, stride):
    source, weight, bias = operands(70, (5, 70, size, size))
    zeros = torch.randint(256, (70,))
    centred = source.double() - zeros.view(-1, 1, 1)
    expected = functional.conv2d(centred, weight.double(), bias.double(), stride, size // 2)
    assert torch.equal(pointwise(source, zeros, weight, bias, stride, [size // 2] * 4), expected)


@pytest.mark.parametrize(("stride", "dilation", "groups"), [(1, 2, 1), (2, 3, 2), (3, 1, 6)])
def test_dilations_and_groups_are_conv2d(stride, dilation, groups):
    source, weight, bias = operands(12, (6, 12 // groups, 3, 2))
    centred, zero = source.double() - 9, torch.tensor([9])
    expected = functional.conv2d(
        centred, weight.double(), bias.double(), stride, 2, dilation, groups
    )
    assert torch.equal(
        pointwise(source, zero, weight, bias, stride, [2] * 4, dilation, groups), expected
    )
    source, weight, bias = operands(12, (12, 1, 3, 2))
    expected = functional.conv2d(centred, weight.double(), bias.double(), stride, 2, dilation, 12)
    assert torch.equal(depthwise(source, 9, weight, bias, stride, [2] * 4, dilation), expected)


@pytest.mark.parametrize("rectify", [False, True])
def test_a_curve_is_linear_interpolation(rectify):
    torch.manual_seed(0)
    knots, steps = torch.randint(-127, 128, (33,)).cumsum(0), torch.arange(-20_000, 20_000)
    line = np.interp(steps.clamp(max=1023), np.linspace(-1024, 1024, 33), knots)
    expected = torch.tensor(line + 0.5).floor() + rectify * steps.clamp(0, 16383)
    sums = (steps * 8 - 4).int().view(1, 1, -1)
    assert torch.equal(activate(sums, torch.tensor([3]), knots, rectify).flatten(), expected)


def test_a_curve_of_silu_is_within_a_hundredth():
    x = torch.linspace(-8, 8, 33)
    knots = ((functional.silu(x) - x.relu()) * 128).round()
    steps = torch.arange(-4000, 4000, dtype=torch.int32).view(1, 1, -1)
    found = activate(steps, torch.tensor([0]), knots, rectify=True) / 128
    assert (found - functional.silu(steps / 128)).abs().mean() < 0.01


def test_a_long_sum_stays_exact():
    source = torch.full((60_001, 1, 1), 255, dtype=torch.uint8)
    weight = torch.full((1, 60_001, 1, 1), 127, dtype=torch.int8)
    sums = pointwise(source, torch.tensor([0]), weight, torch.tensor([0]).int(), 1, [0] * 4)
    assert sums.item() == 60_001 * 255 * 127


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("size", [3, 5])
def test_depthwise_is_grouped_conv2d(size, stride):
    source, weight, bias = operands(7, (7, 1, size, size))
    expected = functional.conv2d(
        source.double() - 31, weight.double(), bias.double(), stride, size // 2, groups=7
    )
    assert torch.equal(depthwise(source, 31, weight, bias, stride, [size // 2] * 4), expected)


@pytest.mark.parametrize("size", [(6, 8), (5, 7)])
def test_upsample_is_nearest_interpolation(size):
    source = torch.arange(12.0).view(1, 3, 4)
    assert torch.equal(upsample(source, size), functional.interpolate(source[None], size)[0])


def test_requantise_rounds_half_up_and_clamps():
    sums = torch.tensor([[[-7, -6, -2, 2, 5, 6, 2**31 - 1, -(2**31)]]], dtype=torch.int32)
    result = requantise(sums, torch.tensor([2]), 10, 3, 200)
    assert result.flatten().tolist() == [8, 9, 10, 11, 11, 12, 200, 3]


@pytest.mark.parametrize("offset", [0, torch.tensor(-760)])
def test_requantise_keeps_the_last_bit_of_the_largest_shift(offset):
    half = (254 - int(offset)) * 2**15 + 2**14
    sums = torch.tensor([[[half - 1, half]]], dtype=torch.int32)
    assert requantise(sums, torch.tensor([15]), offset, 0, 255).flatten().tolist() == [254, 255]
