"""``fpga-rcnn live``, with the shipped detector and the emulated board's stand-in core."""

import json
import sys
from itertools import repeat

import numpy as np
import pytest
import torch

from boards import build
from compiler.box_lists import pack_boxes
from fpga_rcnn.cli import main
from fpga_rcnn.commands import live
from fpga_rcnn.driver.connection import Connection
from fpga_rcnn.live import LiveShow
from fpga_rcnn.models import SHIPPED_DETECTOR
from fpga_rcnn.models.loading import load_detector
from golden.boxes.suppression import Boxes
from sim.board.camera import Camera
from tests.sim.board import stand_in


@pytest.fixture(scope="module")
def shipped():
    return LiveShow(load_detector(SHIPPED_DETECTOR, stand_in.TARGET.name))


@pytest.fixture
def show(shipped, monkeypatch):
    """Schedules the detector only once."""
    monkeypatch.setattr(live, "LiveShow", lambda *_: shipped)
    return shipped


def test_the_camera_fills_the_top_of_the_input_and_only_the_rest_is_uploaded(shipped):
    staging = shipped.staging
    assert (staging.rows, staging.columns, staging.row_bytes) == (240, 320, 960)
    padding = bytes(shipped.blank["image"][:, 0, 0].tolist()) * 320 * 16
    assert all((place.input + 240 * 960, padding) in staging.segments for place in staging.places)


def test_a_missing_camera_is_named(show, capsys):
    with stand_in.emulated() as port:
        assert main(["live", "--device", port]) == 1
        assert main(["live", "--device", port, "--boxes"]) == 1
    assert ["no OV7670" in line for line in capsys.readouterr().err.splitlines()] == [True, False]


@pytest.mark.tools
def test_a_live_board_gives_its_boxes_in_the_cameras_pixels(show, capsys, monkeypatch):
    # The stand-in writes over its own program, and over no box list.
    monkeypatch.setattr(Connection, "missing", lambda *_: [])
    found = Boxes(
        torch.tensor([[16, 32, 160, 320]] * 2), torch.tensor([49152, 30000]), torch.tensor([15, 1])
    )
    length = show.staging.places[0].boxes.length
    content = pack_boxes(found, length // 16).permute(1, 2, 0).numpy().tobytes()
    lists = [(place.boxes.address, content) for place in show.staging.places]
    camera = Camera(repeat(np.zeros((480, 640, 3), np.uint8)))
    with stand_in.emulated(resident=lists, camera=camera) as port:
        assert main(["live", "--device", port]) == 0
        assert main(["live", "--device", port, "--boxes", "1"]) == 0
    line = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert line == {"frame": 1, "boxes": [[2, 4, 20, 40]], "labels": ["person"], "scores": [0.75]}


@pytest.mark.parametrize("answer", ["y", ""])
def test_flash_says_what_it_overwrites_before_it_writes(
    show, answer, tmp_path, monkeypatch, capsys
):
    loader = tmp_path / build.LOADER
    loader.write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\n')
    loader.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(build, "build", lambda name, board, out: out / "top.bit")
    monkeypatch.setattr(live, "find_board", lambda _: build.find_board("ulx3s-85f"))
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    warned = []
    monkeypatch.setattr(
        "builtins.input", lambda _: warned.append(capsys.readouterr().out) or answer
    )
    with stand_in.emulated() as port:
        assert main(["live", "--device", port, "--flash"]) == (answer != "y")
    assert "overwrites the board's flash" in warned[0]
    assert (tmp_path / "calls").exists() == (answer == "y")
    if answer:
        model, bitstream = (tmp_path / "calls").read_text().splitlines()
        assert model.startswith("--board ulx3s --write-flash --verify --offset 3145728 /")
        assert bitstream.endswith("/top.bit")
