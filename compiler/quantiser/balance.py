"""Giving small channels finer scales than the large ones beside them.

A convolution reads and writes a scale for each channel at no cost, since its weights take them up.
Depthwise layers need that most: they magnify one channel's rounding, and average it with no other.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from math import isfinite
from typing import NamedTuple

import torch
from torch import Tensor

from compiler.errors import UserError
from compiler.float_graph.graph import FloatGraph, Samples
from compiler.float_graph.layers import Affine, Average, Multiply
from compiler.quantiser import ties
from compiler.quantiser.knots import best_fit

HEADROOM = 2.0
"""A channel's scale holds this many times the most that calibration saw in it."""
SCANT_HEADROOM = 8.0
"""The same for an output, or a channel of few values: an unseen class may be far larger."""
FEW_VALUES = 1000
FINEST = 1 / 64
"""The finest scale, against the coarsest beside it. An input's or output's may be finer."""
ARGUMENTS = 16384
_ZERO_POINTS = torch.linspace(0.001, 0.999, 33)[:, None]


class Survey(NamedTuple):
    low: Tensor
    high: Tensor
    count: int
    """Of each channel's values."""

    @classmethod
    def of(cls, name: str, samples: Samples) -> "Survey":
        low = torch.stack([x.amin((1, 2)) for x in samples]).amin(0).clamp(max=0)
        high = torch.stack([x.amax((1, 2)) for x in samples]).amax(0).clamp(min=0)
        if not isfinite(high.max() - low.min()):
            raise UserError(f"{name} is infinite or not a number on the calibration inputs")
        return cls(low, high, sum(x[0].numel() for x in samples))

    @property
    def spans(self) -> Tensor:
        """What each channel's bytes must cover, about the zero point that suits them all best."""
        spans = torch.maximum(-self.low / _ZERO_POINTS, self.high / (1 - _ZERO_POINTS))
        floor = (self.high - self.low).max() * FINEST
        return spans[spans.clamp(min=floor).log().sum(1).argmin()]


class Balance:
    """Each channel's scale, as a share of its value's."""

    def __init__(
        self,
        graph: FloatGraph,
        samples: Samples,
        uniform: Collection[Sequence[str]],
        advance: Callable[[], object],
    ) -> None:
        self.surveys = {graph.input: Survey.of(graph.input, samples)}
        self.arguments: dict[str, Tensor] = {}
        """Typical arguments of each convolution's curve."""
        self._steps: dict[str, float] = {}
        for layer, values in graph.evaluate(samples):
            self.surveys[layer.name] = Survey.of(layer.name, values[layer.name])
            if isinstance(layer, Affine) and layer.curve:
                self.arguments[layer.name] = _arguments(layer, values[layer.inputs[0]])
                self._steps[layer.name] = best_fit(layer.curve, self.arguments[layer.name]).step
            advance()

        self._classes = ties.channel_classes(graph, uniform)
        self._shares = torch.zeros(1 + max(int(x.max()) for x in self._classes.values()))
        widest = {}
        for group in ties.groups(graph.shapes, [*ties.copies(graph), *ties.residuals(graph)]):
            spans = {name: self.surveys[name].spans for name in group}
            top = max(float(x.max()) for x in spans.values()) or 1
            widest |= dict.fromkeys(group, top / 255)
            for name in group:
                if not isinstance(graph.by_name.get(name), Average | Multiply):
                    self._raise(name, self._wanted(name, spans[name] / top, graph))
        self.suit_curves(widest)

    def __getitem__(self, name: str) -> Tensor:
        return self._shares[self._classes[name]]

    def suit_curves(self, scales: Mapping[str, float]) -> None:
        """A curve's channels differ by powers of two, and none is finer than the curve's step."""
        for name, step in self._steps.items():
            least = max(0.75 * step / scales[name], FINEST)
            self._raise(name, self[name].clamp(min=least).log2().ceil().exp2())

    def _wanted(self, name: str, sizes: Tensor, graph: FloatGraph) -> Tensor:
        is_scant = name in graph.outputs or self.surveys[name].count < FEW_VALUES
        shares = (sizes * (SCANT_HEADROOM if is_scant else HEADROOM)).clamp(max=1)
        if name in (graph.input, *graph.outputs):
            return shares.where(sizes > 0, 1).clamp(min=1e-9)
        return shares.clamp(min=FINEST)

    def _raise(self, name: str, shares: Tensor) -> None:
        self._shares.scatter_reduce_(0, self._classes[name], shares, "amax")


def _arguments(layer: Affine, sources: Samples) -> Tensor:
    sums = torch.cat([layer.sums(x).flatten() for x in sources[:: -(-len(sources) // 4)]])
    chosen = torch.randint(len(sums), (ARGUMENTS,), generator=torch.Generator().manual_seed(0))
    return torch.cat([sums[chosen], 1.5 * sums.amax()[None]])
