from types import SimpleNamespace

import pytest
from amaranth.back import rtlil
from amaranth.hdl import signed, unsigned

from rtl.lib.multiplier import MULTIPLIER_LATENCY, Multiplier
from sim.yosys import run_script


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (signed(5), signed(6)),
        (signed(4), signed(10)),
        (unsigned(4), unsigned(8)),
        (unsigned(5), signed(4)),
        (signed(6), unsigned(2)),
        (signed(8), unsigned(6)),
        (signed(5), signed(5)),
        (unsigned(3), unsigned(3)),
    ],
)
@pytest.mark.parametrize("ecp5", [True, False])
def test_adders_equal_the_portable_multiplier_for_every_input(a, b, ecp5, tmp_path):
    """Yosys proves it."""
    platform = SimpleNamespace(ecp5_cells=ecp5)
    adders = rtlil.convert(
        Multiplier(a, b, dsp=False, inferred=False), name="adders", platform=platform
    )
    (tmp_path / "portable.il").write_text(rtlil.convert(Multiplier(a, b), name="portable"))
    script = f"""
        read_verilog -defer +/ecp5/cells_sim.v; hierarchy -top adders; proc; flatten -wb;
        read_rtlil portable.il;
        miter -equiv -make_assert portable adders proof; prep -flatten -top proof;
        sat -verify -prove-asserts -set-init-undef -set-def-inputs -enable_undef
            -seq {MULTIPLIER_LATENCY + 1} -prove-skip {MULTIPLIER_LATENCY}
    """
    run_script(adders, " ".join(script.split()), folder=tmp_path, doing="proving")
