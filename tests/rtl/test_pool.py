"""The engine alone. ``sim.check`` runs it inside the core, on many more cases."""

import pytest
import torch

from compiler.errors import UserError
from compiler.graph import Shape
from compiler.lowering.builder import STEPS
from compiler.ops.pool import MaxPool, RoiAlign, RoiPool, box_list
from golden.pool import bin_edges
from rtl.config import LARGE, SMALL
from rtl.pool import PoolEngine
from rtl.pool.float_edges import slips
from sim.cases.layers import pixels
from sim.cases.pool import AWKWARD_BOXES
from tests.rtl.engine_bench import Bench

AWKWARD = box_list((torch.tensor(AWKWARD_BOXES[:-1] * 2) * 16).round().long())


def bench(core, stall=0.0):
    torch.manual_seed(0)
    engine = PoolEngine(lanes=core.lanes, general_layers=core.general_layers)
    return Bench(engine, STEPS, core, stall=stall)


def roi(kind, **fields):
    return kind(name="y", inputs=("boxes", "x"), **{"size": (3, 2), "strides": (1,), **fields})


@pytest.mark.parametrize(("core", "kind"), [(SMALL, RoiPool), (LARGE, RoiAlign)])
def test_awkward_boxes_equal_golden_under_stalls(core, kind):
    engine, op, source = bench(core, 0.3), roi(kind, size=(2, 1), zero=99), pixels(9, 5, 5)
    assert torch.equal(engine.run(op, AWKWARD, source), op.golden(AWKWARD, source))


def test_windows_read_and_write_rings():
    engine, source = bench(LARGE, 0.3), pixels(20, 13, 5)
    op = MaxPool(name="y", inputs=("x",), kernel=(3, 3), stride=(2, 2), padding=(1, 1))
    assert torch.equal(engine.run(op, source, ring_rows=2), op.golden(source))


def test_a_word_a_cycle_across_bins_blocks_and_boxes():
    """The hardest case: at one cell a bin, each cycle also starts a bin and writes a word."""
    engine, op, source = bench(LARGE), roi(RoiPool, size=(7, 7), strides=(16,)), pixels(48, 9, 9)
    cells = torch.tensor([[1, 1, 7, 7], [0, 2, 6, 8], [3, 3, 3, 3], [0, 0, 8, 8]] * 4)
    boxes = box_list(cells * 256)
    assert torch.equal(engine.run(op, boxes, source), op.golden(boxes, source))
    starts, stops = bin_edges(cells[:, 0], cells[:, 2], 7, 9)
    words = 3 * int(((stops - starts).sum(1) ** 2).sum())
    assert words < engine.cycles <= words + len(cells) + 150


def test_fifty_lengths_slip():
    pairs = {(slip.bins, length) for slip, lengths in slips().items() for length in lengths}
    assert len(pairs) == 50
    assert {bins for bins, _ in pairs} == {7, 11, 13, 14, 15}


@pytest.mark.parametrize(
    "op", [roi(RoiAlign), MaxPool(name="y", inputs=("x",), kernel=(2, 2), stride=(2, 2))]
)
def test_the_smallest_core_refuses_general_layers(op):
    with pytest.raises(UserError, match=r"^y: this board's core has"):
        STEPS[type(op)](op, [], Shape(1, 1, 1), SMALL)
