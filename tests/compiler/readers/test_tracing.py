import pytest
import torch
from torch import nn
from torch.nn import functional
from torchvision.ops import FrozenBatchNorm2d, SqueezeExcitation

import fpga_rcnn
from compiler.errors import UserError
from compiler.float_graph.folding import fuse
from compiler.float_graph.layers import evaluate
from compiler.readers.tracing import Tracer
from compiler.readers.values import Value
from tests.models import Formula, with_statistics

MAP = (4, 7, 6)


def conv(kernel=1, **options):
    return nn.Conv2d(4, 4, kernel, **options)


def chain(*layers):
    return nn.Sequential(*layers)


# Each case is a model, its input's sizes, and how many layers are left after fusion.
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
    "doubled": (Formula(lambda m, x: (y := m.a(x)) + y, a=conv()), MAP, 2),
    "norm after add": (
        Formula(lambda m, x: m.n(x + m.a(x)), a=conv(), n=nn.BatchNorm2d(4)),
        MAP,
        2,
    ),
    "tapped": (Formula(lambda m, x: (y := m.a(x)).relu() + y.sigmoid(), a=conv()), MAP, 4),
    "constants": (Formula(lambda m, x: (m.a(x) - 0.5) / 3 * 2, a=conv()), MAP, 1),
    "odd upsample": (
        Formula(lambda m, x: functional.interpolate(m.a(x), (7, 6)) + x, a=conv(stride=2)),
        MAP,
        2,
    ),
    "excitation": (SqueezeExcitation(4, 2, nn.SiLU, nn.Hardsigmoid), MAP, 5),
    "expanded gate": (
        Formula(
            lambda m, x: x * m.a(x.mean((2, 3))).sigmoid().view(-1, 4, 1, 1).expand_as(x),
            a=nn.Linear(4, 4),
        ),
        MAP,
        3,
    ),
    "written-out swish": (Formula(lambda m, x: x * x.sigmoid()), MAP, 1),
    "joined twice": (Formula(lambda m, x: torch.cat([y := m.a(x), y, x], 1), a=conv()), MAP, 4),
    "pools": (chain(nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(2, 1), nn.AvgPool2d((3, 2))), MAP, 3),
    "flatten": (chain(nn.Flatten(), nn.Linear(168, 3), nn.BatchNorm1d(3)), MAP, 1),
    "sequence": (chain(nn.Conv1d(4, 5, 3, 2, 1), nn.AdaptiveAvgPool1d(1)), (4, 9), 2),
    "features": (chain(nn.Linear(6, 5), nn.LeakyReLU(0.2)), (6,), 2),
    "nothing": (nn.Identity(), MAP, 1),
}


@pytest.mark.parametrize(("model", "sizes", "count"), SUPPORTED.values(), ids=SUPPORTED)
def test_fused_layers_compute_what_the_module_does(model, sizes, count):
    torch.manual_seed(0)
    model, x, source = with_statistics(model), 3 * torch.randn(1, *sizes), Value.of("x", sizes)
    tracer = Tracer()
    layers, (output,) = fuse(tracer.trace(model, source))
    assert not tracer.refusals
    assert len(layers) == count
    inputs = {"x": [x.view(source.shape)]}
    results = {layer.name: values[layer.name][0] for layer, values in evaluate(layers, inputs)}
    torch.testing.assert_close(results[output].flatten(), model(x).flatten(), rtol=0, atol=1e-4)


REFUSED = {
    "dilated": conv(3, dilation=2),
    "2 groups": conv(groups=2),
    "window of 7x7": conv(7, groups=4, padding=3),
    "stride is": conv(stride=(2, 1)),
    "rows and columns of zeros": conv(3, padding=1, padding_mode="reflect"),
    "running statistics": nn.BatchNorm2d(4, track_running_stats=False),
    "not flattened": nn.Linear(6, 2),
    "not 1x1": nn.AdaptiveAvgPool2d(2),
    "only doubling": nn.Upsample(scale_factor=3),
    "only an add": chain(nn.Upsample(scale_factor=2), conv()),
    "only a convolution": chain(nn.ZeroPad2d(1), nn.MaxPool2d(2)),
    "follow a reshape": Formula(lambda m, x: m.a(x.reshape(-1, 4, 6, 7)), a=conv()),
    "gate": Formula(lambda m, x: x * x),
    "must be a tensor that": Formula(lambda m, x: x.mean((2, 3), keepdim=True).expand_as(x)),
    "by channel": Formula(lambda m, x: torch.cat([x, x], 2)),
    "differ in shape": Formula(lambda m, x: x + x.mean((2, 3), keepdim=True)),
    "differs within a channel": Formula(lambda m, x: x + torch.arange(6)),
    "all rows and columns": Formula(lambda m, x: x.mean(1)),
    "chunk": Formula(lambda m, x: x.chunk(2, 1)[0].relu()),
    "cannot trace": Formula(lambda m, x: x if x.sum() > 0 else -x),
}


@pytest.mark.parametrize(("reason", "layer"), REFUSED.items(), ids=REFUSED)
def test_what_the_core_cannot_run_is_refused_in_one_line(reason, layer):
    with pytest.raises(UserError, match=reason) as refusal:
        fpga_rcnn.compile(chain(conv(), layer), torch.randn(2, *MAP))
    assert "\n" not in str(refusal.value)


def test_a_refusal_does_not_spread_to_supported_layers():
    model = chain(
        nn.Unflatten(1, (2, 2)), Formula(lambda m, x: x.transpose(1, 2).flatten(1, 2)), conv()
    )
    with pytest.raises(UserError, match=r"layers: 1.transpose \(transpose\)$"):
        fpga_rcnn.compile(model, torch.randn(2, *MAP))


def test_every_unsupported_layer_is_listed_by_its_path():
    model = Formula(
        lambda m, x: m.last(m.body(x).permute(0, 1, 3, 2)),
        body=chain(conv(), nn.GELU(), conv(), nn.GroupNorm(2, 4), nn.ConvTranspose2d(4, 4, 2)),
        last=nn.Softmax(1),
    )
    with pytest.raises(UserError) as refusal:
        fpga_rcnn.compile(model, torch.randn(2, *MAP))
    assert str(refusal.value) == (
        "unsupported layers: body.1 (GELU); body.3 (GroupNorm); body.4 (ConvTranspose2d); "
        "permute (permute); last (Softmax)"
    )
