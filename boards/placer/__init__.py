"""Places a netlist that nextpnr has packed, for nextpnr to check, route and time.

nextpnr's own placers leave the largest core's wires over half as long again, and its router then
stalls. No logic changes here: positions are chosen, and the constants are copied.
"""

from typing import Any

import numpy as np
from tqdm import tqdm

from boards.placer import anneal
from boards.placer.chip import Chip
from boards.placer.constants import localise_constants
from boards.placer.costs import Costs
from boards.placer.netlist import HARD_BLOCK, Netlist
from boards.placer.slots import Layout, legalise, site_name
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
    localise_constants(module, netlist, layout)


def _name_slots(netlist: Netlist, layout: Layout) -> None:
    cells = netlist.cells
    places = netlist.cell_positions(layout.place)
    places[:, 2] += cells.slot
    for cell, kind, place in zip(netlist.source, cells.kind, places, strict=True):
        if kind < HARD_BLOCK:
            cell["attributes"]["BEL"] = site_name(kind, *place)
