"""The synthesised top, vendor cells and all, on the emulated board."""

import dataclasses
import inspect
import random

import pytest
import torch

from boards import flow
from boards.registry import find_board
from compiler.graph import Graph, Shape
from compiler.ops.pool import RoiPool
from compiler.ops.table import Table
from compiler.program import assemble
from fpga_rcnn.driver.board import Board
from rtl.isa.header import Engine
from sim.board.emulator import Emulator
from sim.board.top import Fpga
from sim.cases.boxes import rpn
from sim.cases.layers import conv, depthwise, pixels
from tests.boards import ecp5_netlist


def every_engine():
    rng = random.Random(0)
    torch.manual_seed(0)
    _, proposals, inputs = rpn(rng, [(2, 2)], 3, top_k=8, limit=4)
    (boxes,) = proposals.outputs
    ops = (
        *proposals.ops,
        conv(rng, "mixed", ("x",), (8, 12, 1, 3), padding=(1, 1, 0, 0)),
        depthwise(rng, "filtered", "mixed", (8, 3, 3)),
        Table(name="mapped", inputs=("filtered",), table=torch.randperm(256).to(torch.uint8)),
        RoiPool(name="pooled", inputs=(boxes, "mapped"), size=(2, 2), strides=(32,)),
    )
    inputs = {**inputs, "x": pixels(12, 4, 6)}
    outputs = "mapped", boxes, "pooled"
    return Graph(inputs=tuple(inputs), ops=ops, outputs=outputs, quantisation={}), inputs


@pytest.mark.tools
def test_a_program_on_every_engine_equals_golden():
    smallest = find_board("ulx3s-25f")
    core = dataclasses.replace(smallest.target.core, general_layers=True, winograd=True)
    target = dataclasses.replace(smallest.target, core=core)
    board = dataclasses.replace(smallest, target=target)
    graph, inputs = every_engine()
    program = assemble(graph, {name: Shape(*x.shape) for name, x in inputs.items()}, target)
    job = program.job(inputs)

    netlist = flow.synthesise_core(board) / flow.NETLIST
    key = repr((netlist, inspect.getsource(ecp5_netlist)))
    fpga = Fpga(lambda: ecp5_netlist.Netlist(netlist), key, board.clocks)
    emulator = Emulator(fpga, resident=(*job.resident, *job.inputs), real_baud=True)
    with emulator.running() as port, Board(port, patience=600).connect() as connection:
        connection.require(target)
        counters = connection.execute(job.entry)
        outputs = [connection.read(span) for span in job.outputs]

    graph.verify(inputs, program.read(outputs))
    assert all(counters.busy[engine] for engine in Engine)
