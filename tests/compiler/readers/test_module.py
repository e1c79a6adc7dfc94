import random

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, prune
from torchvision.ops import FrozenBatchNorm2d, SqueezeExcitation

import fpga_rcnn
from compiler.errors import UserError
from compiler.readers import for_inference, read_module
from tests.models import Formula, with_statistics

MAP = (4, 7, 6)


def conv(kernel=1, **options):
    return nn.Conv2d(4, 4, kernel, **options)


def chain(*layers):
    return nn.Sequential(*layers)


def between(function, channels=4):
    """``function`` of one convolution's result, read by another."""
    return Formula(lambda m, x: m.b(function(m.a(x))), a=conv(), b=nn.Conv2d(channels, 4, 1))


def through_view(y):
    y.view(y.shape).clamp_(min=0.5)
    return y


def through_slice(y):
    y[:, 1:3] *= 2
    y.detach()[:, 0] = y[:, 3]
    y[:, 2].zero_()
    return y


def by_mask(y):
    y[y < 0.2] = 0
    return y


def into_constant(y):
    out = y.new_zeros(1, 6, 7, 6)
    out[:, 1:5] += y
    return out


def through_alias(m, x):
    y = m.a(x)
    alias = y.flatten(2)
    y.relu_()
    return m.b(alias.view(y.shape))


def focus(y):
    return torch.cat([y[..., r::2, c::2] for r in (0, 1) for c in (0, 1)], 1)


def last(function):
    return lambda y: function(y.permute(0, 2, 3, 1).contiguous()).permute(0, 3, 1, 2)


