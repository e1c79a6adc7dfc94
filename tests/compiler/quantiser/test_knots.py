import pytest
import torch
from torch.nn import functional

from compiler.quantiser.knots import best_fit
from golden.requantise import activate

CURVES = [
    functional.silu,
    functional.hardswish,
    functional.gelu,
    functional.mish,
    functional.elu,
    functional.leaky_relu,
]


@pytest.mark.parametrize("curve", CURVES)
@pytest.mark.parametrize("spread", [0.5, 3, 20])
def test_knots_give_the_function_to_well_within_a_byte(curve, spread):
    torch.manual_seed(0)
    x = spread * torch.randn(1, 1, 8000)
    _, step, knots = best_fit(curve, x.flatten())
    found = activate((x / step).round().int(), torch.zeros(1), knots, True) * step
    assert (found - curve(x)).std() < curve(x).max() / 255 / 3
