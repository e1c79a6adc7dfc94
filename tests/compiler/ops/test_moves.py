"""The golden models of the ops that move or multiply whole maps, against torch's own."""

import pytest
import torch
from torch.nn import functional

from compiler.errors import UserError
from compiler.ops.convolution import Product
from compiler.ops.moves import Interleave, Select, Upsample
from tests.compiler.graphs import Builder

MAP = torch.randint(256, (12, 3, 5), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
NAMED = {"name": "y", "inputs": ()}


def test_select_can_shuffle_channels():
    order = tuple(torch.arange(12).view(3, 4).T.flatten().tolist())
    shuffled = functional.channel_shuffle(MAP[None], 3)[0]
    assert torch.equal(Select(**NAMED, channels=order).golden(MAP), shuffled)


def test_upsample_is_nearest_interpolation():
    expected = functional.interpolate(MAP[None], scale_factor=(2, 3))[0]
    assert torch.equal(Upsample(**NAMED, factors=(2, 3)).golden(MAP), expected)


def test_interleave_is_pixel_shuffle():
    woven = Interleave(**NAMED, factors=(2, 2)).golden(*(MAP[n::4] for n in range(4)))
    assert torch.equal(woven, functional.pixel_shuffle(MAP, 2))


def test_product_takes_its_second_map_as_signed():
    gate = MAP.flip(0).double()
    real = (MAP.double() - 70) * torch.where(gate < 128, gate, gate - 256) / 128
    op = Product(**NAMED, shift=7, input_zero=70, output_zero=99)
    assert torch.equal(op.golden(MAP, MAP.flip(0)), (real + 99.5).floor().clamp(0, 255))


@pytest.mark.parametrize(
    ("knots", "shift", "message"),
    [
        (torch.zeros(32), 0, "33 knots"),
        (torch.full((33,), 2048), 0, "too high"),
        (torch.arange(33) % 2 * 128, 0, "too steep"),
        (torch.zeros(33), 8, "shift of 0 to 7"),
    ],
)
def test_a_curve_that_the_hardware_cannot_hold_is_refused(knots, shift, message):
    with pytest.raises(UserError, match=f"layer0: .*{message}"):
        Builder(4, 2, 2).conv("x", 2, curve=knots.short(), curve_shift=torch.full((2,), shift))