# Each case is a model, its input's sizes, and how many layers are left after fusion.
torch.manual_seed(3)  # The layers below keep the biases that they are made with.
SUPPORTED = {
    "norm and relu": (chain(conv(3), nn.BatchNorm2d(4), nn.ReLU6(inplace=True)), MAP, 1),
    "frozen norm": (chain(conv(3, groups=4), FrozenBatchNorm2d(4), nn.Dropout()), MAP, 1),
    "norm after relu": (chain(conv(), nn.ReLU(), nn.BatchNorm2d(4), nn.ReLU()), MAP, 2),
    "two clamps": (chain(conv(), nn.Hardtanh(-1, 0.5), nn.Hardtanh(0.1, 2)), MAP, 1),
    "same padding": (conv((2, 5), padding="same"), MAP, 1),
    "added padding": (chain(nn.ZeroPad2d((0, 1, 2, 0)), conv(3, stride=2, padding=1)), MAP, 1),
    "patches": (conv(3, stride=3), MAP, 1),
    "residual": (Formula(lambda m, x: (x + m.a(x)).relu(), a=conv()), MAP, 1),
    "late residual": (Formula(lambda m, x: m.a(x) + m.b(x).relu(), a=conv(), b=conv()), MAP, 2),
    "depthwise residual": (Formula(lambda m, x: x + m.a(x), a=conv(groups=4)), MAP, 2),
    "doubled": (Formula(lambda m, x: (y := m.a(x)) + y, a=conv()), MAP, 1),
    "norm after add": (
        Formula(lambda m, x: m.n(x + m.a(x)), a=conv(), n=nn.BatchNorm2d(4)),
        MAP,
        2,
    ),
    "tapped": (Formula(lambda m, x: (y := m.a(x)).relu() + y.sigmoid(), a=conv()), MAP, 2),
    "constants": (Formula(lambda m, x: (m.a(x) - 0.5) / 3 * 2, a=conv()), MAP, 1),
    "odd upsample": (
        Formula(lambda m, x: functional.interpolate(m.a(x), (7, 6)) + x, a=conv(stride=2)),
        MAP,
        2,
    ),
    "excitation": (SqueezeExcitation(4, 2, nn.SiLU, nn.Hardsigmoid), MAP, 4),
    "expanded gate": (
        Formula(
            lambda m, x: x * m.a(x.mean((2, 3))).sigmoid().view(-1, 4, 1, 1).expand_as(x),
            a=nn.Linear(4, 4),
        ),
        MAP,
        3,
    ),
    "written-out swish": (Formula(lambda m, x: x * x.sigmoid()), MAP, 1),
    "joined twice": (
        Formula(
            lambda m, x: m.b(torch.cat([y := m.a(x), y, x], 1)), a=conv(), b=nn.Conv2d(12, 2, 1)
        ),
        MAP,
        4,
    ),
    "pools": (chain(nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(2, 1), nn.AvgPool2d((3, 2))), MAP, 3),
    "flatten": (chain(nn.Flatten(), nn.Linear(168, 3), nn.BatchNorm1d(3)), MAP, 1),
    "sequence": (chain(nn.Conv1d(4, 5, 3, 2, 1), nn.AdaptiveAvgPool1d(1)), (4, 9), 2),
    "features": (chain(nn.Linear(6, 5), nn.LeakyReLU(0.2)), (6,), 1),
    "nothing": (nn.Identity(), MAP, 1),
    "write through a view": (between(through_view), MAP, 2),
    "write through a slice": (between(through_slice), MAP, None),
    "write into a constant": (between(into_constant, 6), MAP, None),
    "write behind an alias": (Formula(through_alias, a=conv(), b=conv()), MAP, 2),
    "hardswish written out": (between(lambda y: y * functional.relu6(y + 3) / 6), MAP, 2),
    "gelu written out": (between(lambda y: y / 2 * (1 + torch.erf(y / 2**0.5))), MAP, 2),
    "mish written out": (between(lambda y: y * torch.tanh(torch.log1p(y.exp()))), MAP, 2),
    "leaky by where": (between(lambda y: torch.where(y > 0, y, y / 10)), MAP, 2),
    "relu by a mask": (between(lambda y: y * (y > 0).float()), MAP, 2),
    "relu by max": (between(lambda y: torch.max(y, torch.zeros_like(y))), MAP, 2),
    "clip and float": (between(lambda y: y.float().clip(0, 6).double().float()), MAP, 2),
    "scaled before a curve": (between(lambda y: functional.silu(2 * y + 1)), MAP, 2),
    "write by a mask": (between(by_mask), MAP, 3),
    "staircase": (between(lambda y: y + y // 2), MAP, 3),
    "logarithm": (between(lambda y: (y.abs() + 2).log()), MAP, 3),
    "max over a sequence": (Formula(lambda m, x: x.max(2).values), (4, 40), 2),
    "square": (between(lambda y: y * y), MAP, 3),
    "tanh": (between(torch.tanh), MAP, 3),
    "prelu": (chain(conv(), nn.PReLU(), conv()), MAP, 2),
    "curve then residual": (Formula(lambda m, x: x + functional.silu(m.a(x)), a=conv()), MAP, 1),
    "difference": (Formula(lambda m, x: (1 - m.a(x)) - x, a=conv()), MAP, None),
    "product": (Formula(lambda m, x: m.a(x) * m.b(x).tanh(), a=conv(), b=conv()), MAP, 3),
    "one-channel gate": (
        Formula(lambda m, x: x * m.a(x).sigmoid(), a=nn.Conv2d(4, 1, 1)),
        MAP,
        None,
    ),
    "added mean": (between(lambda y: y + y.mean((2, 3), keepdim=True)), MAP, None),
    "chunk": (between(lambda y: y.chunk(2, 1)[1].relu(), 2), MAP, 4),
    "shuffle": (between(lambda y: y.view(1, 2, 2, 7, 6).transpose(1, 2).flatten(1, 2)), MAP, 3),
    "shuffle module": (chain(conv(), nn.ChannelShuffle(2), conv(3, groups=4)), MAP, 3),
    "space to depth": (between(focus, 16), (4, 8, 6), 3),
    "pixel unshuffle": (between(nn.PixelUnshuffle(2), 16), (4, 8, 6), 3),
    "pixel shuffle": (between(nn.PixelShuffle(2), 1), MAP, 7),
    "crop": (between(lambda y: y[..., 1:-2, 2:]), MAP, 3),
    "large crop": (between(lambda y: y[..., 17:, :-9]), (4, 20, 12), 5),
    "tripled": (between(nn.Upsample(scale_factor=3)), MAP, 3),
    "bilinear": (between(nn.Upsample(scale_factor=(2, 3), mode="bilinear")), MAP, None),
    "padded pool": (chain(nn.ZeroPad2d((0, 1, 0, 1)), nn.MaxPool2d(2, 1)), MAP, 2),
    "pool padded at the end": (
        chain(nn.ConstantPad2d((0, 1, 0, 1), -torch.inf), nn.MaxPool2d(2, 1), conv()),
        MAP,
        3,
    ),
    "dilated": (conv(3, dilation=2, padding=2), MAP, 1),
    "grouped": (conv(3, groups=2), MAP, 1),
    "depth multiplier": (nn.Conv2d(4, 8, 3, groups=4), MAP, 2),
    "wide depthwise": (conv(15, groups=4, padding=7), MAP, 1),
    "uneven stride": (chain(conv(), conv(3, stride=(2, 1)), nn.AvgPool2d(3)), MAP, 4),
    "ceil mode": (nn.AvgPool2d(2, ceil_mode=True), MAP, None),
    "uncounted padding": (nn.AvgPool2d(3, 2, 1, count_include_pad=False), MAP, None),
    "adaptive": (chain(nn.AdaptiveAvgPool2d((1, 3)), nn.AdaptiveMaxPool2d(1)), MAP, None),
    "large maximum": (Formula(lambda m, x: x.amax((2, 3))), (4, 40, 17), 2),
    "mean of means": (Formula(lambda m, x: x.mean(3, keepdim=True).sum((2, 3))), MAP, None),
    "sequence pools": (
        chain(nn.MaxPool1d(3, 2, 1), nn.AvgPool1d(2), nn.AdaptiveMaxPool1d(1)),
        (4, 19),
        3,
    ),
    "perceptron": (chain(nn.Flatten(), nn.Linear(784, 3)), (1, 28, 28), 1),
    "channels last": (between(last(lambda y: y.relu() * torch.arange(4))), MAP, 2),
    "linear on channels": (Formula(lambda m, x: last(m.a)(x), a=nn.Linear(4, 3)), MAP, 1),
    "flattened last": (
        Formula(lambda m, x: m.a(x.permute(0, 2, 3, 1).flatten(1)), a=nn.Linear(168, 3)),
        MAP,
        1,
    ),
    "input last": (Formula(lambda m, x: m.a(x.permute(0, 3, 1, 2)), a=conv(3)), (7, 6, 4), 1),
    "weight norm": (parametrizations.weight_norm(conv(3)), MAP, 1),
    "pruned": (prune.l1_unstructured(conv(3), "weight", 0.3), MAP, 1),
    "scripted": (chain(torch.jit.script(chain(conv(3), nn.ReLU()))), MAP, 1),
}


def read(model, sizes):
    """The core's graph, once it is known to leave the host no arithmetic and to equal the model."""
    reading = read_module(for_inference(model), sizes)
    graph, tail = reading.cut(raw=False)
    assert tail.arithmetic == []
    x = 3 * torch.randn(1, *sizes)
    with torch.no_grad():
        (found,) = tail(graph.run(reading.to_map(x)))
        torch.testing.assert_close(found, model(x.clone()), rtol=1e-4, atol=1e-4)
    return graph


@pytest.mark.parametrize(("model", "sizes", "count"), SUPPORTED.values(), ids=SUPPORTED)
def test_folded_layers_compute_what_the_module_does(model, sizes, count):
    torch.manual_seed(0)
    graph = read(with_statistics(model), sizes)
    assert count in (None, len(graph.layers))


@pytest.mark.parametrize(("model", "sizes", "_"), SUPPORTED.values(), ids=SUPPORTED)
def test_int8_tracks_each_of_them(model, sizes, _):
    torch.manual_seed(0)
    model, x = with_statistics(model), torch.randn(32, *sizes)
    found = fpga_rcnn.compile(model, x).run(x[:4], "golden").output
    wanted = torch.cat([model(sample[None].clone()) for sample in x[:4]])
    assert (found - wanted).norm() < 0.06 * wanted.norm()


def test_a_prelu_may_have_a_slope_for_each_channel():
    model = chain(conv(), nn.PReLU(4), conv())
    model[1].weight.data = torch.tensor([0.1, -0.5, 0.0, 2.0])
    assert len(read(model, MAP).layers) <= 5


@pytest.mark.parametrize("seed", range(24))
def test_transposed_convolutions(seed):
    chance = random.Random(seed)
    kernel, stride = ([chance.randint(1, most) for _ in "yx"] for most in (5, 3))
    padding, extra = ([chance.randrange(n) for n in sizes] for sizes in (kernel, stride))
    layer = nn.ConvTranspose2d(4, 4, kernel, stride, padding, extra, chance.choice((1, 2, 4)))
    graph = read(with_statistics(chain(layer, nn.BatchNorm2d(4), nn.ReLU(), conv())), MAP)
    assert len(graph.layers) <= stride[0] * stride[1] + 3


REFUSED = {
    "window of 17x17": conv(17, groups=4, padding=8),
    "dilations differ": conv(3, dilation=(1, 2)),
    "reflection_pad2d|Conv2d": conv(3, padding=1, padding_mode="reflect"),
    "running statistics": nn.BatchNorm2d(4, track_running_stats=False),
    "neither flattened": nn.Linear(6, 2),
    "uneven": nn.AdaptiveAvgPool2d(2),
    "rearranged": Formula(lambda m, x: x.reshape(-1, 4, 6, 7)),
    "only zeros": nn.ConstantPad2d(1, 0.5),
    "differs within a channel": Formula(lambda m, x: x + torch.arange(6)),
    "added or multiplied": Formula(lambda m, x: x.maximum(x.flip(1))),
    "not over rows and columns": Formula(lambda m, x: x * x.mean(1, keepdim=True)),
    "Softmax": nn.Softmax(1),
    "attention": Formula(lambda m, x: x @ x.mT @ x),
    r"attention\)|attention is": Formula(
        lambda m, x: functional.scaled_dot_product_attention(x, x, x)
    ),
    "acts on its input's values": Formula(lambda m, x: x if x.sum() > 0 else -x),
    "other results than the module": Formula(lambda m, x: x + float(x.numpy().max())),
}


@pytest.mark.parametrize(("reason", "layer"), REFUSED.items(), ids=REFUSED)
def test_what_the_core_cannot_run_is_refused_in_one_line(reason, layer):
    with pytest.raises(UserError, match=reason) as refusal:
        fpga_rcnn.compile(chain(conv(), layer, conv()), torch.randn(2, *MAP))
    assert "\n" not in str(refusal.value)


def test_every_unsupported_layer_is_listed_by_its_path_and_briefly():
    norms = [layer for _ in range(300) for layer in (conv(), nn.GroupNorm(2, 4))]
    model = Formula(
        lambda m, x: m.last(m.body(x).cumsum(1)).softmax(1), body=chain(*norms), last=conv()
    )
    with pytest.raises(UserError) as refusal:
        fpga_rcnn.compile(model, torch.randn(2, *MAP))
    assert str(refusal.value) == (
        "unsupported layers: body.1, body.3 and 298 more (GroupNorm); cumsum (cumsum)"
    )
