from types import SimpleNamespace

import numpy as np
import pytest

from fpga_rcnn.driver import memory_test
from fpga_rcnn.driver.board import Board
from tests.sim.board.stand_in import emulated


class FaultyMemory:
    identity = SimpleNamespace(memory_bytes=32 << 20)

    def __init__(self, *, dead_address=0, stuck_high=0, bad_byte=None):
        self.cells = np.zeros(32 << 20, np.uint8)
        self.mask, self.stuck, self.bad_byte = ~dead_address, stuck_high, bad_byte

    def write(self, segments):
        for address, content in segments:
            words = np.frombuffer(content, "<u2") | self.stuck
            self.cells[np.arange(address, address + len(content)) & self.mask] = words.view("u1")
        if self.bad_byte is not None:
            self.cells[self.bad_byte] = 0

    def read(self, span):
        return self.cells[np.arange(span[0], sum(span)) & self.mask].tobytes()

    def missing(self, segments):
        return [s for s in segments if self.read((s.address, len(s.content))) != s.content]


def test_the_emulated_board_passes():
    with emulated() as port, Board(port, patience=60).connect() as board:
        assert memory_test.data_lines(board) is None
        assert memory_test.address_lines(board) is None
        assert memory_test.random_data(board, everywhere=False) is None


def test_stuck_data_lines_are_named():
    assert memory_test.data_lines(FaultyMemory(stuck_high=0x8004)) == "wrong bits on DQ2, DQ15"


@pytest.mark.parametrize(
    ("bit", "line"), [(3, "column bit 2"), (11, "bank bit 1"), (24, "row bit 12")]
)
def test_a_dead_address_line_is_named(bit, line):
    assert (
        memory_test.address_lines(FaultyMemory(dead_address=1 << bit)) == f"no effect from {line}"
    )


def test_a_bad_byte_is_named():
    found = memory_test.random_data(FaultyMemory(bad_byte=0x1FF_FFFF), everywhere=False)
    assert found.endswith("at 0x1ffffff and read 0x00")
