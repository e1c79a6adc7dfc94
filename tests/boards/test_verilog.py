import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from cocotb_tools.runner import get_results, get_runner
from filelock import FileLock

from boards import verilog
from boards.export.modules import BENCH_FOLDER
from compiler.errors import UserError
from rtl.config import WIDE
from sim.check import MODULES
from sim.yosys import run_tool

SIMULATORS = {
    "icarus-2005": ("iverilog -g2005 -o {folder}/bench", "vvp {folder}/bench"),
    "icarus-2012": ("iverilog -g2012 -o {folder}/bench", "vvp {folder}/bench"),
    "verilator": (
        "verilator --binary --Mdir {folder} -o bench "
        "-MAKEFLAGS OPT_FAST=-O0 -MAKEFLAGS OPT_GLOBAL=-O0",
        "{folder}/bench",
    ),
}


@pytest.fixture(scope="session")
def exported(tmp_path_factory, worker_id):
    """All of ``--board axi``, written once however many workers there are."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "verilog"
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            assert verilog.main(["--board", "axi", "--out", str(folder)]) == 0
    return folder


def simulate(simulator, module, exported, scratch):
    build, run = (
        [w.format(folder=scratch) for w in line.split()] for line in SIMULATORS[simulator]
    )
    sources = [f"tb_rcnn_{module}.v", f"../rcnn_{module}.v"]
    subprocess.run([*build, *sources], cwd=exported / BENCH_FOLDER, check=True)
    return subprocess.run(run, cwd=exported / BENCH_FOLDER, capture_output=True, text=True)


def test_one_module_gives_one_file_and_its_bench(tmp_path):
    folder = tmp_path / "输出 folder"
    assert verilog.main(["anchors", "anchors", "--out", str(folder)]) == 0
    assert sorted(path.name for path in folder.rglob("*.v")) == [
        "rcnn_anchors.v",
        "tb_rcnn_anchors.v",
    ]
    assert "output m_axis_anchors_tvalid;" in (folder / "rcnn_anchors.v").read_text()


def test_a_failed_check_writes_nothing(tmp_path, monkeypatch, capsys):
    def fail(target, modules):
        raise UserError(f"check failed: {', '.join(modules)}")

    monkeypatch.setattr(verilog, "require_pass", fail)
    assert verilog.main(["core", "--out", str(tmp_path / "out")]) == 1
    assert capsys.readouterr().err == f"error: check failed: {', '.join(MODULES)}\n"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["conv"], "no module 'conv'"),
        (["table", "--board", "ulx3s-25f"], "ulx3s-25f has no module 'table'"),
        (["--out", __file__], "is a file"),
    ],
)
def test_bad_arguments_are_named(arguments, message, capsys):
    assert verilog.main(arguments) == 1
    assert message in capsys.readouterr().err


@pytest.mark.tools
@pytest.mark.parametrize("simulator", SIMULATORS)
@pytest.mark.parametrize("module", MODULES)
def test_bench_passes(module, simulator, exported, tmp_path):
    result = simulate(simulator, module, exported, tmp_path)
    assert result.returncode == 0 and f"PASS: rcnn_{module}" in result.stdout, result.stdout


@pytest.mark.tools
@pytest.mark.parametrize("module", ["anchors", "table", "core"])
@pytest.mark.parametrize("damage", ["wrong", "missing"])
def test_bench_fails_on_damaged_vectors(module, damage, exported, tmp_path):
    copy = shutil.copytree(exported, tmp_path / "copy")
    expected = copy / BENCH_FOLDER / f"rcnn_{module}_expected.mem"
    first, *rest = expected.read_text().split()
    expected.write_text("\n".join([f"{int(first, 16) ^ 1:x}", *rest]) if damage == "wrong" else "")
    result = simulate("icarus-2005", module, copy, tmp_path)
    assert result.returncode != 0 and "FAIL" in result.stdout and "PASS" not in result.stdout


@pytest.mark.tools
def test_files_share_a_project_and_hold_no_vendor_cell(exported, tmp_path):
    sources = sorted(exported.glob("*.v"))
    assert len(sources) == len(MODULES)
    # Icarus refuses both a module that is defined twice and one that is not defined.
    subprocess.run(["iverilog", "-g2005", "-o", tmp_path / "all", *sources], check=True)
    for source in sources:
        text = source.read_text()
        assert all(n.startswith(source.stem) for n in re.findall(r"^module (\S+)", text, re.M))
        assert not re.search(r"\[\d{3,}\] = \d+'[hd]0+;", text), "a long memory initialiser"


@pytest.mark.tools
def test_bus_models_run_a_program(exported, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(Path(__file__).parents[2])])
    monkeypatch.setenv("COCOTB_LOG_LEVEL", "ERROR")
    runner = get_runner("icarus")
    runner.build(sources=[exported / "rcnn_core.v"], hdl_toplevel="rcnn_core", build_dir=tmp_path)
    results = runner.test(
        test_module="tests.boards.axi_system",
        hdl_toplevel="rcnn_core",
        test_dir=shutil.copytree(exported / BENCH_FOLDER, tmp_path / "run"),
    )
    assert get_results(results) == (1, 0)


def xilinx_cells(source, top, folder):
    """Stops once multipliers and memories are mapped, since the rest takes minutes."""
    shutil.copy(source, folder / "design.v")
    synthesis = f"synth_xilinx -family xc7 -top {top} -run :map_ffram"
    script = f"read_verilog design.v; {synthesis}; tee -o cells.txt stat -top {top}"
    run_tool("yosys", "-q", "-p", script, folder=folder, doing=f"mapping {top}")
    totals = (folder / "cells.txt").read_text().split("design hierarchy")[-1]
    return {cell: int(count) for count, cell in re.findall(r"^ +(\d+) +(\S+)$", totals, re.M)}


@pytest.mark.tools
def test_xilinx_7_gets_dsps_and_block_ram(exported, tmp_path):
    array = xilinx_cells(exported / "rcnn_pointwise.v", "rcnn_pointwise", tmp_path)
    assert array["DSP48E1"] >= WIDE.pointwise_dsps and "$mul" not in array
    assert array.get("RAMB18E1", 0) + array.get("RAMB36E1", 0) >= 8 and "$mem_v2" not in array
    scratchpad = xilinx_cells(exported / "rcnn_core.v", "rcnn_core_u_core_scratchpad", tmp_path)
    halves = 2 * scratchpad.get("RAMB36E1", 0) + scratchpad.get("RAMB18E1", 0)
    assert halves * 2304 >= WIDE.scratchpad_bytes and "$mem_v2" not in scratchpad
