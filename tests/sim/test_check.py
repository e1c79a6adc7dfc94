import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from compiler.ops.convolution import Depthwise
from rtl.config import DEFAULT_TARGET, TARGETS
from sim.check import MODULES, check, main

ROOT = Path(__file__).parents[2]

BREAKS = {
    "depthwise": ("rtl/depthwise/datapath.py", "read_data[tap]", "read_data[0]"),
    "pointwise": ("rtl/pointwise/column.py", "weights[n ^ 1]", "weights[n]"),
    "anchors": ("rtl/anchors.py", "centre + half", "centre + half + 1"),
    "roi_pool": ("rtl/pool/cutter.py", ">> 1, -parts))", ">> 1, -parts + 1))"),
    "nms": ("rtl/boxes/overlap.py", "outer - inner", "inner - outer"),
}


@pytest.mark.parametrize("module", MODULES)
def test_each_module_equals_golden(module):
    verdict = check(module, TARGETS[DEFAULT_TARGET])
    assert verdict.failure is None
    assert verdict.cases > 0


def test_an_array_that_takes_no_columns_in_pairs_equals_golden():
    assert not TARGETS["ulx3s-45f"].core.winograd
    assert check("pointwise", TARGETS["ulx3s-45f"]).failure is None


def test_a_mismatch_names_the_module_the_element_and_the_seed(monkeypatch, capsys):
    golden = Depthwise.golden

    def off_by_one(op, source):
        result = golden(op, source)
        result[2, 0, 0] ^= 1
        return result

    monkeypatch.setattr(Depthwise, "golden", off_by_one)
    assert main(["depthwise", "--seed", "9"]) == 1
    assert re.search(r"depthwise, .*seed 9: .*channel 2, row 0, column 0", capsys.readouterr().err)


def test_an_unknown_module_is_named(capsys):
    assert main(["dephtwise"]) == 1
    assert "'dephtwise'" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["check", "verilog", "build"])
def test_the_users_own_folders_do_not_shadow_ours(command, tmp_path):
    for package in "rtl", "sim", "boards":
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text("raise SystemExit('shadowed')")
    words = [Path(sys.executable).with_name("fpga-rcnn"), command, "--help"]
    assert "--board" in subprocess.check_output(words, cwd=tmp_path, text=True)


@pytest.mark.tools
def test_one_broken_line_in_an_engine_fails_its_check_and_stops_a_build(tmp_path):
    """One simulator holds every break: each module's cases use no other module's broken line."""
    for package in "rtl", "golden", "compiler", "sim", "boards":
        shutil.copytree(ROOT / package, tmp_path / package)
    for name, right, wrong in BREAKS.values():
        source = (tmp_path / name).read_text()
        assert source.count(right) == 1
        (tmp_path / name).write_text(source.replace(right, wrong))

    for command in ("sim.check",), ("boards.build", "--out", "out"):
        result = subprocess.run(
            [sys.executable, "-m", *command], cwd=tmp_path, capture_output=True, text=True
        )
        assert result.returncode == 1
        assert all(f"{module}, case" in result.stderr for module in BREAKS)
        assert "table, case" not in result.stderr
    assert not (tmp_path / "out").exists()
