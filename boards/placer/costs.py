"""What a placement is judged by: the length of its wires, its late paths and its crowding."""

import numpy as np
from scipy.ndimage import gaussian_filter

from boards.placer.chip import Chip
from boards.placer.netlist import FLIP_FLOP, LUT, SLOTS, Netlist
from boards.placer.timing import Timing
from boards.placer.wires import Springs, branches, crowding, springs

TIMING_PULL = 5.0
"""Tiles of wire that it is worth spending to shorten by one tile a path that is 1 ns late."""
TREE_SHARE = 0.8
"""The router makes each net something between the shortest tree and a star round its driver."""
CROWDED = 30.0
"""Wires across a tile, in one direction, above which its cells are given more room."""
SWELLING = 0.75, 2.0
FULLEST = {LUT: 0.93, FLIP_FLOP: 0.88}
"""The share of a neighbourhood's slots that may be asked for. Cells beyond it would be sent far."""
NEIGHBOURHOOD = 2.0
LOOSEST = 0.19
"""The most of a tile that the average LUT takes, so that a small design stays together."""


class Costs:
    """``area`` is the share of a tile that each cell should have."""

    def __init__(self, netlist: Netlist, chip: Chip) -> None:
        self._netlist, self._chip, self._timing = netlist, chip, Timing(netlist)
        kind, arcs = netlist.cells.kind, netlist.arcs
        # A flip-flop fed by its own LUT takes no routing, so needs little room of its own.
        in_company = np.diff(netlist.groups.start)[netlist.cells.group] > 1
        size = np.select([kind == LUT, kind == FLIP_FLOP], [1, np.where(in_company, 0.3, 0.8)])
        self.area = self._size = size * min(LOOSEST, chip.logic.size / size.sum())
        self._star = np.bincount(arcs.net)[arcs.net] ** -0.6

    def revise(self, positions: np.ndarray, progress: float) -> Springs:
        """The springs for the groups as they now lie. ``progress`` runs from 0 to 1."""
        arcs, cells_at = self._netlist.arcs, self._netlist.cell_positions(positions)
        parents = branches(arcs, cells_at)
        # Trees, paths and crowding mean nothing until the cells have left the first heap.
        tree = np.clip(3 * progress - 0.5, 0, TREE_SHARE)
        if progress > 0.3:
            self._timing.update(cells_at, settling=progress > 0.8)
        if 0.3 < progress < 1:
            self._make_room(cells_at, parents)
        direct = (1 - tree) * self._star + TIMING_PULL * self._timing.pull
        same = parents == arcs.driver
        return springs(self._netlist, (arcs.driver, direct + tree * same), (parents, tree * ~same))

    def _make_room(self, cells_at: np.ndarray, parents: np.ndarray) -> None:
        """Swell the cells where wires or slots are crowded, at the cost of the others."""
        wires = crowding(cells_at[parents], cells_at[self._netlist.arcs.sink], self._chip.logic)
        tiles = tuple(np.rint(cells_at).astype(int).T)
        swollen = self.area * np.clip(wires.max(axis=0)[tiles] / CROWDED, 0.7, 1.5) ** 0.15
        least, most = np.outer(SWELLING, self._size)
        least = np.clip(self.area * self._fullness(tiles), least, most)
        for _ in range(3):
            swollen = np.clip(swollen * self._size.sum() / swollen.sum(), least, most)
        self.area = swollen * self._size.sum() / swollen.sum()

    def _fullness(self, tiles: tuple[np.ndarray, ...]) -> np.ndarray:
        """Round each cell, the slots wanted over those allowed, once areas are evenly spread."""
        logic, kind = self._chip.logic, self._netlist.cells.kind

        def nearby(amounts: np.ndarray) -> np.ndarray:
            grid = np.bincount(np.ravel_multi_index(tiles, logic.shape), amounts, logic.size)
            return gaussian_filter(grid.reshape(logic.shape), NEIGHBOURHOOD)[tiles]

        slots = SLOTS * gaussian_filter(logic.astype(float), NEIGHBOURHOOD)[tiles]
        wanted = np.max([nearby(kind == k) / share for k, share in FULLEST.items()], axis=0)
        return wanted / (slots * nearby(self.area) + 1e-9)
