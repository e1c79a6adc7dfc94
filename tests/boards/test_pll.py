import gc
from itertools import groupby

import pytest
from amaranth.hdl import ClockDomain, Fragment, Module, Signal
from amaranth.sim import Simulator

from boards import changeover
from boards.pll import Pll, choose_dividers
from compiler.errors import UserError
from rtl.clocks import SEARCHING, Clocks


def parameters(clocks, cell="pll"):
    return Fragment.get(Pll(clocks, input_hz=25e6), None).find_subfragment(cell).parameters


def vco_mhz(p, reference_mhz=25):
    made = reference_mhz / p["CLKI_DIV"] * p["CLKFB_DIV"] * p["CLKOP_DIV"]
    assert 400 <= made <= 800
    return made


@pytest.mark.parametrize("mhz", [*range(75, 126, 5), 87.5, 93.75, 102.5, 108.33])
def test_the_cell_makes_the_clock_and_an_sdram_clock_4_ns_ahead(mhz):
    p = parameters(Clocks(mhz * 1e6))
    assert vco_mhz(p) / p["CLKOS_DIV"] == pytest.approx(mhz, abs=0.01)
    assert p["CLKOS2_DIV"] == p["CLKOS_DIV"]
    later = p["CLKOS2_CPHASE"] - p["CLKOS_CPHASE"] + (p["CLKOS2_FPHASE"] - p["CLKOS_FPHASE"]) / 8
    assert 1000 * (p["CLKOS_DIV"] - later) / vco_mhz(p) == pytest.approx(4, abs=0.16)


@pytest.mark.parametrize(("mhz", "nearest"), [(100.3, "100.00"), (50, "75.00"), (200, "125.00")])
def test_a_clock_out_of_reach_names_the_nearest(mhz, nearest):
    with pytest.raises(UserError, match=f"the nearest is {nearest} MHz"):
        choose_dividers(25e6, mhz * 1e6)


def test_the_slower_reference_gives_the_fallback_clock():
    main, slower = parameters(SEARCHING), parameters(SEARCHING, "slower")
    references = 25, vco_mhz(slower) / slower["CLKOS_DIV"]
    assert [vco_mhz(main, mhz) / main["CLKOS_DIV"] for mhz in references] == [125, 100]


@pytest.mark.filterwarnings("ignore::amaranth.hdl.UnusedElaboratable")
@pytest.mark.parametrize(("clock_hz", "input_hz"), [(110e6, 25e6), (125e6, 50e6)])
def test_a_search_with_steps_of_another_size_is_refused(clock_hz, input_hz):
    with pytest.raises(UserError, match="phase_search needs"):
        Pll(Clocks(clock_hz, 100e6), input_hz=input_hz)
    gc.collect()


def test_the_reference_changes_once_and_only_while_the_chip_is_held(monkeypatch):
    def plain_register(m, value, domain):
        later = Signal(len(value))
        m.d[domain] += later.eq(value)
        return later

    monkeypatch.setattr(changeover, "outlasting", plain_register)
    monkeypatch.setattr(changeover, "STAGE_BITS", 4)
    m, seen = Module(), []
    m.domains.oscillator = ClockDomain()
    m.submodules.part = part = changeover.Changeover()

    async def bench(ctx):
        for cycle in range(300):
            # The request ends with the reset, and a second one must do nothing.
            ctx.set(part.give_up, cycle in (100, 200))
            seen.append(tuple(ctx.get(pin) for pin in (part.hold, part.reset_pll, part.slow)))
            await ctx.tick("oscillator")

    simulator = Simulator(m)
    simulator.add_clock(40e-9, domain="oscillator")
    simulator.add_testbench(bench)
    simulator.run()
    stages = [(state, len([*run])) for state, run in groupby(seen)]
    assert [state for state, _ in stages] == [(0, 0, 0), (1, 0, 0), (1, 1, 1), (1, 0, 1), (0, 0, 1)]
    assert stages[0][1] > 100
    assert min(cycles for _, cycles in stages) >= 16
