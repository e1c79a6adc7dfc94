"""The commands, with the real core on the emulated board."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch
from torch import nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.ops import Conv2dNormActivation, RoIPool

import fpga_rcnn
from fpga_rcnn.cli import main
from fpga_rcnn.driver.connection import Connection
from tests import models

pytestmark = pytest.mark.tools
BOARD = "ulx3s-45f"


@contextmanager
def emulate(*options):
    command = [sys.executable, "-m", "fpga_rcnn", "emulate", "--board", BOARD, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            lines = 2 if "--ethernet" in options else 1
            yield [process.stdout.readline().strip() for _ in range(lines)]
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
def devices(network, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    network.save(path := folder / "small.safetensors")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(folder))
        with emulate("--model", str(path), "--ethernet") as devices:
            yield devices
    assert not [*folder.glob("fpga-rcnn/tokens/*")]


@pytest.fixture
def warm_port(devices):
    return devices[0]


def test_a_full_upload_at_the_real_bit_time_matches_the_fast_simulator(network):
    x = torch.randn(1, 8, 12, 12)
    with emulate("--cold") as (port,):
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


def test_a_stream_over_ethernet_equals_golden_at_two_sizes(network, devices):
    assert devices[1].startswith("udp://127.0.0.1:")
    (name,), runner = network.graph.inputs, network.runner
    sides = [12] * 5 + [9] * 2 + [12]
    frames = [{name: torch.randint(256, (8, side, side), dtype=torch.uint8)} for side in sides]
    with runner.stream(frames, devices[1]) as stream:
        for frame, run in zip(frames, stream, strict=True):
            runner.graph.verify(frame, run.outputs)
    assert 2 <= stream.checked <= stream.frames == len(frames)


def test_selftest_passes(warm_port, capsys):
    assert main(["selftest", warm_port]) == 0
    _, window, *lines = capsys.readouterr().out.splitlines()
    assert window.startswith("memory window   ")
    tests = [line.removesuffix("ok").strip() for line in lines]
    assert {"data lines", "memory", "depthwise", "pointwise", "roi_pool", "nms", "ethernet"} <= {
        *tests
    }


def test_selftest_says_what_failed(warm_port, capsys, monkeypatch):
    read = Connection.read
    monkeypatch.setattr(Connection, "read", lambda *a: bytes(byte | 2 for byte in read(*a)))
    assert main(["selftest", warm_port]) == 1
    out, err = capsys.readouterr()
    assert "FAILED: wrong bits on DQ1, DQ9" in out
    assert "pointwise       FAILED: case " in out
    assert "the self-test failed: data lines, " in err


class ReducingPooler(nn.Module):
    def __init__(self):
        super().__init__()
        self.reduce = Conv2dNormActivation(160, 48, 1, activation_layer=nn.ReLU6)
        self.pool = RoIPool(7, 1 / 16)

    def forward(self, features, boxes, _):
        return self.pool(self.reduce(features["0"]), boxes)


def small_detector():
    torch.manual_seed(0)
    backbone = nn.Sequential(
        nn.Conv2d(3, 8, 4, 4), nn.ReLU(), nn.Conv2d(8, 8, 2, 2), nn.Conv2d(8, 160, 2, 2)
    )
    backbone.out_channels = 160
    model = FasterRCNN(
        backbone,
        min_size=32,
        max_size=32,
        rpn_anchor_generator=AnchorGenerator(((16,),), ((1.0,),)),
        rpn_post_nms_top_n_test=4,
        box_head=TwoMLPHead(48 * 49, 8),
        box_predictor=FastRCNNPredictor(8, 3),
        box_detections_per_img=4,
    )
    model.rpn.head.conv, model.roi_heads.box_roi_pool = nn.Identity(), ReducingPooler()
    return models.with_statistics(model), list(torch.rand(4, 3, 32, 32))


def test_bench_live_gives_a_line_for_each_path_that_the_board_has(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    fpga_rcnn.compile(*small_detector(), board=BOARD).save(path := tmp_path / "small.safetensors")
    assert main(["bench", str(path), "--live", "--json", "--board", BOARD]) == 0
    serial, ethernet = map(json.loads, capsys.readouterr().out.splitlines())
    assert (serial["path"], ethernet["path"]) == ("serial", "ethernet")
    assert 0 < serial["frames_per_second"] < ethernet["frames_per_second"]
    assert ethernet["frames_per_second"] < 1.01 * ethernet["core_frames_per_second"]
