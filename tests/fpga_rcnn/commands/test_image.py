"""The image is run on the RTL by the two hosts that come with it."""

import ctypes
import json
import runpy
import subprocess

import numpy as np
import pytest
import torch

import fpga_rcnn
from compiler.job import Job, Segment, Span
from fpga_rcnn.cli import main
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


def test_the_c_host_equals_golden(written):
    folder, layout, inputs, expected = written
    (folder / "host.c").write_text(EXPORTS)
    strict = "-x c -std=c99 -Wall -Wextra -Wconversion -pedantic -Werror -shared -fPIC"
    subprocess.run(["c++", *strict.split(), "host.c", "-o", "host.so"], cwd=folder, check=True)
    host, board = ctypes.CDLL(str(folder / "host.so")), Board()
    image = board.allocate(layout["size"], np.uint8)
    image[:] = np.fromfile(folder / "image.bin", np.uint8)
    for index, feed in enumerate(layout["inputs"]):
        tensor = np.ascontiguousarray(inputs[feed["name"]])
        host.write_input(image.ctypes, index, tensor.ctypes)
    assert host.run(board.words.ctypes, ctypes.c_uint64(BASE + 8)) == -1
    assert host.run(board.words.ctypes, ctypes.c_uint64(BASE)) == 0
    board.execute()
    output = np.zeros(expected.shape, np.uint8)
    host.read_output(image.ctypes, 0, output.ctypes)
    assert np.array_equal(output, expected)


@pytest.mark.parametrize("size", ["640", "0x480", "640x-1", "999999x1", ""])
def test_a_bad_size_is_named(size, capsys):
    assert main(["image", f"--size={size}"]) == 1
    assert "--size must be a width and a height" in capsys.readouterr().err
