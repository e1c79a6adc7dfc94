from dataclasses import replace

import pytest
import torch

from compiler.errors import UserError
from compiler.ops.moves import Concat
from compiler.program import assemble
from rtl.config import TARGETS
from rtl.isa.header import Engine
from sim.machine import Simulator
from tests.compiler.graphs import Builder, gated_graph, mobilenet, modern_graph, random_graph, yolo
from tests.compiler.interpreter import Interpreter

AXI, LARGE, MEDIUM, SMALL = (TARGETS[n] for n in ("axi", "ulx3s-85f", "ulx3s-45f", "ulx3s-25f"))


def shrunk(target, words, **changes):
    core = replace(target.core, scratchpad_bytes=words * target.core.lanes, **changes)
    return replace(target, core=core)


def check(net, target, *outputs, machine=None):
    graph = net.graph(*outputs)
    program = assemble(graph, net.input_shapes, target)
    results, counters = program.run(machine or Interpreter(), net.inputs)
    graph.verify(net.inputs, results)
    return program, counters


@pytest.mark.parametrize("seed", range(36))
@pytest.mark.parametrize("make", [random_graph, modern_graph, gated_graph])
def test_random_graphs_on_cramped_cores(make, seed):
    net, outputs = make(seed)
    target = shrunk(
        (AXI, MEDIUM, LARGE, MEDIUM)[seed % 4],
        1024 << seed % 3,
        accumulator_pixels=512 if seed % 5 else 16,
    )
    check(net, target, *outputs, machine=Interpreter(seed))


@pytest.mark.parametrize("target", [AXI, SMALL], ids=lambda target: target.name)
@pytest.mark.parametrize(
    ("shape", "kernel"),
    [((9000, 2, 16), 1), ((300, 7, 7), 7), ((9, 17, 31), (17, 31)), ((200, 2, 530), (1, 3))],
    ids=["long sum", "flatten", "kernel past the instruction", "wider than the accumulators"],
)
def test_sums_that_must_be_split(target, shape, kernel):
    net = Builder(*shape)
    net.conv("x", 18, kernel, padding=(0, 0, 0, 0))
    program, _ = check(net, shrunk(target, 4096))
    assert any(task.partial for task in program.tasks)


@pytest.mark.parametrize("shape", [(900, 2, 16), (300, 6, 6), (40, 30, 26), (20, 2, 512)], ids=str)
def test_rows_of_an_even_length_run_in_pairs(shape):
    net = Builder(*shape)
    net.conv("x", 70, 3, curved=True)
    program, _ = check(net, shrunk(AXI, 8192))
    assert any(c.fields.get("in_pairs") for task in program.tasks for c in task.commands())


def test_a_bias_too_large_for_odd_columns_is_still_right():
    net = Builder(20, 3, 4)
    bias, shift = torch.tensor([-(1 << 29), 1 << 29]).int(), torch.tensor([15, 15]).byte()
    net.conv("x", 2, 3, bias=bias, shift=shift)
    check(net, AXI)


def test_a_streamed_input_serves_several_blocks_of_outputs():
    net = Builder(3000, 2, 16)
    net.conv("x", 128, curved=True)
    program, _ = check(net, shrunk(LARGE, 2048))
    assert program.bytes_moved < 2 * 3000 * 128 + 3 * net.inputs["x"].numel()


def test_sums_that_outgrow_the_accumulators_wait_in_the_scratchpad(machine):
    net = Builder(1400, 3, 16)
    net.conv("x", 160, 1, net.conv("x", 160, groups=20), curved=True)
    program, _ = check(net, shrunk(LARGE, 4096, accumulator_pixels=96), machine=machine)
    assert any(c.fields.get("bytewise") for task in program.tasks for c in task.commands())


def test_a_squeeze_averages_its_map_on_the_way_to_memory():
    net = Builder(16, 12, 12)
    x = net.depthwise(net.conv("x", 320))
    net.conv(net.excite(x), 16)
    program, _ = check(net, shrunk(LARGE, 2048))
    loaded = [t.reads[0] for t in program.tasks if t.engine is Engine.LOAD]
    assert sum(a.runs.total for a in loaded if not a.buffer.constant) < 1.5 * 20 * 12 * 12


def moved_words(program):
    """Of values, through the memory port."""
    moves = [t.reads[0] for t in program.tasks if t.engine in (Engine.LOAD, Engine.STORE)]
    return sum(access.runs.total for access in moves if not access.buffer.constant)


