"""Whatever the boxes, mode, bins and stalls, every cell that the engine reads is in the map.

The map's place and strides are fixed, which spares the solver a product of two unknowns. Its rows,
columns and blocks are free, so the words around it are outside it.
"""

import pytest
from amaranth.hdl import Assert, Assume, Value

from rtl.isa.pool import MAX_MAP_ROWS
from rtl.pool import engine, fetcher
from rtl.pool.payloads import BIN, PATCH, TAP
from tests.formal.mutation import mutated
from tests.formal.proof import Proof

pytestmark = pytest.mark.tools

CORNER, BLOCK_STRIDE, ROW_STRIDE = 1000, 32, 128
DEPTH = fetcher.ADDRESS_LATENCY + 2


def hold_command(proof, command):
    proof.constant(Value.cast(command))
    source = command.source
    proof.m.d.comb += Assume(
        (source.address == CORNER)
        & (source.block_stride == BLOCK_STRIDE)
        & (source.row_stride == ROW_STRIDE)
        & (source.ring_size == 0)
        & (command.rows.cells <= MAX_MAP_ROWS)
        & (command.columns.cells <= BLOCK_STRIDE)
        & (command.blocks >= 1)
        & (command.blocks <= ROW_STRIDE // BLOCK_STRIDE)
    )


def in_map(command, address):
    offset = (address - CORNER)[: len(address)]
    row, block, column = (
        offset // ROW_STRIDE,
        offset % ROW_STRIDE // BLOCK_STRIDE,
        offset % BLOCK_STRIDE,
    )
    return (row < command.rows.cells) & (block < command.blocks) & (column < command.columns.cells)


def starts_a_block(command, address):
    offset = (address - CORNER)[: len(address)]
    return (offset % BLOCK_STRIDE == 0) & (offset // BLOCK_STRIDE < command.blocks)


def assert_if(proof, condition, claim):
    proof.m.d.comb += Assert(~condition | claim)


def reads_stay_inside():
    dut = engine.PoolEngine(lanes=8)
    proof, command = Proof(dut), dut.command.payload
    hold_command(proof, command)

    def allowed(request):
        request = fetcher.REQUEST(request)
        return request.padding | request.tag.box | in_map(command, request.address)

    request = fetcher.REQUEST(proof.inner("fetcher.request__payload"))
    is_cell = dut.read.address.valid & ~request.tag.box
    assert_if(proof, is_cell, in_map(command, dut.read.address.payload))

    # For the induction: the same holds at each place where a cell can wait.
    active, left = proof.inner("bins.active"), proof.inner("bins.block")
    current, waiting = (BIN(proof.inner(f"bins.{name}")) for name in ("current", "waiting"))
    patch, tap = PATCH(proof.inner("bins.patch")), TAP(proof.inner("cells.tap"))
    done_blocks = command.blocks - 2 - left
    assert_if(proof, active, (left >= -1) & (done_blocks >= 0))
    assert_if(proof, active, current.block == CORNER + done_blocks * BLOCK_STRIDE)
    assert_if(proof, proof.inner("bins.looking"), starts_a_block(command, waiting.block))
    assert_if(proof, proof.inner("bins.patch__valid"), starts_a_block(command, patch.bin.block))
    assert_if(proof, proof.inner("cells.tap__valid"), starts_a_block(command, tap.bin.block))
    assert_if(proof, proof.inner("fetcher.request__valid"), allowed(request.as_value()))

    queue = "fetcher.requests"
    head, tail = (proof.inner(f"{queue}.{name}") for name in ("read_address", "write_address"))
    stored, filled = (proof.inner(f"{queue}.{name}") for name in ("stored", "filled"))
    proof.m.d.comb += [
        Assert(stored <= fetcher.REQUEST_DEPTH),
        Assert((head + stored)[: len(tail)] == tail),
        Assert(filled == (stored != 0)),
    ]
    for n in range(fetcher.REQUEST_DEPTH):
        is_stored = (n - head)[: len(head)] < stored
        assert_if(proof, is_stored, allowed(proof.row(f"{queue}.ram.memory", n)))
    return proof


def test_reads_stay_inside_the_map(tmp_path):
    assert reads_stay_inside().holds(tmp_path, depth=DEPTH)


@pytest.mark.parametrize("axis", ["rows", "columns"])
def test_proof_finds_a_read_one_cell_outside(axis, tmp_path):
    """On the fetcher alone: the whole engine takes too many cycles to reach its first cell."""
    broken = mutated(fetcher, f"< command.{axis}.cells", f"<= command.{axis}.cells")
    for module, right in ((fetcher, True), (broken, False)):
        dut = module.Fetcher(general_layers=False)
        proof, request = Proof(dut), dut.request.payload
        hold_command(proof, dut.command)
        proof.m.d.comb += Assume(starts_a_block(dut.command, dut.tap.payload.bin.block))
        is_cell = dut.request.valid & ~request.padding & ~request.tag.box
        assert_if(proof, is_cell, in_map(dut.command, request.address))
        assert proof.holds(tmp_path, depth=DEPTH + 4, bounded=True) == right
