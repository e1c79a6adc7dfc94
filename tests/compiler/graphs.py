"""Graphs of random weights, with shifts that keep the results away from the clamps."""

import math
import random

import torch

from compiler.graph import Graph, Shape
from compiler.ops.convolution import ChannelScale, Conv, Depthwise, GlobalAverage
from compiler.ops.moves import Concat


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

    def kernel(self, kind, inputs, weight_shape, **fields):
        rows, columns = weight_shape[2:]
        shift = min(round(math.log2(math.prod(weight_shape[1:])) / 2) + 6, 14)
        defaults = {
            "weight": self.integers(-128, 128, weight_shape, torch.int8),
            "bias": self.integers(-999, 999, weight_shape[:1], torch.int32),
            "shift": self.integers(shift, shift + 2, weight_shape[:1], torch.uint8),
            "padding": (columns // 2, columns // 2, rows // 2, rows // 2),
            "input_zero": 125,
            "output_zero": 130,
        }
        return self.add(kind, *inputs, **(defaults | fields))

    def conv(self, source, channels, kernel=1, *residual, **fields):
        size = (kernel, kernel) if isinstance(kernel, int) else kernel
        shape = (channels, self.shapes[source].channels, *size)
        return self.kernel(Conv, (source, *residual), shape, residual_zero=120, **fields)

    def depthwise(self, source, kernel=3, **fields):
        shape = (self.shapes[source].channels, 1, kernel, kernel)
        return self.kernel(Depthwise, (source,), shape, **fields)

    def bottleneck(self, source, channels, expansion=6, stride=1, kernel=3):
        expanded = self.conv(source, self.shapes[source].channels * expansion)
        residual = [source] if stride == 1 and channels == self.shapes[source].channels else []
        return self.conv(self.depthwise(expanded, kernel, stride=stride), channels, 1, *residual)

    def average(self, source):
        return self.add(GlobalAverage, source, gain=1.0, input_zero=125, output_zero=130)

    def excite(self, source):
        gate = self.conv(self.average(source), self.shapes[source].channels, high=127)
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
