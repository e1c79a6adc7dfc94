"""What each channel holds on the calibration inputs, and how much its noise matters."""

from collections.abc import Callable
from dataclasses import replace
from math import isfinite
from typing import NamedTuple

import torch
from torch import Tensor

from compiler.errors import UserError
from compiler.float_graph.graph import FloatGraph, Samples
from compiler.float_graph.layers import Activation, Affine, Layer, Multiply
from compiler.quantiser.guard import Loss

PROBED_SAMPLES = 4
ARGUMENTS = 16384
_ZERO_POINTS = torch.linspace(0.001, 0.999, 33)[:, None]


class Survey(NamedTuple):
    """Of one value, for each channel."""

    low: Tensor
    high: Tensor
    elements: int
    harm: Tensor
    """The outputs' relative error if the channel is rounded to steps of one."""
    arguments: Tensor
    """Typical arguments of its convolution's curve, if it has one."""

    @property
    def steps(self) -> Tensor:
        """The finest scales that hold each channel, about the zero point that suits them all."""
        spans = torch.maximum(-self.low / _ZERO_POINTS, self.high / (1 - _ZERO_POINTS))
        floor = (self.high - self.low).max() / 64
        return spans[spans.clamp(min=floor).log().sum(1).argmin()] / 255


def survey(graph: FloatGraph, samples: Samples, advance: Callable[[], object]) -> dict[str, Survey]:
    surveys = {graph.input: _extremes(graph.input, samples)}
    for layer, values in graph.evaluate(samples):
        surveys[layer.name] = _extremes(layer.name, values[layer.name])
        if isinstance(layer, Affine) and layer.curve:
            arguments = _arguments(layer, values[layer.inputs[0]])
            surveys[layer.name] = surveys[layer.name]._replace(arguments=arguments)
        advance()
    spreads = {name: Loss.of(values[name], values[name]).spreads for name in graph.outputs}
    harms = _harms(graph, samples, spreads)
    return {name: own._replace(harm=harms[name]) for name, own in surveys.items()}


def _extremes(name: str, samples: Samples) -> Survey:
    low = torch.stack([x.amin((1, 2)) for x in samples]).amin(0).clamp(max=0)
    high = torch.stack([x.amax((1, 2)) for x in samples]).amax(0).clamp(min=0)
    if not isfinite(high.max() - low.min()):
        raise UserError(f"{name} is infinite or not a number on the calibration inputs")
    return Survey(low, high, sum(x[0].numel() for x in samples), torch.empty(0), torch.empty(0))


def _probed(samples: Samples) -> Samples:
    return [samples[n * len(samples) // PROBED_SAMPLES] for n in range(PROBED_SAMPLES)]


def _arguments(layer: Affine, sources: Samples) -> Tensor:
    sums = torch.cat([layer.sums(x).flatten() for x in _probed(sources)])
    chosen = torch.randint(len(sums), (ARGUMENTS,), generator=torch.Generator().manual_seed(0))
    return torch.cat([sums[chosen], 1.5 * sums.amax()[None]])


def _differentiable(layer: Layer) -> Layer:
    """A curve may be any function, such as a staircase, so its slope is taken over one step."""
    if not (isinstance(layer, Activation | Affine | Multiply) and (curve := layer.curve)):
        return layer

    def sloped(x: Tensor) -> Tensor:
        fixed = x.detach()
        step, y = float(fixed.abs().max()) / 255 or 1, curve(fixed)
        return y + ((curve(fixed + step) - y) / step).nan_to_num(0, 0, 0) * (x - fixed)

    return replace(layer, curve=sloped)


def _harms(graph: FloatGraph, samples: Samples, spreads: dict[str, Tensor]) -> dict[str, Tensor]:
    """The gradient of a random sum of the outputs has, on average, the square that is wanted."""
    chance = torch.Generator().manual_seed(0)
    layers = list(map(_differentiable, graph.layers))
    squares = {name: torch.zeros(shape.channels) for name, shape in graph.shapes.items()}
    for sample in _probed(samples):
        with torch.enable_grad():
            values = {graph.input: sample.clone().requires_grad_()}
            for layer in layers:
                values[layer.name] = layer.forward(*(values[name] for name in layer.inputs))
            outputs = [(values[name] / x.view(-1, 1, 1)).flatten() for name, x in spreads.items()]
            terms = [x @ torch.randn(len(x), generator=chance) / len(x) ** 0.5 for x in outputs]
        gradients = torch.autograd.grad(terms, [*values.values()], materialize_grads=True)
        for name, gradient in zip(values, gradients, strict=True):
            squares[name] += gradient.nan_to_num().square().sum((1, 2))
    # Rounding to steps of one has a variance of a twelfth.
    return {name: (x / PROBED_SAMPLES / len(spreads) / 12).sqrt() for name, x in squares.items()}
