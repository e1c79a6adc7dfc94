"""Places a netlist that nextpnr has packed, for nextpnr to check, route and time.

nextpnr's own placers leave the largest core's wires over half as long again, and its router then
stalls. Only positions are chosen here: no cell or connection changes.
"""

from typing import Any

import numpy as np
from tqdm import tqdm

from boards.placer import anneal
from boards.placer.chip import Chip
from boards.placer.costs import Costs
from boards.placer.netlist import FLIP_FLOP, LUT, RAM_WRITER, Netlist
from boards.placer.slots import Layout, legalise
from boards.placer.spread import spread

SPREADING_ROUNDS = 150
TEMPERATURES = np.geomspace(1.0, 0.06, 60)
"""In tiles of wire. They are low, since spreading has already found each cell's neighbourhood."""


def place(module: dict[str, Any], device: str, seed: int) -> None:
    """Give every cell of a module, in nextpnr's JSON, the ``BEL`` attribute that fixes its site."""
    chip, netlist, rng = Chip.read(device), Netlist(module), np.random.default_rng(seed)
    costs = Costs(netlist, chip)
    rounds = tqdm(np.linspace(0, 1, SPREADING_ROUNDS), "spreading", delay=2, disable=None)
    positions = spread(netlist, chip, costs, rng, rounds)
    for group, (column, row, name) in chip.nearest_sites(netlist.blocks, positions).items():
        positions[group] = column, row
        netlist.source[netlist.groups.start[group]]["attributes"]["BEL"] = (
            f"X{column}/Y{row}/{name}"
        )

    layout = legalise(netlist, chip, positions)
    for temperature in tqdm(TEMPERATURES, "annealing", delay=2, disable=None):
        pulls = costs.revise(layout.place[:, :2].astype(float), progress=1)
        anneal.sweep(layout, pulls, costs.area, temperature, int(rng.integers(2**32)))
    _name_slots(netlist, layout)


def _name_slots(netlist: Netlist, layout: Layout) -> None:
    cells = netlist.cells
    places = netlist.cell_positions(layout.place)
    places[:, 2] += cells.slot
    for cell, kind, (column, row, slot) in zip(netlist.source, cells.kind, places, strict=True):
        parts = {LUT: f"K{slot % 2}", FLIP_FLOP: f"FF{slot % 2}", RAM_WRITER: "RAMW"}
        if kind in parts:
            cell["attributes"]["BEL"] = f"X{column}/Y{row}/SLICE{'ABCD'[slot // 2]}.{parts[kind]}"