@pytest.fixture(params=["interpreter", "rtl"])
def machine(request):
    """Either runs a program that was made for a smaller scratchpad than the 85F's."""
    return Interpreter() if request.param == "interpreter" else Simulator(LARGE, stall_seed=1)


def test_part_of_a_map_too_large_for_the_chip_stays_on_it(machine):
    net = Builder(16, 16, 16)
    net.conv(net.excite(net.depthwise(net.conv("x", 288))), 16)
    program, _ = check(net, shrunk(LARGE, 4096), machine=machine)
    assert moved_words(program) < 2 * 256 + 1.4 * 18 * 256


def test_a_gated_map_that_is_cheap_to_make_is_made_twice_from_the_same_weights(machine):
    net = Builder(16, 48, 48)
    net.conv(net.excite(net.depthwise(net.conv("x", 96, curved=True)), by_rows=True), 16)
    program, _ = check(net, shrunk(LARGE, 4096), machine=machine)
    assert moved_words(program) <= 3 * 48 * 48
    small = assemble(net.graph(), {"x": (16, 4, 4)}, LARGE)
    assert len(program.layers) == len(small.layers) + 2
    assert program.resident[0] == small.resident[0]


@pytest.mark.parametrize("target", [LARGE, SMALL], ids=lambda target: target.name)
@pytest.mark.parametrize("shape", [(20, 600, 3), (9, 40, 70)], ids=str)
def test_each_row_is_averaged_band_by_band(target, shape):
    net = Builder(*shape)
    net.average(net.conv("x", 24), by_row=True)
    check(net, shrunk(target, 2048))


def test_a_sum_takes_the_place_of_its_residual(machine):
    net = Builder(16, 16, 16)
    x = net.conv("x", 160)
    for _ in range(3):
        x = net.conv(net.conv(x, 16), 160, 1, x)
    net.conv(net.excite(x), 16)
    program, _ = check(net, shrunk(LARGE, 4096), machine=machine)
    assert moved_words(program) == 2 * 256
    assert Engine.TABLE not in {task.engine for task in program.tasks}


def test_a_squeeze_starts_its_linear_layer_before_the_last_average(machine):
    net = Builder(16, 10, 10)
    net.conv(net.excite(net.depthwise(net.conv("x", 400), 5, curved=True), hidden=60), 16)
    program, _ = check(net, shrunk(LARGE, 3400), machine=machine)
    _, depthwise, _, linear, *_ = program.layers
    assert linear.start < depthwise.end / 2


def test_an_idle_array_helps_with_a_depthwise_layer(machine):
    net = Builder(16, 200, 30)
    net.conv(net.depthwise(net.depthwise(net.conv("x", 64)), stride=2, curved=True), 16)
    program, _ = check(net, LARGE, machine=machine)
    alone = sum(step.cycles(step.result.whole) for step in program.network.steps[1:3])
    assert program.cycles < alone


def test_yolo_copies_no_concatenation_and_keeps_the_array_busy():
    net, outputs = yolo(classes=1)
    program = assemble(net.graph(*outputs), net.input_shapes, LARGE)
    assert [layer.engine for layer in program.layers].count(Engine.DEPTHWISE) == 2
    assert program.cycles < 4_220_000


@pytest.mark.parametrize("target", [LARGE, SMALL], ids=lambda target: target.name)
def test_a_linear_layer_reads_a_map_larger_than_the_scratchpad(target):
    net = Builder(20, 40, 40)
    net.conv(net.conv("x", 24), 3, 40, padding=(0, 0, 0, 0))
    check(net, shrunk(target, 2048))


def test_dilations_and_groups_multiply_no_zeros():
    def cycles(channels, **fields):
        net = Builder(channels, 40, 40)
        net.conv("x", channels, 3, **fields)
        return assemble(net.graph(), net.input_shapes, MEDIUM).layers[0].busy

    assert cycles(32, dilation=36) == pytest.approx(cycles(32), rel=0.05)
    assert cycles(128, groups=4) == pytest.approx(4 * cycles(32), rel=0.05)


def test_a_core_with_no_depthwise_engine_uses_its_array():
    net = Builder(11, 9, 70)
    net.average(net.bottleneck("x", 11, 2, kernel=5))
    program, _ = check(net, SMALL)
    assert {layer.engine for layer in program.layers} == {Engine.POINTWISE}


