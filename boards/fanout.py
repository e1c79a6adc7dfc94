"""Copying the drivers of nets with many sinks, which Yosys does not do.

nextpnr's router routes such nets first, then tears up whole branches of them again and again.
"""

from collections import defaultdict
from itertools import count, pairwise
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import depth_first_order

OUTPUTS = {"TRELLIS_FF": "Q", "LUT4": "Z"}
CLOCKS = {"CLK", "WCK", "CLK0", "CLKA", "CLKB"}
LUTS_BEHIND_PORT = {"RAD": 4}
LOCAL_SINKS = 8
MOST_SINKS = 256

Cell = dict[str, Any]
Pin = tuple[int, str, int]
"""A cell's index, a port and a bit of it."""


def limit_fanout(module: dict[str, Any], limit: int = MOST_SINKS) -> None:
    """Give each ``limit`` sinks of a flip-flop or LUT a copy of it, in a Yosys JSON module."""
    names, cells = list(module["cells"]), list(module["cells"].values())
    sinks, drivers = _pins(cells, "input"), _pins(cells, "output")
    rank = _ranks(len(cells), sinks, drivers)
    named = (bit for net in module["netnames"].values() for bit in net["bits"])
    new_nets = count(1 + max(bit for bit in (*named, *drivers) if isinstance(bit, int)))
    # LUTs first, so that the flip-flops behind them are copied after their load has grown.
    for kind in reversed(OUTPUTS):
        for net, pins in _pins(cells, "input").items():
            load = sum(LUTS_BEHIND_PORT.get(port, 1) for _, port, _ in pins)
            if load <= limit or net not in drivers or cells[drivers[net][0][0]]["type"] != kind:
                continue
            driver = drivers[net][0][0]
            pins.sort(key=lambda pin: rank[pin[0]])
            edges = np.linspace(0, len(pins), -(-load // limit) + 1).astype(int)
            for start, stop in pairwise(edges[1:]):
                copy, name = next(new_nets), f"{names[driver]}$copy{start}"
                ports = {port: list(bits) for port, bits in cells[driver]["connections"].items()}
                cells.append(cells[driver] | {"connections": ports | {OUTPUTS[kind]: [copy]}})
                rank.append(rank[pins[start][0]])
                module["cells"][name] = cells[-1]
                module["netnames"][f"{name}$out"] = {
                    "hide_name": 0,
                    "bits": [copy],
                    "attributes": {},
                }
                for cell, port, bit in pins[start:stop]:
                    cells[cell]["connections"][port][bit] = copy


def _pins(cells: list[Cell], direction: str) -> dict[int, list[Pin]]:
    pins = defaultdict(list)
    for index, cell in enumerate(cells):
        for port, nets in cell["connections"].items():
            if cell["port_directions"].get(port) == direction and port not in CLOCKS:
                for bit, net in enumerate(nets):
                    if isinstance(net, int):
                        pins[net].append((index, port, bit))
    return dict(pins)


def _ranks(size: int, sinks: dict[int, list[Pin]], drivers: dict[int, list[Pin]]) -> list[int]:
    """An order of the cells in which neighbours are likely to be placed together."""
    links = [
        (drivers[net][0][0], cell)
        for net, pins in sinks.items()
        if net in drivers and len(pins) <= LOCAL_SINKS
        for cell, _, _ in pins
    ]
    graph = coo_array((np.ones(len(links)), np.transpose(links)), (size, size)).tocsr()
    graph += graph.T
    rank, placed = np.full(size, -1), 0
    for cell in range(size):
        if rank[cell] < 0:
            order = depth_first_order(graph, cell, return_predecessors=False)
            rank[order] = placed + np.arange(len(order))
            placed += len(order)
    return rank.tolist()
