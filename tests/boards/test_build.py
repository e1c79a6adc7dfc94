import dataclasses
import json
import os
import re

import pytest

from boards import build, closure, flow
from boards.registry import find_board
from compiler.errors import UserError
from tests.sim.board.stand_in import StandIn

CLOCK_CELLS = "pll.pll", "tmds_pll.pll", "rmii_clock.buf.buf0", "oscillator.buf.buf0"
FAULTS = {2: {"a": 50}, 3: {"b": 120}, 4: {"c": 49}, 5: {"c": None}}


@pytest.fixture(autouse=True)
def checks(monkeypatch, tmp_path):
    """A stand-in core, a cache of its own, and checks that pass and are counted."""
    checked = []
    monkeypatch.setattr(flow, "BUILDS", tmp_path / "cache")
    monkeypatch.setattr(flow, "Core", StandIn)
    monkeypatch.setattr(build, "require_pass", checked.append)
    return checked


@pytest.fixture
def tools(monkeypatch):
    """Tools that only write their files. Seeds 2 to 6 each have one of the ``FAULTS``."""
    ran = []

    def run_tool(tool, *arguments, folder, doing):
        ran.append(tool)
        if "--pack-only" in arguments:
            cells = {
                name: {"connections": {"CLKOS": [n], "O": [n]}}
                for n, name in enumerate(CLOCK_CELLS)
            }
            nets = {name: {"bits": [n]} for n, name in enumerate("abcd")}
            packed = {"modules": {"top": {"settings": {}, "cells": cells, "netnames": nets}}}
            (folder / flow.PACKED).write_text(json.dumps(packed))
        elif tool == "nextpnr-ecp5":
            seed = json.loads((folder / flow.PLACED).read_text())["modules"]["top"]["seed"]
            reached = {"a": 200, "b": 150, "c": 60, "d": 90} | FAULTS.get(seed, {})
            clocks = {f"$glbnet${net}": {"achieved": mhz} for net, mhz in reached.items() if mhz}
            timing = {"fmax": clocks, "utilization": {"LUT": {"used": 1, "available": 9}}}
            (folder / "timing.json").write_text(json.dumps(timing))
            hold = "Warning: Hold/min time violation for clock 'posedge $glbnet$a':"
            (folder / closure.ROUTING_LOG).write_text(hold * (seed == 6))
        elif tool == "yosys":
            (folder / flow.NETLIST).write_text(json.dumps({"modules": {"top": {}}}))
        else:
            (folder / flow.BITSTREAM).write_text(tool)

    monkeypatch.setattr(flow.placer, "place", lambda module, _, seed: module.update(seed=seed))
    monkeypatch.setattr(flow, "run_tool", run_tool)
    return ran


def main(out, *options):
    return build.main(["--board", "ulx3s-25f", "--seed", "1", "--out", str(out), *options])


def test_an_unchanged_design_runs_nothing_again(tools, checks, tmp_path):
    assert main(tmp_path / "a") == main(tmp_path / "b") == 0
    assert (tools, len(checks)) == (["yosys", *["nextpnr-ecp5"] * 2, "ecppack"], 1)
    assert (tmp_path / "b/top.bit").read_text() == "ecppack"
    report = json.loads((tmp_path / "b/report.json").read_text())
    assert (report["board"], report["fmax_mhz"]) == ("ulx3s-25f", 200)
    assert report["clocks"] == {"core": {"clock_mhz": 100, "fmax_mhz": 200}}


def test_changed_sources_are_checked_again(tools, checks, tmp_path, monkeypatch):
    main(tmp_path)
    monkeypatch.setitem(flow._SOURCES, "rtl", "edited")
    main(tmp_path)
    assert len(checks) == 2


