import pytest

from compiler.lowering.pixels import Picture, read_patches
from compiler.program import assemble
from rtl.config import TARGETS
from tests.compiler.graphs import Builder
from tests.compiler.interpreter import Interpreter


def test_a_picture_is_plain_rows_padded_to_whole_beats():
    net = Builder(3, 2, 5)
    net.conv("x", 5, 3, stride=2)
    program = assemble(net.graph(), net.input_shapes, TARGETS["axi"])
    (segment,) = program.job(net.inputs).inputs
    rows = net.inputs["x"].permute(1, 2, 0).numpy()
    assert segment.content == b"".join(row.tobytes() + b"\0" for row in rows)


@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "tiles"),
    [
        ((3, 23, 18), 3, 2, 3),
        ((3, 23, 18), 7, 2, 14),
        ((3, 23, 18), 3, 1, 3),
        ((3, 23, 18), 11, 4, 33),
        ((3, 23, 18), 2, 5, 2),
        ((1, 23, 18), (10, 4), 2, 10),
        ((2, 1, 900), (1, 400), 160, 50),
        ((1, 1, 784), (1, 784), 1, 49),
        ((3, 32, 32), 32, 1, 224),
    ],
)
def test_a_word_holds_several_kernel_columns(shape, kernel, stride, tiles):
    net = Builder(*shape)
    zeros, padding = (124, 116, 104)[: shape[0]], (stride // 2, stride // 2, 0, 0)
    net.conv("x", 5, kernel, stride=stride, channel_zeros=zeros, padding=padding)
    assert read_patches(net.ops[0], Picture(*shape), lanes=16)[2].taps == tiles
    for target in (TARGETS["axi"], TARGETS["ulx3s-25f"]):
        program = assemble(net.graph(), net.input_shapes, target)
        net.graph().verify(net.inputs, program.run(Interpreter(), net.inputs)[0])
