import copy
import json
import random
import re
from collections import Counter, defaultdict
from itertools import count, pairwise

import numpy as np
import pytest
from amaranth.hdl import Module

from boards import flow, placer
from boards.placer.chip import BLOCK_RAM, DSP, Chip
from boards.placer.costs import Costs
from boards.placer.netlist import Arcs, Netlist
from boards.placer.slots import legalise
from boards.placer.timing import Timing
from boards.placer.wires import branches
from boards.registry import find_board
from compiler.errors import UserError
from rtl.lib.multiplier import Multiplier
from rtl.lib.pipeline import delay
from sim.yosys import run_tool
from tests.sim.board.stand_in import StandIn

DEVICE = "LFE5U-25F"
SIDE = 24


def cell(kind, inputs, outputs):
    return {
        "type": kind,
        "parameters": {},
        "attributes": {},
        "port_directions": dict.fromkeys(inputs, "input") | dict.fromkeys(outputs, "output"),
        "connections": {port: [net] for port, net in (inputs | outputs).items()},
    }


def mesh():
    """A square of LUTs with their flip-flops, each fed by two neighbours, and one of everything."""
    rng, nets, cells = random.Random(0), count(10), {}
    q = defaultdict(lambda: next(nets))
    for x, y in np.ndindex(SIDE, SIDE):
        f, around = next(nets), {"A": q[max(x - 1, 0), y], "B": q[x, max(y - 1, 0)]}
        control = {"CE": rng.choice([2, 3, 4]), "LSR": rng.choice([5, 6])}
        cells[f"lut {x} {y}"] = cell("TRELLIS_COMB", around, {"F": f})
        cells[f"ff {x} {y}"] = cell("TRELLIS_FF", {"DI": f, **control}, {"Q": q[x, y]})
    for n in range(20):
        inputs = {"A": q[n, 5], "FCI": q["carry", n]}
        cells[f"carry {n}"] = cell("TRELLIS_COMB", inputs, {"FCO": q["carry", n + 1]})
    cells["ram$RAMW_SLICE"] = cell("TRELLIS_RAMW", {"A0": q[9, 9]}, {})
    for part in *(f"DPRAM_COMB{n}" for n in range(4)), "RAMW_BLOCK0", "RAMW_BLOCK1":
        cells[f"ram${part}"] = cell("TRELLIS_COMB", {}, {})
    for n in range(3):
        cells[f"dsp {n}"] = cell(DSP, {"A0": q[0, n]}, {})
        cells[f"block ram {n}"] = cell(BLOCK_RAM, {"DIA0": q[3, n]}, {})
    return {"cells": cells, "netnames": {"last": {"bits": [next(nets)]}}}


def sites(module, seed):
    placer.place(module := copy.deepcopy(module), DEVICE, seed)
    return {name: cell["attributes"]["BEL"] for name, cell in module["cells"].items()}


def tile(site):
    return np.array(re.findall(r"X(\d+)/Y(\d+)", site)[0], dtype=int)


@pytest.fixture(scope="module")
def placed():
    return sites(mesh(), 1)


@pytest.mark.parametrize(
    ("device", "luts", "dsps", "rams"),
    [
        ("LFE5U-25F", 24_288, 28, 56),
        ("LFE5U-45F", 43_848, 72, 108),
        ("LFE5U-85F", 83_640, 156, 208),
    ],
)
def test_each_chip_has_what_nextpnr_counts(device, luts, dsps, rams):
    chip = Chip.read(device)
    assert (8 * chip.logic.sum(), *map(len, chip.sites.values())) == (luts, dsps, rams)


