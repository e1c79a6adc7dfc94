import torch
from torch import nn

import fpga_rcnn
from tests.models import Formula, with_statistics

LOUDNESS = torch.tensor([12.0] + [0.3] * 7).view(-1, 1, 1, 1)


def error(model, batch):
    found = fpga_rcnn.compile(model, batch).run(batch, "golden").output
    return (found - model(batch)).std() / model(batch).std()


def test_small_channels_survive_a_hardswish_beside_a_large_one():
    torch.manual_seed(0)
    model = with_statistics(
        nn.Sequential(nn.Conv2d(3, 8, 3), nn.Hardswish(), nn.Conv2d(8, 8, 3, groups=8))
    )
    model[0].weight *= LOUDNESS
    model[2].weight /= LOUDNESS
    assert error(model, torch.randn(8, 3, 16, 16)) < 0.04


def test_gates_that_are_nearly_shut_keep_their_levels():
    torch.manual_seed(0)
    model = Formula(
        lambda m, x: m.last(x * m.gate(x.mean((2, 3), keepdim=True)).sigmoid()),
        gate=nn.Conv2d(8, 8, 1),
        last=nn.Conv2d(8, 8, 1),
    )
    model, batch = with_statistics(model), torch.randn(8, 8, 16, 16)
    model.gate.bias.copy_(torch.tensor([3.0] + [-3.5] * 7))
    model.last.weight[:, 1:] *= 30
    assert error(model, batch) < 0.05


def test_a_large_link_does_not_coarsen_the_adds_before_it():
    def forward(m, x):
        small = m.first(x)
        return m.last(small + m.loud(small))

    torch.manual_seed(0)
    convolutions = {name: nn.Conv2d(8, 8, 1) for name in ("first", "loud", "last")}
    model, batch = with_statistics(Formula(forward, **convolutions)), torch.randn(8, 8, 16, 16)
    model.loud.weight *= 20
    assert error(model, batch) < 0.05
