"""Arm's estimates for an Ethos-U65 with 256 MACs, from its Vela compiler."""

import csv
import shutil
import subprocess
import tempfile
from pathlib import Path

from compiler.errors import UserError

RECORDED_VERSION = "5.2.0"
RECORDED = {"Sram_Only": 3_240_000, "Dedicated_Sram_384KB": 5_030_000}
"""By memory mode, for tf2_mobilenet_v2_1.0_224_ptq.tflite from google-coral/test_data."""
SETTINGS = (
    "--accelerator-config=ethos-u65-256",
    "--config=Arm/vela.ini",
    "--system-config=Ethos_U65_High_End",
)


def estimates(model: Path) -> dict[str, int]:
    """Run Vela on a ``.tflite`` file, and return its cycles in each memory mode."""
    if not model.is_file():
        raise UserError(f"there is no file {model}")
    if not shutil.which("vela"):
        raise UserError("--tflite needs vela, which is not on PATH; pip install ethos-u-vela")
    return {mode: _estimate(model, mode) for mode in RECORDED}


def _estimate(model: Path, mode: str) -> int:
    with tempfile.TemporaryDirectory() as out:
        options = *SETTINGS, f"--memory-mode={mode}", f"--output-dir={out}"
        command = ["vela", *options, str(model.resolve())]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        summary = next(Path(out).glob("*_summary_*.csv"), None)
        if done.returncode or summary is None:
            lines = (done.stdout + done.stderr).strip().splitlines() or ["no output"]
            raise UserError(f"vela could not compile {model}: {lines[-1]}")
        with summary.open() as table:
            return round(float(next(csv.DictReader(table))["cycles_total"]))
