"""The core as a whole: faults, resets, long use, and the rates that its engines sustain."""

import random

import pytest
import torch

from compiler.errors import HardwareError
from compiler.graph import Shape
from compiler.job import Job, Segment
from compiler.program import assemble
from rtl.config import TARGETS
from rtl.isa.encoding import encode_end, encode_run, encode_wait
from rtl.isa.header import Engine
from rtl.isa.transfer import TRANSFER
from sim.cases import Case
from sim.cases.core import inverted_residual
from sim.cases.layers import conv, depthwise, pixels
from sim.check import cases_of, run_case
from sim.machine import Simulator

TARGET = TARGETS["axi"]
LAST_BEAT = TARGET.memory.size_bytes // 8 - 1


@pytest.fixture(scope="module")
def machine():
    return Simulator(TARGET, stall_seed=7)


def block(seed):
    torch.manual_seed(seed)
    ops = inverted_residual(random.Random(seed), "y", "x", (20, 40, 20))
    return Case.of("block", *ops, x=pixels(20, 6, 7))


def program_of(case):
    shapes = {name: Shape(*value.shape) for name, value in case.inputs.items()}
    return assemble(case.graph, shapes, TARGET)


def move(engine, **fields):
    return encode_run(engine, TRANSFER, {"memory_address": 4096, "words": 90, "runs": 1} | fields)


@pytest.mark.parametrize(
    ("code", "status"),
    [
        (bytes(4), "BAD_INSTRUCTION"),
        (b"\xff" * 4, "BAD_INSTRUCTION"),
        (encode_wait(Engine.LOAD, 7, 0), "BAD_INSTRUCTION"),
        (move(Engine.STORE) + move(Engine.LOAD) + bytes(4), "BAD_INSTRUCTION"),
        (move(Engine.LOAD, scratchpad_address=TARGET.core.scratchpad_words - 89), "SCRATCHPAD"),
        (move(Engine.STORE, scratchpad_address=TARGET.core.scratchpad_words - 1), "SCRATCHPAD"),
        (move(Engine.LOAD, memory_address=LAST_BEAT - 1), "MEMORY_RANGE"),
        (move(Engine.STORE, memory_address=LAST_BEAT + 1), "MEMORY_RANGE"),
        (encode_wait(Engine.STORE, Engine.LOAD, 1), "DEADLOCK"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_stops_the_core_and_the_next_program_runs(machine, code, status):
    resident = (Segment(0, code + encode_end()),)
    with pytest.raises(HardwareError, match=status):
        machine.run(Job(target=TARGET, resident=resident, inputs=(), entry=0, outputs=()))
    assert run_case(block(0), TARGET, machine)


def test_a_hundred_programs_run_back_to_back(machine):
    modules = "depthwise", "pointwise", "anchors", "roi_pool", "nms", "table"
    cases = [case for module in modules for case in cases_of(module, TARGET, 5)]
    small = [case for case in cases if program_of(case).cycles < 4000]
    for case in random.Random(0).sample(small, 100):
        assert run_case(case, TARGET, machine)


@pytest.mark.parametrize("cycles", [40, 300, 700, 1100])
def test_a_reset_in_mid_frame_leaves_nothing_behind(machine, cycles):
    case = block(cycles)
    machine.start(program_of(case).job(case.inputs))
    assert machine.advance(cycles) is None
    machine.reset()
    assert run_case(block(1), TARGET, machine)


def busy_cycles(case, engine):
    _, counters = program_of(case).run(Simulator(TARGET), case.inputs)
    assert 0 < counters.busy[engine] + counters.stalled[engine] <= counters.cycles
    assert counters.busy[Engine.BOXES] == 0
    return counters.busy[engine]


def test_the_array_sustains_nearly_256_macs_a_cycle():
    op = conv(random.Random(0), "y", ("x",), (256, 256, 1, 1))
    cycles = busy_cycles(Case.of("", op, x=pixels(256, 14, 14)), Engine.POINTWISE)
    assert 240 < 256 * 256 * 14 * 14 / cycles <= 256


def test_the_depthwise_engine_sustains_36_macs_a_cycle():
    op = depthwise(random.Random(0), "y", "x", (64, 3, 3))
    cycles = busy_cycles(Case.of("", op, x=pixels(64, 28, 28)), Engine.DEPTHWISE)
    assert 36 < 64 * 9 * 28 * 28 / cycles <= 48
