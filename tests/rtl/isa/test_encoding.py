import pytest

from rtl.isa.convolution import POINTWISE, POINTWISE_CHANNEL
from rtl.isa.encoding import pack


def test_packing_agrees_with_amaranth():
    command = {"source": {"address": 513, "ring_size": 7}, "window": {"right": 8191}, "last": 1}
    assert pack(POINTWISE, command) == POINTWISE.const(command).as_bits()
    assert pack(POINTWISE_CHANNEL, {"bias": -2, "shift": 3}) == 0x3_FFFF_FFFE


@pytest.mark.parametrize("zero", [-1, 256])
def test_a_value_that_does_not_fit_is_refused(zero):
    with pytest.raises(ValueError, match="zero"):
        pack(POINTWISE, {"zero": zero})
