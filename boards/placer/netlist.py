"""nextpnr's packed netlist as arrays, with the cells that must move together in groups."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from boards.placer.chip import BLOCK_RAM, DSP

LUT, FLIP_FLOP, RAM_WRITER, HARD_BLOCK, PINNED = range(5)
KINDS = {
    "TRELLIS_COMB": LUT,
    "TRELLIS_FF": FLIP_FLOP,
    "TRELLIS_RAMW": RAM_WRITER,
    DSP: HARD_BLOCK,
    BLOCK_RAM: HARD_BLOCK,
}
SLOTS = 8
"""LUTs in a tile, and flip-flops. Each two of them are a slice."""
CLOCK_PORTS = {"CLK", "WCK", "CLK0", "CLKA", "CLKB", "CLKI", "CLKFB"}
DEDICATED_PORTS = {"FCI", "DI", "WD", "WAD0", "WAD1", "WAD2", "WAD3"}
"""Inputs that are wired to a neighbour, and need no routing."""
# A LUT RAM's cells, by the end of their names, and their slots in its tile.
_RAM_SLOTS = {f"DPRAM_COMB{n}": n for n in range(4)} | {
    "RAMW_BLOCK0": 4,
    "RAMW_BLOCK1": 5,
    "RAMW_SLICE": 4,
}

Cell = dict[str, Any]


class Cells(NamedTuple):
    """One entry for each cell, in the order of their groups."""

    kind: np.ndarray
    group: np.ndarray
    column: np.ndarray
    """Tiles to the right of the group's position."""
    slot: np.ndarray
    enable: np.ndarray
    """Flip-flops in one slice must agree on this."""
    reset: np.ndarray
    """Flip-flops in one tile must agree on this."""


class Groups(NamedTuple):
    start: np.ndarray
    """Each group's first cell, and then the number of cells."""
    rigid: np.ndarray
    """A carry chain or LUT RAM keeps its slots. A lone LUT, flip-flop or pair takes any."""
    in_fabric: np.ndarray


class Arcs(NamedTuple):
    """One entry for each input that must be routed to, in the order of their nets."""

    driver: np.ndarray
    sink: np.ndarray
    net: np.ndarray


class Netlist:
    def __init__(self, module: dict[str, Any]) -> None:
        named: dict[str, Cell] = module["cells"]
        groups = _groups(named)
        members = [
            (name, group, *divmod(place, SLOTS))
            for group, places in enumerate(groups)
            for name, place in places.items()
        ]
        names, *layout = zip(*members, strict=True)
        self.source = [named[name] for name in names]
        kind = np.array([KINDS.get(cell["type"], PINNED) for cell in self.source])
        enable = self._control_sets(("CE",), ("CEMUX", "GSR"))
        reset = self._control_sets(("CLK", "LSR"), ("CLKMUX", "LSRMUX", "SRMODE"))
        self.cells = Cells(*np.array([kind, *layout, enable, reset], dtype=np.int32))

        start = np.cumsum([0, *map(len, groups)])
        self.groups = Groups(
            start,
            rigid=np.array([max(places.values()) > 0 for places in groups]),
            in_fabric=kind[start[:-1]] < HARD_BLOCK,
        )

        types = np.array([cell["type"] for cell in self.source])
        self.blocks = {name: self.cells.group[types == name] for name in (DSP, BLOCK_RAM)}

        # A constant's cell has no inputs, and the router finds a way from wherever it is.
        self.drivers = {
            net: number
            for number, cell in enumerate(self.source)
            if kind[number] != LUT or any(ports(cell, "input"))
            for _, net in ports(cell, "output")
        }
        arcs = {
            (net, number)
            for number, cell in enumerate(self.source)
            for port, net in ports(cell, "input")
            if net in self.drivers and port not in CLOCK_PORTS and port not in DEDICATED_PORTS
        }
        rows = [(self.drivers[net], sink, net) for net, sink in sorted(arcs)]
        self.arcs = Arcs(*np.array(rows, dtype=np.int32).T.copy())

    def _control_sets(self, inputs: tuple[str, ...], parameters: tuple[str, ...]) -> list[int]:
        numbers: dict[object, int] = {}
        keys = (
            (*(_net(cell, port) for port in inputs), *map(cell["parameters"].get, parameters))
            for cell in self.source
        )
        return [numbers.setdefault(key, len(numbers)) for key in keys]

    def cell_positions(self, positions: np.ndarray) -> np.ndarray:
        """From each group's column and row, each cell's."""
        found = positions.take(self.cells.group, axis=0)
        found[:, 0] += self.cells.column
        return found

    def pinned(self, *, otherwise: tuple[int, int]) -> Iterator[tuple[int, tuple[int, int]]]:
        """The groups that are nextpnr's to place, such as pins, and where they are."""
        for cell in np.flatnonzero(self.cells.kind == PINNED):
            attributes = self.source[cell]["attributes"]
            site = attributes.get("BEL") or attributes.get("NEXTPNR_BEL", "")
            column, row = next(iter(re.findall(r"X(\d+)/Y(\d+)", site)), otherwise)
            yield self.cells.group[cell], (int(column), int(row))


def ports(cell: Cell, direction: str) -> Iterator[tuple[str, int]]:
    """The connected ports that face one way, with their nets."""
    for port, nets in cell["connections"].items():
        if nets and cell["port_directions"][port] == direction:
            yield port, nets[0]


def _net(cell: Cell, port: str) -> int | None:
    return next(iter(cell["connections"].get(port, ())), None)


def _groups(cells: dict[str, Cell]) -> list[dict[str, int]]:
    """Each group's cells, and their slots counted on from its first tile's."""
    carry_into = {net: name for name, cell in cells.items() if (net := _net(cell, "FCI"))}
    carried = {_net(cell, "FCO") for cell in cells.values()} - {None}
    register = {net: name for name, cell in cells.items() if (net := _net(cell, "DI"))}
    groups: dict[str, dict[str, int]] = defaultdict(dict)
    for name, cell in cells.items():
        whole, _, part = name.rpartition("$")
        if part in _RAM_SLOTS:
            groups[whole][name] = _RAM_SLOTS[part]
        elif _net(cell, "FCI") not in carried and not _net(cell, "DI"):
            chain = [name]
            while (net := _net(cells[chain[-1]], "FCO")) in carry_into:
                chain.append(carry_into[net])
            groups[name] = {link: slot for slot, link in enumerate(chain)}
    for places in groups.values():
        outputs = ((_net(cells[name], "F"), slot) for name, slot in places.items())
        places |= {register[net]: slot for net, slot in outputs if net in register}
    return list(groups.values())
