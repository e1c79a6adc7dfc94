import pytest
from amaranth.hdl import Fragment

from boards.pll import Pll, choose_dividers
from compiler.errors import UserError


def parameters(clock_hz):
    design = Fragment.get(Pll(input_hz=25e6, clock_hz=clock_hz), None)
    return design.find_subfragment("pll").parameters


@pytest.mark.parametrize("mhz", [*range(75, 126, 5), 87.5, 93.75, 102.5, 108.33])
def test_the_cell_makes_the_clock_and_an_sdram_clock_4_ns_ahead(mhz):
    p = parameters(mhz * 1e6)
    vco_mhz = 25 / p["CLKI_DIV"] * p["CLKFB_DIV"] * p["CLKOP_DIV"]
    assert 400 <= vco_mhz <= 800
    assert vco_mhz / p["CLKOS_DIV"] == pytest.approx(mhz, abs=0.01)
    assert p["CLKOS2_DIV"] == p["CLKOS_DIV"]
    later = p["CLKOS2_CPHASE"] - p["CLKOS_CPHASE"] + (p["CLKOS2_FPHASE"] - p["CLKOS_FPHASE"]) / 8
    assert 1000 * (p["CLKOS_DIV"] - later) / vco_mhz == pytest.approx(4, abs=0.16)


@pytest.mark.parametrize(("mhz", "nearest"), [(100.3, "100.00"), (50, "75.00"), (200, "125.00")])
def test_a_clock_out_of_reach_names_the_nearest(mhz, nearest):
    with pytest.raises(UserError, match=f"the nearest is {nearest} MHz"):
        choose_dividers(25e6, mhz * 1e6)
