import pytest
import torch

from compiler.graph import Shape
from compiler.lowering.pixels import Patches
from tests.compiler.graphs import Builder


@pytest.mark.parametrize(
    ("channels", "kernel", "stride", "patch"),
    [
        (3, 3, 2, (2, 2)),
        (3, 7, 2, (2, 2)),
        (3, 3, 1, (1, 3)),
        (3, 11, 4, (4, 4)),
        (3, 2, 5, (2, 2)),
        (1, (10, 4), 2, (2, 4)),
    ],
)
def test_patches_give_the_same_sums(channels, kernel, stride, patch):
    net = Builder(channels, 23, 18)
    net.conv("x", 5, kernel, stride=stride, channel_zeros=(124, 116, 104)[:channels])
    (op,), picture = net.ops, net.inputs["x"]
    patches = Patches.best(op, lanes=16)
    arranged = patches.arrange(picture)
    assert (patches.height, patches.width) == patch
    assert arranged.shape == patches.shape(Shape(*picture.shape))
    assert torch.equal(patches.convolution("patches").golden(arranged), op.golden(picture))
