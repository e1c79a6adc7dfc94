"""Graphs of random weights, with shifts that keep the results away from the clamps."""

import math
import random
from functools import partial
from itertools import product

import torch

from compiler.graph import Graph, Shape
from compiler.ops.convolution import ChannelScale, Conv, Depthwise, GlobalAverage, Product
from compiler.ops.moves import Concat, Interleave, Select, Upsample
from compiler.ops.pool import MaxPool
from sim.cases.layers import random_curve


class Builder:
    def __init__(self, *shape, seed=0):
        self.generator = torch.Generator().manual_seed(seed)
        self.input_shapes = {"x": Shape(*shape)}
        self.shapes = dict(self.input_shapes)
        self.inputs = {"x": self.integers(0, 256, shape, torch.uint8)}
        self.ops = []

    def integers(self, low, high, shape, dtype):
        return torch.randint(low, high, shape, generator=self.generator).to(dtype)

    def add(self, kind, *inputs, **fields):
        op = kind(name=f"layer{len(self.ops)}", inputs=inputs, **fields)
        self.shapes[op.name] = op.shape(*(self.shapes[name] for name in inputs))
        self.ops.append(op)
        return op.name

    def kernel(self, kind, inputs, weight_shape, curved=False, **fields):
        rows, columns = ((n - 1) * fields.get("dilation", 1) + 1 for n in weight_shape[2:])
        shift = min(round(math.log2(math.prod(weight_shape[1:])) / 2) + 6, 14)
        defaults = {
            "weight": self.integers(-128, 128, weight_shape, torch.int8),
            "bias": self.integers(-999, 999, weight_shape[:1], torch.int32),
            "shift": self.integers(shift, shift + 2, weight_shape[:1], torch.uint8),
            "padding": (columns // 2, columns // 2, rows // 2, rows // 2),
            "input_zero": 125,
            "output_zero": 130,
        }
        if curved:
            defaults |= random_curve(random.Random(len(self.ops)), defaults["shift"])
        return self.add(kind, *inputs, **(defaults | fields))

    def conv(self, source, channels, kernel=1, *residual, **fields):
        size = (kernel, kernel) if isinstance(kernel, int) else kernel
        shape = (channels, self.shapes[source].channels // fields.get("groups", 1), *size)
        return self.kernel(Conv, (source, *residual), shape, residual_zero=120, **fields)

    def depthwise(self, source, kernel=3, **fields):
        shape = (self.shapes[source].channels, 1, kernel, kernel)
        return self.kernel(Depthwise, (source,), shape, **fields)

    def bottleneck(self, source, channels, expansion=6, stride=1, kernel=3):
        expanded = self.conv(source, self.shapes[source].channels * expansion)
        residual = [source] if stride == 1 and channels == self.shapes[source].channels else []
        return self.conv(self.depthwise(expanded, kernel, stride=stride), channels, 1, *residual)

    def average(self, source, **fields):
        return self.add(GlobalAverage, source, gain=1.0, input_zero=125, output_zero=130, **fields)

    def excite(self, source, hidden=0, by_rows=False):
        mean = self.average(self.average(source, by_row=True) if by_rows else source)
        gate = self.conv(
            self.conv(mean, hidden) if hidden else mean, self.shapes[source].channels, high=127
        )
        return self.add(ChannelScale, source, gate, shift=7, input_zero=125, output_zero=130)

    def graph(self, *outputs):
        outputs = outputs or (self.ops[-1].name,)
        return Graph(inputs=("x",), ops=tuple(self.ops), outputs=outputs, quantisation={})


def mobilenet(side=224):
    net = Builder(3, side, side)
    x = net.conv(net.depthwise(net.conv("x", 32, 3, stride=2)), 16)
    stages = (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for channels, repeats, stride in stages:
        for repeat in range(repeats):
            x = net.bottleneck(x, channels, stride=1 if repeat else stride)
    net.conv(net.average(net.conv(x, 1280)), 1000)
    return net


def yolo(side=320, classes=80):
    """YOLOv8n, up to its last convolutions: a builder and its outputs."""
    net = Builder(3, side, side)
    conv = partial(net.conv, curved=True)

    def c2f(x, channels, repeats=1, shortcut=False):
        half, x = channels // 2, conv(x, channels)
        parts = [net.add(Select, x, channels=tuple(range(n, n + half))) for n in (0, half)]
        for _ in range(repeats):
            parts.append(conv(conv(parts[-1], half, 3), half, 3, *parts[-1:] * shortcut))
        return conv(net.add(Concat, *parts), channels)

    maps = [conv("x", 16, 3, stride=2)]
    for channels, repeats in ((32, 1), (64, 2), (128, 2), (256, 1)):
        maps.append(c2f(conv(maps[-1], channels, 3, stride=2), channels, repeats, True))
    pools = [conv(maps.pop(), 128)]
    for _ in range(3):
        pools.append(net.add(MaxPool, pools[-1], kernel=(5, 5), stride=(1, 1), padding=(2, 2)))
    down = [conv(net.add(Concat, *pools), 256)]
    for channels in (128, 64):
        doubled = net.add(Upsample, down[-1], factors=(2, 2))
        down.append(c2f(net.add(Concat, doubled, maps.pop()), channels))
    levels = [down.pop()]
    for channels in (64, 128):
        halved = conv(levels[-1], channels, 3, stride=2)
        levels.append(c2f(net.add(Concat, halved, down.pop()), 2 * channels))
    heads = product(levels, ((64, 64), (max(classes, 64), classes)))
    return net, [net.conv(conv(conv(x, wide, 3), wide, 3), last) for x, (wide, last) in heads]


def modern_graph(seed):
    """A builder and its outputs: curves, dilations, groups and every way of moving channels."""
    rng = random.Random(seed)
    net = Builder(rng.choice((1, 2, 3, 4, 20)), rng.randint(1, 19), rng.randint(1, 17), seed=seed)
    values = ["x"]
    for _ in range(rng.randint(2, 9)):
        x = rng.choice(values[-3:])
        shape, channels = net.shapes[x], rng.randint(1, 50)
        alike = [name for name in values if net.shapes[name][1:] == shape[1:]]
        fields = {"curved": rng.random() < 0.6, "dilation": rng.choice((1, 1, 2, 3))}
        stride, factors = rng.choice((1, 1, 1, 2, 3)), (rng.randint(1, 3), rng.randint(1, 2))
        match rng.randrange(10 if max(shape[1:]) < 20 else 8):
            case 0:
                made = net.conv(
                    x,
                    channels,
                    rng.choice((1, 3, (2, 7))),
                    stride=stride,
                    **fields,
                    padding=(9, 10, 2, 1),
                )
            case 1:
                made = net.depthwise(x, rng.choice((1, 3, 5, 7)), stride=stride, **fields)
            case 2:
                groups = rng.choice([n for n in range(1, 99) if shape.channels % n == 0])
                made = net.conv(x, groups * rng.randint(1, 3), 3, groups=groups, **fields)
            case 3 | 4:
                made = net.add(Concat, x, *rng.choices(alike, k=rng.randint(0, 3)))
            case 5:
                first = rng.randrange(shape.channels)
                picks = rng.choices(range(shape.channels), k=channels), range(first, shape.channels)
                made = net.add(Select, x, channels=tuple(rng.choice(picks)))
            case 6:
                other = rng.choice(alike)
                made = net.conv(x, net.shapes[other].channels, rng.choice((1, 3)), other, **fields)
            case 7:
                gate = net.conv(x, shape.channels, **fields)
                made = net.add(Product, x, gate, shift=7, input_zero=125, output_zero=130)
            case 8:
                made = net.add(Upsample, x, factors=factors)
            case _:
                phases = [net.conv(x, channels) for _ in range(math.prod(factors))]
                made = net.add(Interleave, *phases, factors=factors)
        values.append(made)
    return net, tuple(dict.fromkeys((values[-1], *rng.choices(values, k=2))))


def gated_graph(seed):
    """A builder and its outputs: blocks with squeeze-and-excite, whose maps nearly fit."""
    rng = random.Random(seed)
    net = Builder(rng.choice((3, 20)), rng.randint(6, 24), rng.randint(6, 20), seed=seed)
    x = net.conv("x", rng.randint(10, 70), 3)
    for _ in range(rng.randint(1, 3)):
        channels, stride, curved = rng.randint(40, 200), rng.choice((1, 1, 2)), rng.random() < 0.5
        wide = net.conv(x, channels, curved=curved)
        wide = net.depthwise(wide, rng.choice((3, 5)), stride=stride, curved=curved)
        wide = net.excite(wide, rng.choice((0, 20, 50)), by_rows=seed % 3 == 1)
        x = net.conv(wide, net.shapes[x].channels, 1, *[x] * (stride == 1))
    return net, (x, *rng.sample([op.name for op in net.ops[:-1]], rng.randrange(2)))


def random_graph(seed):
    """A builder and its outputs: blocks of every kind, with branches and awkward sizes."""
    rng = random.Random(seed)
    net = Builder(rng.choice((1, 3, 7, 20)), rng.randint(1, 33), rng.randint(1, 21), seed=seed)
    values = [net.conv("x", rng.randint(1, 40), rng.choice((1, 3, 5)), stride=rng.randint(1, 2))]
    for _ in range(rng.randint(1, 7)):
        x = rng.choice(values[-2:])
        shape, channels, stride = net.shapes[x], rng.randint(1, 50), rng.choice((1, 1, 2))
        alike = [name for name in values if net.shapes[name][1:] == shape[1:]]
        match rng.randrange(8):
            case 0:
                padding = tuple(rng.randint(1, 4) for _ in range(4))
                made = net.conv(x, channels, (rng.randint(1, 3), 3), stride=stride, padding=padding)
            case 1:
                made = net.depthwise(x, rng.choice((1, 3, 5, 7)), stride=stride)
            case 2:
                made = net.excite(x)
            case 3:
                made = net.add(Concat, x, rng.choice(alike))
            case 4:
                other = rng.choice(alike)
                made = net.conv(x, net.shapes[other].channels, 3, other, residual_shift=1)
            case 5:
                made = net.conv(x, channels, 1, net.conv(x, channels, stride=2), upsample=True)
            case _:
                made = net.bottleneck(x, rng.choice((channels, shape.channels)), 3, stride)
        values.append(made)
    return net, tuple(dict.fromkeys((values[-1], rng.choice(values))))
