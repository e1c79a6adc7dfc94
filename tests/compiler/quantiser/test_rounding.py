import torch

from compiler.float_graph.layers import Convolution
from compiler.graph import Quantisation
from compiler.ops.convolution import Conv, Depthwise
from compiler.quantiser.rounding import round_convolution

UNIT = Quantisation(1.0, 0)


def test_rounding_beats_nearest_on_correlated_inputs_it_has_not_seen():
    torch.manual_seed(0)
    mixing = torch.rand(150, 4)
    seen, unseen = ((mixing @ torch.rand(4, 900) * 60).round().view(150, 30, 30) for _ in range(2))
    weight = torch.randn(16, 150, 1, 1) / 100
    layer = Convolution(name="c", inputs=("x",), weight=weight, bias=torch.randn(16))
    rounded = round_convolution(layer, [seen], [seen.byte()], UNIT, torch.ones(len(weight)))

    step = 0.5 ** rounded.shift.view(-1, 1, 1, 1).float()
    ours = torch.conv2d(unseen, rounded.weight * step, rounded.bias * step.flatten())
    nearest = torch.conv2d(unseen, (weight / step).round() * step, layer.bias)
    expected = layer.forward(unseen)
    assert (ours - expected).std((1, 2)).mean() < 0.5 * (nearest - expected).std((1, 2)).mean()
    assert (ours - expected).mean((1, 2)).abs().max() < 0.01
    assert rounded.weight.abs().amax((1, 2, 3)).min() >= 60


def test_dead_and_saturated_channels_fit_the_accumulator():
    weight = torch.tensor([0.0, 1e-12, 1e-12, 1.0]).view(4, 1, 1, 1)
    bias = torch.tensor([7.0, 1e9, -1e9, 0.0])
    source = torch.full((4, 2, 2), 9.0)
    for kind, groups, x in ((Depthwise, 4, source), (Conv, 1, source[:1])):
        layer = Convolution(name="c", inputs=("x",), weight=weight, bias=bias, groups=groups)
        rounded = round_convolution(layer, [x], [x.byte()], UNIT, torch.ones(len(weight)))
        op = kind(name="c", inputs=("x",), **rounded._asdict())
        assert op.golden(x.byte())[:, 0, 0].tolist() == [7, 255, 0, 9]


def test_noise_in_a_sparse_maps_background_does_not_lower_its_peaks():
    torch.manual_seed(0)
    real = torch.zeros(1, 60, 60).masked_fill(torch.rand(60, 60) < 0.2, 100)
    noisy = real.where(real > 0, torch.randint(10, real.shape)).byte()
    layer = Convolution(
        name="c", inputs=("x",), weight=torch.ones(1, 1, 1, 1), bias=torch.tensor([-20.0]), low=0
    )
    rounded = round_convolution(layer, [real], [noisy], UNIT, torch.ones(1))
    assert Conv(name="c", inputs=("x",), **rounded._asdict()).golden(noisy).max() == 80
