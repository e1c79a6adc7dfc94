import pytest
import torch

from compiler.lowering.builder import STEPS
from compiler.ops.table import Table
from rtl.config import LARGE, MEDIUM
from rtl.table import TableEngine
from sim.cases.layers import pixels
from tests.rtl.engine_bench import Bench


@pytest.fixture
def op():
    torch.manual_seed(0)
    return Table(name="y", inputs=("x",), table=torch.randperm(256).to(torch.uint8))


@pytest.mark.parametrize("core", [LARGE, MEDIUM])
@pytest.mark.parametrize("columns", [1, 6])
def test_rings_and_gaps_equal_golden_under_stalls(core, columns, op):
    bench, source = (
        Bench(TableEngine(lanes=core.lanes), STEPS, core, stall=0.8),
        pixels(12, 8, columns),
    )
    assert torch.equal(bench.run(op, source, ring_rows=3), op.golden(source))


@pytest.mark.parametrize("core", [LARGE, MEDIUM])
def test_a_word_in_two_cycles(core, op):
    bench, source = Bench(TableEngine(lanes=core.lanes), STEPS, core), pixels(16, 10, 10)
    assert torch.equal(bench.run(op, source), op.golden(source))
    assert bench.cycles <= 64 + 2 * source.numel() // core.lanes + 25
