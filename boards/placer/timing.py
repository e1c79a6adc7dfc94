"""An estimate of the design's paths, which says how hard each arc should pull."""

from graphlib import TopologicalSorter

import numpy as np
from numba import njit

from boards.placer.chip import BLOCK_RAM, DSP
from boards.placer.netlist import CLOCK_PORTS, LUT, Netlist, ports

# Nanoseconds at speed grade 6. They only guide the placer; the clock reported is nextpnr's.
CLOCK_TO_OUTPUT = {"TRELLIS_FF": 0.52, BLOCK_RAM: 5.83, DSP: 0.74}
SETUP = {"LSR": 0.42, "M": 0.0, "DI": 0.0, "CE": 0.0}
OTHER_SETUP = 0.2
THROUGH_LUT = 0.24
THROUGH_CARRY = {("FCI", "FCO"): 0.071, ("FCI", "F"): 0.45}
INTO_CARRY = 0.45
LUT_INPUTS = {"A", "B", "C", "D", "FCI"}
UNTIMED = {"TRELLIS_IO", "GSR", "EHXPLLL", "USRMCLK"}
"""Nothing has to reach these within a cycle. A pin that must be on time has its own register."""

IN_TIME = 6.8
"""A block RAM's output takes this long to reach the nearest register, so no less is of use."""
HOPELESS = 4.0
"""Paths later than this pull no harder, or they would tear up their surroundings."""
GOAL, GRUDGE_RATE, MOST_GRUDGE = 7.2, 1.0, 30.0
"""Only the worst path sets the clock, so a register weighs more each time that it misses this."""
NEAR_TIE = 0.3
"""Inputs that arrive within about this of a cell's latest share the blame with it."""
END = 0
"""The net that stands for every register's input."""


def wire_delay(tiles: np.ndarray) -> np.ndarray:
    return 0.55 + 0.12 * np.minimum(tiles, 3) + 0.052 * tiles


class Timing:
    """``pull`` is a running average, so that an arc which was mended is not let go at once."""

    def __init__(self, netlist: Netlist) -> None:
        self._arcs = arcs = netlist.arcs
        pairs = zip(arcs.net.tolist(), arcs.sink.tolist(), strict=True)
        arc_of = {pair: number for number, pair in enumerate(pairs)}
        self._launch = np.zeros(max(netlist.drivers) + 1)
        steps, delays = [], []
        order = TopologicalSorter[int]()
        for number, cell in enumerate(netlist.source):
            outputs = list(ports(cell, "output"))
            for _, net in outputs:
                if net in netlist.drivers:
                    self._launch[net] = CLOCK_TO_OUTPUT.get(cell["type"], 0)
            for port, net in ports(cell, "input"):
                if port in CLOCK_PORTS or net not in netlist.drivers or cell["type"] in UNTIMED:
                    continue
                if netlist.cells.kind[number] == LUT and port in LUT_INPUTS:
                    onward = [(to, _through(port, output)) for output, to in outputs]
                else:
                    onward = [(END, SETUP.get(port, OTHER_SETUP))]
                for to, delay in onward:
                    order.add(to, net)
                    steps.append((net, to, arc_of.get((net, number), -1)))
                    delays.append(delay)
        rank = {net: place for place, net in enumerate(order.static_order())}
        in_order = np.argsort([rank[to] for _, to, _ in steps], kind="stable")
        # A step on a dedicated wire has arc -1, the spare entry at the end of the arrays below.
        self._steps, self._delays = np.array(steps)[in_order], np.array(delays)[in_order]
        self.pull, self._grudges = np.zeros(len(arcs.net)), np.ones(len(steps))

    def update(self, cell_positions: np.ndarray, *, settling: bool = False) -> None:
        """Until the cells are ``settling``, most paths are late, and no grudge is held."""
        driver, sink = (cell_positions.take(c, axis=0) for c in self._arcs[:2])
        apart = np.abs(driver - sink)
        wires = np.append(wire_delay(apart[:, 0] + apart[:, 1]), 0)
        delays = self._delays + wires[self._steps[:, 2]]
        pull, reached = _blame(self._steps, delays, self._launch.copy(), self._grudges, len(wires))
        if settling:
            missed = np.clip(reached - GOAL, -0.05, 1)
            self._grudges = np.clip(self._grudges * np.exp(GRUDGE_RATE * missed), 1, MOST_GRUDGE)
        self.pull += 0.1 * (pull[:-1] - self.pull)


def _through(port: str, output: str) -> float:
    return THROUGH_CARRY.get((port, output), INTO_CARRY if output == "FCO" else THROUGH_LUT)


@njit
def _blame(
    steps: np.ndarray, delays: np.ndarray, arrival: np.ndarray, grudges: np.ndarray, arcs: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each late register's cost, shared out backwards among the arcs that make it late; and the
    time at which each step is reached."""
    reached = np.empty(len(steps))
    for n, (net, to, _) in enumerate(steps):
        reached[n] = arrival[net] + delays[n]
        arrival[to] = max(arrival[to], reached[n])
    share, shares = np.empty(len(steps)), np.zeros(len(arrival))
    for n, (_, to, _) in enumerate(steps):
        share[n] = np.exp((reached[n] - arrival[to]) / NEAR_TIE)
        shares[to] += share[n]
    cost, pull = np.zeros(len(arrival)), np.zeros(arcs)
    for n in range(len(steps) - 1, -1, -1):
        net, to, arc = steps[n]
        if to == END:
            blame = grudges[n] * min(max(reached[n] - IN_TIME, 0.0), HOPELESS) ** 2
        else:
            blame = cost[to] * share[n] / (shares[to] + 1e-9)
        cost[net] += blame
        pull[arc] += blame
    return pull, reached
