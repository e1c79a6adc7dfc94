"""A source of 0 and of 1 for each region of the chip.

nextpnr makes one of each, and routes them last. On a full chip, finding a way from there to
thousands of inputs takes it as long as all the other wires.
"""

import copy
from collections import defaultdict
from itertools import count
from typing import Any

import numpy as np

from boards.placer.netlist import LUT, PINNED, Netlist, ports
from boards.placer.slots import FREE, Layout, site_name

REGION_TILES = 6


def localise_constants(module: dict[str, Any], netlist: Netlist, layout: Layout) -> None:
    """Copy each constant's LUT to a free slot among the cells that use it."""
    kind, at = netlist.cells.kind, netlist.cell_positions(layout.place)[:, :2]
    sources = {
        net: cell
        for number, cell in enumerate(netlist.source)
        if kind[number] == LUT and not any(ports(cell, "input"))
        for port, net in ports(cell, "output")
        if port == "F"
    }
    users = defaultdict(list)
    for number, cell in enumerate(netlist.source):
        for port, net in ports(cell, "input"):
            if net in sources and kind[number] != PINNED and port != "DI":
                users[net, *at[number] // REGION_TILES].append((number, port))

    free = np.argwhere(layout.occupant[:, :, LUT] == FREE)
    nets = count(1 + max(bit for net in module["netnames"].values() for bit in net["bits"]))
    for ((net, *_), inputs), new, _ in zip(users.items(), nets, range(len(free)), strict=False):
        middle = at[[number for number, _ in inputs]].mean(axis=0)
        nearest = np.abs(free[:, :2] - middle).sum(axis=1).argmin()
        source = copy.deepcopy(sources[net])
        source["attributes"]["BEL"] = site_name(LUT, *free[nearest])
        source["connections"]["F"] = [new]
        free = np.delete(free, nearest, axis=0)
        module["cells"][f"$constant${new}"] = source
        module["netnames"][f"$constant${new}$net"] = {"bits": [new], "attributes": {}}
        for number, port in inputs:
            netlist.source[number]["connections"][port] = [new]