def test_an_input_may_be_an_output_and_unused_layers_are_left_out():
    net = Builder(5, 3, 3)
    net.conv("x", 4)
    program, _ = check(net, AXI, "x", net.depthwise("x"))
    assert [layer.name for layer in program.layers] == ["layer1"]


def test_a_run_reads_and_writes_only_its_own_slot():
    net = Builder(3, 40, 21)
    net.bottleneck(net.conv("x", 24, 3), 24)
    graph, machine = net.graph(), Interpreter()
    program = assemble(graph, net.input_shapes, shrunk(AXI, 1024), slots=3)
    outputs, _ = machine.run(program.job(net.inputs, slot=1))
    graph.verify(net.inputs, program.read(outputs))
    noise = Interpreter()
    noise.run(program.job({"x": ~net.inputs["x"]}, slot=1))
    for slot in program.slots[::2]:
        for at, length in (*slot.inputs.values(), *slot.outputs):
            assert (machine.memory[at : at + length] == noise.memory[at : at + length]).all()


def test_weights_are_the_same_at_every_size():
    graph = mobilenet(32).graph()
    small, large = (assemble(graph, {"x": (3, *size)}, LARGE) for size in ((32, 32), (96, 128)))
    assert small.resident[0] == large.resident[0]
    assert len(small.resident[0].content) > 3_400_000


@pytest.mark.parametrize(("target", "cycles"), [(AXI, 1_400_000), (LARGE, 2_400_000)])
def test_mobilenet_keeps_its_expanded_maps_on_chip(target, cycles):
    net = mobilenet()
    program = assemble(net.graph(), net.input_shapes, target)
    assert program.cycles < cycles
    assert program.bytes_moved < len(program.resident[0].content) + 700_000
    assert sum(layer.cycles for layer in program.layers) == program.cycles


@pytest.mark.parametrize("target", [AXI, LARGE], ids=lambda target: target.name)
def test_estimate_is_near_the_rtl(target):
    net = Builder(3, 64, 64)
    x = net.bottleneck(net.conv("x", 16, 3, stride=2), 24, stride=2)
    net.conv(net.average(net.bottleneck(net.bottleneck(x, 24), 64, kernel=5)), 100)
    program, counters = check(net, target, machine=Simulator(target))
    assert program.cycles == pytest.approx(counters.cycles, rel=0.1)


def test_ten_times_the_rows_take_ten_times_the_tasks():
    def tasks(rows):
        net = Builder(24, rows, 56)
        net.bottleneck("x", 24)
        return len(assemble(net.graph(), net.input_shapes, LARGE).tasks)

    assert tasks(1000) < 11 * tasks(100)


@pytest.mark.parametrize(
    ("shape", "layers", "message"),
    [
        ((64, 3, 4000), lambda net: net.add(Concat, "x", "x"), "layer0: too large .* on-chip"),
        ((8, 99, 9), lambda net: net.conv("x", 8, stride=64), "layer0: strides .* at most 63"),
        ((8, 9, 9), lambda net: net.conv("x", 8, padding=(128,) * 4), "layer0: padding .* 127"),
        (
            (8, 20, 20),
            lambda net: net.depthwise("x", 17),
            "layer0: a depthwise kernel .* at most 15",
        ),
        ((8, 999, 999), lambda net: net.conv("x", 64), "has 32 MB; its largest layer is layer0"),
    ],
)
def test_what_cannot_run_is_refused_by_name(shape, layers, message):
    net = Builder(*shape)
    layers(net)
    with pytest.raises(UserError, match=message):
        assemble(net.graph(), net.input_shapes, LARGE)


def test_a_missing_unit_is_refused_by_name():
    net = Builder(8, 2, 2)
    net.excite("x")
    with pytest.raises(UserError, match="layer2: this board's core has no depthwise unit"):
        assemble(net.graph(), net.input_shapes, SMALL)


def test_a_curve_is_refused_by_a_core_with_none():
    net = Builder(8, 2, 2)
    net.conv("x", 8, curved=True)
    with pytest.raises(UserError, match="layer0: this board's core has no activations but ReLU"):
        assemble(net.graph(), net.input_shapes, SMALL)


def test_an_input_of_the_wrong_size_is_refused():
    net = Builder(8, 2, 2)
    net.conv("x", 8)
    with pytest.raises(UserError, match=r"x must be uint8 of shape \(8, 2, 2\)"):
        assemble(net.graph(), net.input_shapes, AXI).job({"x": torch.zeros(8, 2, 3).byte()})
