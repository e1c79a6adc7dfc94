"""Verilog-2005 that other people's simulators and synthesisers all read alike."""

import re
import tempfile
from pathlib import Path

from amaranth.lib import wiring

from sim.yosys import run_script, to_rtlil

# Processes left whole give X in SystemVerilog simulators. Parallel multiplexers and wires with
# several drivers can look like loops, which Verilator 5.006 may settle wrongly.
_SCRIPT = (
    "proc; opt_clean -purge; pmuxtree; splitnets -driver; opt_clean; memory_collect; "
    "write_verilog -noattr design.v"
)
_STYLE_WARNINGS = ("WIDTH", "CASEINCOMPLETE", "CASEOVERLAP", "CMPCONST", "UNSIGNED")
"""What Verilator says of any netlist that Yosys wrote."""
_PREAMBLE = "`timescale 1ns / 1ps\n" + "".join(
    f"/* verilator lint_off {warning} */\n" for warning in _STYLE_WARNINGS
)
_BLANK_MEMORY = re.compile(r"  initial begin\n(?:    (\w+)\[(\d+)\] = \d+'[hd]0+;\n)+  end\n")
_CLEAR_MEMORY = r"""  // synthesis translate_off
  initial begin : blank_\1
    integer row;
    for (row = 0; row <= \2; row = row + 1) \1[row] = 0;
  end
  // synthesis translate_on
"""


def to_verilog(design: wiring.Component, name: str) -> str:
    """The top module is ``name``, and every other module's name starts with it."""
    with tempfile.TemporaryDirectory() as folder:
        run_script(to_rtlil(design, name), _SCRIPT, folder=Path(folder), doing=f"writing {name}")
        text = Path(folder, "design.v").read_text()
    # Escaped module names trouble scripts, and Quartus is slow over a line for each word of memory.
    text = re.sub(rf"\\({name}\.\S+) ", lambda found: re.sub(r"\W", "_", found[1]), text)
    return _PREAMBLE + _BLANK_MEMORY.sub(_CLEAR_MEMORY, text)