def test_a_placement_keeps_the_chips_rules(placed):
    assert max(Counter(placed.values()).values()) == 1
    resets, enables = defaultdict(set), defaultdict(set)
    for name, source in mesh()["cells"].items():
        if name.startswith("ff"):
            site = placed[name]
            assert site.replace("FF", "K") == placed[name.replace("ff", "lut")]
            resets[site.rpartition("/")[0]].update(source["connections"]["LSR"])
            enables[site.partition(".")[0]].update(source["connections"]["CE"])
    assert {len(nets) for nets in (*resets.values(), *enables.values())} == {1}

    x, y = tile(placed["carry 0"])
    for n in range(20):
        assert placed[f"carry {n}"] == f"X{x + n // 8}/Y{y}/SLICE{'ABCD'[n % 8 // 2]}.K{n % 2}"
    assert placed["ram$RAMW_SLICE"] == placed["ram$DPRAM_COMB3"].replace("B.K1", "C.RAMW")


def test_a_mesh_is_unfolded(placed):
    at = np.array([[tile(placed[f"lut {x} {y}"]) for y in range(SIDE)] for x in range(SIDE)])
    # Its cells cover some 11 by 11 tiles, so that a shuffle of them would give 7.
    assert max(np.abs(np.diff(at, axis=axis)).sum(axis=2).mean() for axis in (0, 1)) < 1.2


def test_each_constant_input_gets_the_same_value_from_nearby():
    module = mesh()
    cells = module["cells"]
    for value, net in ("0", 7), ("1", 8):
        cells[value] = cell("TRELLIS_COMB", {}, {"F": net}) | {"parameters": {"INITVAL": value}}
    users = {f"lut {x} {y}": (x + y) % 2 for x, y in np.ndindex(SIDE, SIDE)}
    for name, value in users.items():
        cells[name]["connections"]["C"], cells[name]["port_directions"]["C"] = [7 + value], "input"
    placer.place(module, DEVICE, 1)

    site = {name: source["attributes"]["BEL"] for name, source in cells.items()}
    assert max(Counter(site.values()).values()) == 1
    drivers = {source["connections"].get("F", [None])[0]: name for name, source in cells.items()}
    for name, value in users.items():
        driver = drivers[cells[name]["connections"]["C"][0]]
        assert cells[driver]["parameters"] == {"INITVAL": str(value)}
        assert np.abs(tile(site[driver]) - tile(site[name])).max() <= 6


def test_the_seed_decides_the_placement(placed):
    assert sites(mesh(), 1) == placed != sites(mesh(), 2)


def test_flip_flops_with_scattered_resets_fill_a_chip_to_the_last_slot():
    resets = [2] * 96 + [3, 4, 5, 6] * 8
    cells = {
        str(n): cell("TRELLIS_FF", {"LSR": r, "M": 10}, {"Q": 10 + n}) for n, r in enumerate(resets)
    }
    wanted = np.random.default_rng(0).uniform(0, 3, (len(resets), 2))
    layout = legalise(Netlist({"cells": cells}), Chip(np.ones((4, 4), bool), {}), wanted)
    assert len({*map(tuple, layout.place)}) == len(resets)
    assert len({(x, y, r) for (x, y, _), r in zip(layout.place, resets, strict=True)}) == 16


def test_too_many_multipliers_are_named():
    module = mesh()
    module["cells"] |= {f"dsp {n}": cell(DSP, {}, {}) for n in range(29)}
    with pytest.raises(UserError, match="more MULT18X18D than the chip's 28"):
        sites(module, 1)


def test_a_nets_tree_is_the_shortest():
    at = np.array([[0.0, 0], [9, 0], [5, 0], [5, 7], [1, 1], [2, 1]])
    arcs = Arcs(*np.array([[0, 0, 0, 5], [1, 2, 3, 4], [7, 7, 7, 8]], dtype=np.int32))
    assert branches(arcs, at).tolist() == [2, 0, 2, 5]


def test_only_a_late_path_pulls_and_all_along_it():
    cells = {"start": cell("TRELLIS_FF", {}, {"Q": 2}), "early": cell("TRELLIS_FF", {"M": 2}, {})}
    cells |= {
        f"lut {a}": cell("TRELLIS_COMB", {"A": a}, {"F": b}) for a, b in pairwise(range(2, 14))
    }
    cells["late"] = cell("TRELLIS_FF", {"M": 13}, {})
    netlist = Netlist({"cells": cells})
    timing = Timing(netlist)
    timing.update(np.zeros((len(cells), 2)))
    early = [netlist.source[sink] is cells["early"] for sink in netlist.arcs.sink]
    assert timing.pull[early].tolist() == [0]
    assert np.delete(timing.pull, early) == pytest.approx([timing.pull.max()] * 12)
    assert timing.pull.max() > 0

    patient, settling = Timing(netlist), Timing(netlist)
    for _ in range(5):
        patient.update(np.zeros((len(cells), 2)))
        settling.update(np.zeros((len(cells), 2)), settling=True)
    assert settling.pull.max() > 5 * patient.pull.max()


