"""Giving small channels finer scales than the large ones beside them.

A convolution reads and writes a scale for each channel at no cost, since its weights take them up.
Depthwise layers need that most: they magnify one channel's rounding, and average it with no other.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from compiler.float_graph.folding import as_convolution
from compiler.float_graph.graph import FloatGraph
from compiler.float_graph.layers import Affine, Average, Elementwise, Layer, Multiply
from compiler.quantiser import gates, ties
from compiler.quantiser.knots import best_fit
from compiler.quantiser.survey import Survey

HEADROOM = 1.5
"""A channel's scale holds this many times the most that calibration saw in it."""
SCANT_HEADROOM = 8.0
"""The same for an output, or a channel of few values: an unseen class may be far larger."""
FEW_VALUES = 1000
HARMLESS = 0.005
"""No scale is made finer than keeps its value's rounding to this share of the outputs.

A finer one would gain nothing, and would clip what calibration did not show.
"""
FINEST = 1 / 64
"""The finest scale, against the coarsest beside it. An input's or output's may be finer."""
WORTH_A_COPY = 0.15, 0.03
"""What a copy must save: a share of all the rounding's square, and an error in the outputs."""


def untie(graph: FloatGraph, surveys: dict[str, Survey]) -> FloatGraph:
    """Copy a residual to another scale where sharing the sum's would cost the layers before it.

    Both sides of an add have one scale, so a chain of adds has that of its largest link. Each copy
    gets an entry in ``surveys``.
    """
    total = sum(float((x.harm * x.steps).square().sum()) for x in surveys.values())
    worth = max(WORTH_A_COPY[0] * total, WORTH_A_COPY[1] ** 2)
    chains = {name: (x.steps, x.harm.square()) for name, x in surveys.items()}
    layers: list[Layer] = []
    for layer in graph.layers:
        if isinstance(layer, Affine) and layer.inputs[1:]:
            source, residual = layer.inputs
            (steps, harm), (earlier_steps, earlier_harm) = chains[layer.name], chains[residual]
            tied = steps.maximum(earlier_steps)
            if earlier_harm @ (tied**2 - earlier_steps**2) - harm @ tied**2 > worth:
                copy = Elementwise.identity(f"{layer.name}.residual", residual, len(steps))
                surveys[copy.name] = surveys[residual]._replace(harm=surveys[layer.name].harm)
                layers.append(as_convolution(copy))
                layer = replace(layer, inputs=(source, copy.name))
            else:
                chains[layer.name] = tied, harm + earlier_harm
        layers.append(layer)
    return graph.with_layers(layers)


class Balance:
    """Each channel's scale, as a share of its value's."""

    def __init__(
        self, graph: FloatGraph, surveys: Mapping[str, Survey], uniform: Collection[Sequence[str]]
    ) -> None:
        self._graph, self._surveys, self._gates = graph, surveys, gates.gated(graph)
        self._curve_steps = {
            layer.name: best_fit(layer.curve, surveys[layer.name].arguments).step
            for layer in graph.layers
            if isinstance(layer, Affine) and layer.curve and layer.name not in self._gates.values()
        }
        self._classes = ties.channel_classes(graph, uniform)
        self._shares = torch.zeros(1 + max(int(x.max()) for x in self._classes.values()))
        harmless, coarsest = torch.ones_like(self._shares), dict[str, float]()
        for group in ties.groups(graph.shapes, [*ties.copies(graph), *ties.residuals(graph)]):
            top = max(float(surveys[name].steps.max()) for name in group) or 1
            coarsest |= dict.fromkeys(group, top)
            for name in group:
                noise = surveys[name].harm * top * len(surveys[name].harm) ** 0.5
                harmless.scatter_reduce_(0, self._classes[name], HARMLESS / noise, "amin")
                if not isinstance(graph.by_name.get(name), Average | Multiply):
                    self._raise(name, self._wanted(name, surveys[name].steps / top))
        self._shares = self._shares.maximum(harmless)
        self.suit_curves(coarsest)

    def __getitem__(self, name: str) -> Tensor:
        if name in self._gates:
            source, gate = self._graph.by_name[name].inputs
            return self[source] * self[gate]
        if name in self._gates.values():
            return gates.openings(self._graph.by_name[name], self._surveys[name].high)
        return self._shares[self._classes[name]]

    def suit_curves(self, scales: Mapping[str, float]) -> None:
        """A curve's channels differ by powers of two, and none is finer than the curve's step."""
        for name, step in self._curve_steps.items():
            least = max(0.75 * step / scales[name], FINEST)
            self._raise(name, self[name].clamp(min=least).log2().ceil().exp2())

    def _wanted(self, name: str, sizes: Tensor) -> Tensor:
        is_scant = name in self._graph.outputs or self._surveys[name].elements < FEW_VALUES
        shares = (sizes * (SCANT_HEADROOM if is_scant else HEADROOM)).clamp(max=1)
        if name in (self._graph.input, *self._graph.outputs):
            return shares.where(sizes > 0, 1).clamp(min=1e-9)
        return shares.clamp(min=FINEST)

    def _raise(self, name: str, shares: Tensor) -> None:
        self._shares.scatter_reduce_(0, self._classes[name], shares, "amax")
