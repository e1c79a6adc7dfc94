"""The image is run on the RTL by the two hosts that come with it."""

import ast
import ctypes
import inspect
import json
import runpy
import subprocess

import numpy as np
import pytest
import torch
from PIL import Image

import fpga_rcnn
from boards.export import host as export_host
from compiler.job import Job, Segment, Span
from fpga_rcnn.cli import main
from fpga_rcnn.images.reading import read_image, sample_photo
from rtl.config import TARGETS
from rtl.io.axi.registers import REGISTERS
from sim.machine import Simulator
from tests.models import classifier, detector

BASE = 0x8_0000_3000
AXI = TARGETS["axi"]
EXPORTS = """
#include "rcnn_model.h"
void write_input(uint8_t *image, int n, uint8_t *tensor) { rcnn_write_input(image, n, tensor); }
void read_output(uint8_t *image, int n, uint8_t *tensor) { rcnn_read_output(image, n, tensor); }
int run(uint32_t *registers, uint64_t base) { return rcnn_run(registers, base); }
#ifdef RCNN_MOST_BOXES
int detect(struct rcnn_device *device, struct rcnn_picture *picture, struct rcnn_box *boxes)
{ return rcnn_detect(device, *picture, 0, boxes, RCNN_MOST_BOXES); }
#else
const float *scales(void) { return rcnn_outputs[0].meaning.scales; }
#endif
"""


class Buffer(np.ndarray):
    device_address = BASE

    def flush(self):
        pass

    invalidate = flush


