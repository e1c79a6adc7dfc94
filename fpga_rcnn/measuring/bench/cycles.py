"""One network on the RTL, beside its bounds and its peers."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from compiler.errors import UserError
from compiler.job import Counters
from compiler.program import Program
from fpga_rcnn.driver.runner import Runner
from fpga_rcnn.measuring.bench.bounds import SYSTOLIC_SIDE, Bounds, bounds, systolic_cycles
from fpga_rcnn.measuring.bench.workloads import Workload


class Measurement(NamedTuple):
    program: Program
    counters: Counters
    bounds: Bounds
    systolic: int
    notes: Mapping[str, str]


def measure(work: Workload, board: str) -> Measurement:
    """Run on the RTL, which must equal golden."""
    runner, shapes = Runner(work.graph, board), work.input_shapes
    counters = runner.run(work.inputs, "rtl").counters
    assert counters is not None
    limits = bounds(work.graph, shapes, runner.target)
    return Measurement(
        runner.program(shapes), counters, limits, systolic_cycles(work.graph, shapes), work.notes
    )


class Clock(NamedTuple):
    clock_mhz: float
    fmax_mhz: float


def routed_clock(builds: Path, board: str) -> Clock | None:
    """What the board's bitstream runs at and closed at, if one has been built."""
    path = builds / board / "report.json"
    if not path.exists():
        return None
    try:
        report = json.loads(path.read_bytes())
        return Clock(*(float(report[field]) for field in Clock._fields))
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} is not a build's report") from None


def describe(measured: Measurement, clock: Clock | None) -> dict[str, str]:
    program, counters, limits, systolic, notes = measured
    cycles = counters.cycles

    def beside(other: int) -> str:
        return f"{other:,} (ours is {cycles / max(other, 1):.2f}x)"

    use = (f"{e.name.lower()} {busy / cycles:.0%}" for e, busy in counters.busy.items() if busy)
    return {
        "cycles": f"{cycles:,}, simulated, equal to golden",
        "compiler's estimate": f"{program.cycles:,} ({program.cycles / cycles - 1:+.1%})",
        "bound, block by block": beside(limits.by_block),
        "bound, as one block": beside(limits.whole),
        f"plain {SYSTOLIC_SIDE}x{SYSTOLIC_SIDE} array": f"{beside(systolic)}, SCALE-Sim's formula",
        "engines in use": ", ".join(use),
        "bytes moved": f"{program.bytes_moved:,}",
        "frames a second": f"{clock.clock_mhz * 1e6 / cycles:.1f} at the build's "
        f"{clock.clock_mhz:g} MHz, which closed at {clock.fmax_mhz:.1f}"
        if clock
        else "unknown: no bitstream has been built for this board",
        **notes,
    }
