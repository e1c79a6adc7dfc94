"""Whether a routed design meets its clocks."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from boards.board import BoardDefinition
from compiler.errors import UserError
from rtl.io.ethernet.rmii import RMII_HZ
from rtl.io.live.dvi import TMDS_HZ

CLOCK_NETS, TIMING, ROUTING_LOG = "clocks.json", "timing.json", "nextpnr-ecp5.log"


class _Clock(NamedTuple):
    hz: float
    cell: str
    """What drives it, by its name in ``boards.top``."""
    port: str


def _clocks(board: BoardDefinition) -> dict[str, _Clock]:
    clocks = {"core": _Clock(board.clock_hz, "pll.pll", "CLKOS")}
    if board.camera:
        clocks["display"] = _Clock(TMDS_HZ, "tmds_pll.pll", "CLKOS")
    if board.ethernet:
        clocks["ethernet"] = _Clock(RMII_HZ, "rmii_clock.buf.buf0", "O")
    if board.phase_search:
        hz = board.platform().default_clk_frequency
        clocks["oscillator"] = _Clock(hz, "oscillator.buf.buf0", "O")
    return clocks


def clock_nets(board: BoardDefinition, packed: dict[str, Any]) -> dict[str, str]:
    """Each clock's net in a packed module. Yosys names it after any one of the cells on it."""
    names = {net["bits"][0]: name for name, net in packed["netnames"].items()}
    return {
        name: names[packed["cells"][clock.cell]["connections"][clock.port][0]]
        for name, clock in _clocks(board).items()
    }


def summarise(board: BoardDefinition, routed: Path) -> dict[str, Any]:
    timing, nets = (json.loads((routed / file).read_text()) for file in (TIMING, CLOCK_NETS))
    reached = {net.removeprefix("$glbnet$"): of["achieved"] for net, of in timing["fmax"].items()}
    clocks = {}
    for name, clock in _clocks(board).items():
        if nets[name] not in reached:
            raise UserError(f"nextpnr timed no clock for the {name}; see {routed}")
        clocks[name] = {"clock_mhz": clock.hz / 1e6, "fmax_mhz": reached[nets[name]]}
    return {
        **clocks["core"],
        "clocks": clocks,
        "seed": board.seed,
        "resources": {cell: use for cell, use in timing["utilization"].items() if use["used"]},
    }


def faults(board: BoardDefinition, routed: Path) -> str:
    """Each clock that was missed, and any hold time. It is empty if the design may be used."""
    found = [
        f"{clock['fmax_mhz']:.2f} MHz, not {clock['clock_mhz']:g}, for the {name}"
        for name, clock in summarise(board, routed)["clocks"].items()
        if clock["fmax_mhz"] < clock["clock_mhz"]
    ]
    if "Hold/min time violation" in (routed / ROUTING_LOG).read_text():
        found.append("a hold time is too short")
    return "; ".join(found)