class Board:
    """PYNQ's side of the core, over the fast simulator."""

    def __init__(self):
        self.words = np.zeros(64, np.uint32)
        self["identity"] = AXI.core.identity

    def __getitem__(self, name):
        return self.read(REGISTERS[name].offset)

    def __setitem__(self, name, value):
        self.words[REGISTERS[name].offset // 4] = value

    def allocate(self, shape, dtype):
        self.memory = np.zeros(shape, dtype).view(Buffer)
        return self.memory

    def read(self, offset):
        return int(self.words[offset // 4])

    def write(self, offset, value):
        self.words[offset // 4] = value
        if self["control"]:
            self.execute()

    def execute(self):
        assert (self["base_high"] << 32 | self["base_low"], self["control"]) == (BASE, 1)
        image, whole = Segment(0, self.memory.tobytes()), Span(0, self["size"])
        job = Job(target=AXI, resident=(), inputs=(image,), entry=self["entry"], outputs=(whole,))
        (after,), counters = Simulator(AXI).run(job)
        self.memory[:] = np.frombuffer(after, np.uint8)
        self["control"], self["interrupt"], self["cycles"] = 0, 1, counters.cycles


@pytest.fixture(scope="module", params=[classifier, detector])
def written(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")
    model = fpga_rcnn.compile(*request.param())
    model.save(folder / "model.safetensors")
    size = ["--size", "500x375"] if request.param is detector else []
    assert (
        main(["image", "--model", f"{folder}/model.safetensors", "--out", str(folder), *size]) == 0
    )
    layout = json.loads((folder / "layout.json").read_text())
    first = layout["inputs"][0]
    inputs = {first["name"]: torch.randint(256, first["shape"], dtype=torch.uint8)}
    if size:
        assert [feed["name"] for feed in layout["inputs"]] == ["image", "image_size"]
        assert (layout["picture"]["rows"], layout["picture"]["columns"]) == (64, 85)
        inputs = model.framing.inputs(torch.randint(256, (3, 375, 500), dtype=torch.uint8))
    (output,) = model.runner.run(inputs, "golden").outputs.values()
    assert output.any()
    return folder, layout, {name: value.numpy() for name, value in inputs.items()}, output.numpy()


def python_host(folder, board):
    return runpy.run_path(str(folder / "rcnn_host.py"))["Host"](folder, board, board.allocate)


def test_the_python_host_equals_golden(written):
    folder, _, inputs, expected = written
    host = python_host(folder, Board())
    (example,) = host.run().values()
    assert example.tobytes() == (folder / "expected.bin").read_bytes()
    (output,) = host.run(**inputs).values()
    assert np.array_equal(output, expected) and not np.array_equal(output, example)
    assert host.cycles > 0


def test_the_python_host_refuses_mistakes(written):
    folder, _, inputs, _ = written
    board = Board()
    host = python_host(folder, board)
    with pytest.raises(ValueError, match="must be uint8 of shape"):
        host.run(**{name: value[:, 1:] for name, value in inputs.items()})
    board["status"] = 0x40
    with pytest.raises(RuntimeError, match="0x40"):
        host.run()
    board["identity"] = 0
    with pytest.raises(RuntimeError, match="another core"):
        python_host(folder, board)


def c_host(folder, layout):
    (folder / "host.c").write_text(EXPORTS)
    strict = "-x c -std=c99 -Wall -Wextra -Wconversion -pedantic -Werror -shared -fPIC"
    subprocess.run(["c++", *strict.split(), "host.c", "-o", "host.so"], cwd=folder, check=True)
    host, board = ctypes.CDLL(str(folder / "host.so")), Board()
    image = board.allocate(layout["size"], np.uint8)
    image[:] = np.fromfile(folder / "image.bin", np.uint8)
    return host, board, image


def test_the_c_host_equals_golden(written):
    folder, layout, inputs, expected = written
    host, board, image = c_host(folder, layout)
    for index, feed in enumerate(layout["inputs"]):
        tensor = np.ascontiguousarray(inputs[feed["name"]])
        host.write_input(image.ctypes, index, tensor.ctypes)
    assert host.run(board.words.ctypes, ctypes.c_uint64(BASE + 8)) == -1
    assert host.run(board.words.ctypes, ctypes.c_uint64(BASE)) == 0
    board.execute()
    output = np.zeros(expected.shape, np.uint8)
    host.read_output(image.ctypes, 0, output.ctypes)
    assert np.array_equal(output, expected)
    if "picture" not in layout:
        host.scales.restype = ctypes.POINTER(ctypes.c_float)
        wanted = np.broadcast_to(layout["outputs"][0]["scale"], expected.shape)[:, 0, 0]
        assert host.scales()[: len(expected)] == wanted.tolist()


def c_boxes(folder, layout, pixels):
    host, board, image = c_host(folder, layout)
    # The stand-in registers never say busy, so the core runs when its results are asked for.
    finish = ctypes.CFUNCTYPE(None)(board.execute)
    addresses = board.words.ctypes.data, image.ctypes.data, BASE, 0
    device = np.array([*addresses, ctypes.cast(finish, ctypes.c_void_p).value], np.uint64)
    picture = np.array([(pixels.ctypes.data, pixels.shape[1], pixels.shape[0])], "u8,i4,i4")
    boxes = np.zeros(layout["outputs"][0]["shape"][2], "4f4,f4,i4")
    boxes = boxes[: host.detect(device.ctypes, picture.ctypes, boxes.ctypes)]
    return boxes["f0"], [layout["classes"][label] for label in boxes["f2"]], boxes["f1"]


@pytest.mark.parametrize("written", [detector], indirect=True)
def test_both_hosts_take_a_picture_and_give_the_detectors_boxes(written):
    folder, layout, _, _ = written
    model, host = fpga_rcnn.load(folder / "model.safetensors"), python_host(folder, Board())
    photo = read_image(sample_photo())
    small, large = photo.resize((96, 64)), photo.resize((500, 375))
    doubled = np.array(small).repeat(2, 0).repeat(2, 1)
    for picture, gain, (boxes, labels, scores) in (
        (large.resize((85, 64), Image.BILINEAR), [500 / 85, 375 / 64] * 2, host.detect(large, 0)),
        (small, 1, host.detect(small, 0)),
        (small, 1, c_boxes(folder, layout, np.array(small))),
        (small, 2, c_boxes(folder, layout, doubled)),
    ):
        wanted = model.detect(picture, "golden")
        assert labels == wanted.labels and labels and np.array_equal(scores, wanted.scores)
        assert np.allclose(boxes, wanted.boxes.numpy() * gain, atol=1e-3)
    with pytest.raises(ValueError, match=r"uint8 of \(height, width, 3\)"):
        host.detect(doubled / 255)


def test_the_python_host_needs_nothing_after_python_3_8():
    source = inspect.getsource(export_host)
    assert "from __future__ import annotations" in source
    calls = [
        node
        for node in ast.walk(ast.parse(source, feature_version=(3, 8)))
        if isinstance(node, ast.Call)
    ]
    assert "strict" not in {keyword.arg for call in calls for keyword in call.keywords}


def test_what_is_at_out_is_kept_unless_forced(written, capsys):
    folder = written[0]
    before = (folder / "image.bin").read_bytes()
    assert main(["image", "--out", str(folder)]) == 1
    assert "--force" in capsys.readouterr().err and (folder / "image.bin").read_bytes() == before


def test_a_tail_that_the_host_must_run_is_named(tmp_path, capsys):
    model = torch.nn.Sequential(torch.nn.Linear(9, 4), torch.nn.Softmax(1))
    fpga_rcnn.compile(model, torch.randn(32, 9)).save(tmp_path / "model.safetensors")
    (tmp_path / "layout.json").touch()
    assert (
        main(["image", f"--model={tmp_path}/model.safetensors", f"--out={tmp_path}", "--force"])
        == 0
    )
    assert "softmax" in capsys.readouterr().out
    assert json.loads((tmp_path / "layout.json").read_text())["tail"] == {"arithmetic": ["softmax"]}


@pytest.mark.parametrize("size", ["640", "0x480", "640x-1", "999999x1", ""])
def test_a_bad_size_is_named(size, capsys):
    assert main(["image", f"--size={size}"]) == 1
    assert "--size must be a width and a height" in capsys.readouterr().err
