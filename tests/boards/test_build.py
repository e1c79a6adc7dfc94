import dataclasses
import json
import os

import pytest

from boards import build, flow
from boards.registry import find_board
from compiler.errors import UserError
from tests.sim.board.stand_in import StandIn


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
    """Tools that only write their files: 200 MHz with seed 1, and 50 with any other."""
    ran = []

    def run_tool(tool, *arguments, folder, doing):
        ran.append(tool)
        if "--pack-only" in arguments:
            packed = {"modules": {"top": {"settings": {}, "cells": {}}}}
            (folder / flow.PACKED).write_text(json.dumps(packed))
            (folder / f"{tool}.log").write_text("Derived frequency constraint of 100.0 MHz")
        elif tool == "nextpnr-ecp5":
            placed = json.loads((folder / flow.PLACED).read_text())["modules"]["top"]
            achieved = 200 if placed["seed"] == 1 else 50
            clock = {"achieved": achieved, "constraint": find_board("ulx3s-25f").clock_mhz}
            timing = {"fmax": {"clk": clock}, "utilization": {"LUT": {"used": 1, "available": 9}}}
            (folder / "timing.json").write_text(json.dumps(timing))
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


def test_changed_sources_are_checked_again(tools, checks, tmp_path, monkeypatch):
    main(tmp_path)
    monkeypatch.setitem(flow._SOURCES, "rtl", "edited")
    main(tmp_path)
    assert len(checks) == 2


def test_a_missed_clock_leaves_no_bitstream_not_even_an_old_one(tools, tmp_path, capsys):
    main(tmp_path / "out")
    assert main(tmp_path / "out", "--seed", "2") == 1
    assert not [*(tmp_path / "out").iterdir()]
    assert tools.count("ecppack") == 1
    assert "timing failed: 50.00 MHz" in capsys.readouterr().err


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
    assert used["TRELLIS_COMB"] < 2000
    assert (used["DP16KD"], used["IOLOGIC"]) == (1, 38)