def test_a_fault_in_any_clock_leaves_no_bitstream_not_even_an_old_one(tools, tmp_path, capsys):
    main(tmp_path / "out", "--board", "ulx3s-85f")
    for seed, message in {
        2: "timing failed: 50.00 MHz, not 125, for the core",
        3: "timing failed: 120.00 MHz, not 125, for the display",
        4: "timing failed: 49.00 MHz, not 50, for the ethernet",
        5: "timed no clock for the ethernet",
        6: "timing failed: a hold time",
    }.items():
        assert main(tmp_path / "out", "--board", "ulx3s-85f", "--seed", str(seed)) == 1
        assert not [*(tmp_path / "out").iterdir()]
        assert message in capsys.readouterr().err
    assert tools.count("ecppack") == 1


def test_further_seeds_are_tried_until_one_closes_or_they_run_out(tools, tmp_path, capsys):
    board = dataclasses.replace(find_board("ulx3s-85f"), seed=2)
    with pytest.raises(UserError, match=r"timing failed: 120\.00 MHz"):
        build.build("large", board, tmp_path, seeds=2)
    assert "ecppack" not in tools
    build.build("large", dataclasses.replace(board, seed=6), tmp_path)
    assert json.loads((tmp_path / "report.json").read_text())["seed"] == 7
    assert (
        "seed 6 missed timing: a hold time is too short; trying seed 7" in capsys.readouterr().err
    )


def test_another_speed_grade_package_or_flow_is_routed_again(tools, tmp_path, monkeypatch):
    board = find_board("ulx3s-25f")
    synthesised = flow.synthesise_core(board)
    folders = {flow.place_and_route(board, synthesised)}
    for owner, name, value in (
        (board.platform, "speed", "8"),
        (board.platform, "package", "BG256"),
        (flow, "_FLOW", "edited"),
    ):
        monkeypatch.setattr(owner, name, value)
        folders.add(flow.place_and_route(board, synthesised))
    assert len(folders) == 4


def test_the_esp32_is_held_off_and_male_headers_swap_each_pair(tools):
    def balls(board):
        constraints = (flow.synthesise_core(board) / "top.lpf").read_text()
        return dict(re.findall(r'LOCATE COMP "(.+)" SITE "(.+)"', constraints))

    board = find_board("ulx3s-45f")
    female, male = balls(board), balls(build.with_male_headers(board))
    assert {"F1", "J5"} <= {*female.values()} == {*male.values()} - {"A2"} | {"B1"}
    assert (female["ethernet_0__clk__io"], male["ethernet_0__clk__io"]) == ("F3", "G3")


def test_a_failed_check_writes_nothing_each_time(tools, tmp_path, monkeypatch):
    def fail(target):
        raise UserError("check failed")

    monkeypatch.setattr(build, "require_pass", fail)
    assert main(tmp_path / "out") == main(tmp_path / "out") == 1
    assert not tools
    assert not (tmp_path / "out").exists()


def test_the_loader_is_needed_only_to_program(tools, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(tmp_path / "out", "--program") == 1
    assert "needs openFPGALoader" in capsys.readouterr().err
    assert not tools
    assert main(tmp_path / "out") == 0

    loader = tmp_path / "openFPGALoader"
    loader.write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/arguments\n')
    loader.chmod(0o755)
    assert main(tmp_path / "out", "--program") == 0
    bitstream = os.path.realpath(tmp_path / "out/top.bit")
    assert (tmp_path / "arguments").read_text() == f"--board ulx3s {bitstream}\n"


def test_an_unknown_board_is_named(capsys):
    assert build.main(["--board", "axi"]) == 1
    assert "no board is called 'axi'" in capsys.readouterr().err


@pytest.mark.tools
def test_everything_round_the_core_is_small_and_fast(tmp_path):
    board = dataclasses.replace(find_board("ulx3s-25f"), clock_mhz=115)
    assert build.build("small", board, tmp_path).stat().st_size > 50_000
    report = json.loads((tmp_path / "report.json").read_text())
    used = {cell: use["used"] for cell, use in report["resources"].items()}
    assert report["fmax_mhz"] >= 115
    assert used["TRELLIS_COMB"] < 3600
    assert used["DP16KD"] == 1
