"""The commands, with the real core on the emulated board."""

import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch
from torch import nn

import fpga_rcnn
from fpga_rcnn.cli import main
from fpga_rcnn.driver.board import Connection

pytestmark = pytest.mark.tools
BOARD = "ulx3s-25f"


@contextmanager
def emulate(*options):
    command = [sys.executable, "-m", "fpga_rcnn", "emulate", "--board", BOARD, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()
    assert process.returncode == -signal.SIGTERM, "the emulator stopped by itself"


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(8, 32, 1), nn.ReLU6(), nn.Conv2d(32, 32, 3, 2, 1, groups=32), nn.ReLU6()),
        nn.Conv2d(32, 8, 1),
    )
    return fpga_rcnn.compile(model.eval(), torch.randn(4, 8, 12, 12), board=BOARD)


@pytest.fixture(scope="module")
def warm_port(network, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "small.safetensors"
    network.save(path)
    with emulate("--model", str(path)) as port:
        yield port


def test_a_full_upload_at_the_real_bit_time_matches_the_fast_simulator(network):
    x = torch.randn(1, 8, 12, 12)
    with emulate("--cold") as port:
        result = network.run(x, device=port)
    simulated = network.run(x, device="rtl")
    assert torch.equal(result.output, simulated.output)
    assert result.cycles == pytest.approx(simulated.cycles, rel=0.03)


def test_the_model_is_found_in_memory_and_every_frame_is_right(network, warm_port, monkeypatch):
    written, write = [], Connection.write
    monkeypatch.setattr(Connection, "write", lambda *a: (written.extend(a[1]), write(*a)))
    x = torch.randn(3, 8, 12, 12)
    assert torch.equal(network.run(x, device=warm_port).output, network.run(x, "golden").output)
    assert [len(content) for _, content in written] == [8 * 12 * 12] * 3


def test_selftest_passes(warm_port, capsys):
    assert main(["selftest", warm_port]) == 0
    tests = [line.removesuffix("ok").strip() for line in capsys.readouterr().out.splitlines()[1:]]
    assert {"data lines", "memory", "depthwise", "pointwise", "roi_pool", "nms"} <= {*tests}


def test_selftest_says_what_failed(warm_port, capsys, monkeypatch):
    read = Connection.read
    monkeypatch.setattr(Connection, "read", lambda *a: bytes(byte | 2 for byte in read(*a)))
    assert main(["selftest", warm_port]) == 1
    out, err = capsys.readouterr()
    assert "FAILED: wrong bits on DQ1, DQ9" in out
    assert "pointwise       FAILED: case " in out
    assert "the self-test failed: data lines, " in err