def test_making_room_for_crowded_wires_never_asks_more_slots_of_a_tile_than_it_has():
    rng, luts = np.random.default_rng(0), 6000
    # The left third is wired at random, and the rest has no wires between cells.
    feeds = np.where(np.arange(luts) < luts // 3, rng.integers(luts // 3, size=luts), luts)
    cells = {
        str(n): cell("TRELLIS_COMB", {"M": 10 + int(feed)}, {"F": 10 + n})
        for n, feed in enumerate(feeds)
    }
    costs = Costs(Netlist({"cells": cells}), Chip(np.ones((30, 30), bool), {}))
    at = np.stack([np.linspace(0, 29, luts), rng.uniform(0, 29, luts)], axis=1)
    for _ in range(30):
        costs.revise(at, progress=0.5)
    crowded, clear = costs.area[: luts // 3].mean(), costs.area[luts // 3 :].mean()
    assert crowded / 1.15 > clear > 1 / 8


class WithMultiplier(StandIn):
    def elaborate(self, platform):
        m = Module()
        m.submodules.stand_in = inner = StandIn()
        m.submodules.multiplier = multiplier = Multiplier(8, 8)
        pairs = zip(self.signature.flatten(self), inner.signature.flatten(inner), strict=True)
        for (path, member, ours), (_, _, theirs) in pairs:
            if path == ("control", "counter"):
                m.d.comb += [multiplier.a.eq(theirs), multiplier.b.eq(theirs[8:])]
                theirs = delay(m, theirs ^ multiplier.product)
            m.d.comb += ours.eq(theirs) if member.flow.name == "Out" else theirs.eq(ours)
        return m


@pytest.mark.tools
def test_a_design_read_back_is_configured_as_in_one_run_of_nextpnr(tmp_path, monkeypatch):
    """With nextpnr's own sites, nothing but the routing may differ: no tie-off, no mode."""
    monkeypatch.setattr(flow, "BUILDS", tmp_path)
    board = find_board("ulx3s-25f")
    folder = flow.synthesise(board, WithMultiplier())
    direct = "--json", flow.NETLIST, "--lpf", "top.lpf", "--textcfg", "one.config"
    options = *flow.chip_options(board), *direct, "--write", "one.json"
    run_tool("nextpnr-ecp5", *options, folder=folder, doing="routing")
    chosen = json.loads((folder / "one.json").read_text())["modules"]["top"]["cells"]

    def place_as_nextpnr(module, device, seed):
        for name, source in module["cells"].items():
            if "NEXTPNR_BEL" not in source["attributes"]:
                source["attributes"]["BEL"] = chosen[name]["attributes"]["NEXTPNR_BEL"]

    def settings(path):
        # The router permutes each LUT's inputs, and picks one of a tile's two clocks and resets.
        routed = re.compile(r"arc:|word: SLICE.\.K.\.INIT|enum: SLICE.\.[A-D][01]MUX")
        text = re.sub(r"enum: (CLK|LSR)[01]\.", r"enum: \1.", path.read_text())
        blocks = (block.splitlines() for block in text.split("\n\n") if block.strip())
        return {(b[0], line) for b in blocks for line in b[1:] if not routed.match(line)}

    monkeypatch.setattr(placer, "place", place_as_nextpnr)
    ours = settings(flow.place_and_route(board, folder) / "top.config")
    assert ours == settings(folder / "one.config")
    assert all(any(part in line for _, line in ours) for part in ("MULT18_", "EBR", "CIB.J"))
