import os
import re
import sys

import pytest
import torch
from PIL import Image
from torch import nn

import fpga_rcnn
from fpga_rcnn.cli import main

FAKE_VELA = """#!{python}
import pathlib, sys
options = dict(word[2:].split("=") for word in sys.argv[1:-1])
cycles = 1234.0 if options["memory-mode"] == "Sram_Only" else 5678.0
table = f"network,cycles_total\\nnet,{{cycles}}\\n"
pathlib.Path(options["output-dir"], "net_summary_U65.csv").write_text(table)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_a_saved_model_is_measured_at_the_built_clock_beside_vela(folder, monkeypatch, capsys):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(8, 24, 3), nn.ReLU(), nn.Conv2d(24, 24, 3, groups=24))
    network = fpga_rcnn.compile(model.eval(), torch.randn(4, 8, 12, 12))
    network.save("my net.safetensors")
    cycles = network.run(torch.randn(8, 12, 12)).cycles
    (folder / "build/ulx3s-85f").mkdir(parents=True)
    (folder / "build/ulx3s-85f/report.json").write_text('{"clock_mhz": 80, "fmax_mhz": 91.23}')
    (folder / "net.tflite").touch()
    (folder / "vela").write_text(FAKE_VELA.format(python=sys.executable))
    (folder / "vela").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)

    assert main(["bench", "my net.safetensors", "--tflite", "net.tflite"]) == 0
    out = capsys.readouterr().out
    assert f"{cycles:,}, simulated" in out
    assert f"{80e6 / cycles:.1f} at the build's 80 MHz, which closed at 91.2" in out
    assert re.search(r"Sram_Only +1,234\n +Dedicated_Sram_384KB +5,678", out)
    (picture,) = (folder / "build/bench").iterdir()
    with Image.open(picture) as timeline:
        assert timeline.width > 1000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nosuchnet"], "nosuchnet is not detector"),
        (["resnet18:big"], "side from 32 to 2048"),
        (["--tflite", "none.tflite"], "there is no file none.tflite"),
    ],
)
def test_bad_arguments_are_named_before_any_work(folder, capsys, arguments, message):
    assert main(["bench", *arguments]) == 1
    assert message in capsys.readouterr().err
    assert not list(folder.iterdir())
