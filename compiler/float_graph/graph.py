"""The float graph: layers from one input to some outputs."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from compiler.float_graph.layers import Convolution, Layer
from compiler.graph import Shape, needed

Samples = list[Tensor]
"""One value over all calibration samples, which may differ in size."""


@dataclass(frozen=True, kw_only=True, eq=False)
class FloatGraph:
    input: str
    input_shape: Shape
    """The size that it was read at. Layers hold no sizes, so most graphs run at others too."""
    layers: tuple[Layer, ...]
    """In an order in which they can run."""
    outputs: tuple[str, ...]

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        shapes = {self.input: self.input_shape}
        for layer in self.layers:
            shapes[layer.name] = layer.shape(*(shapes[name] for name in layer.inputs))
        return shapes

    @cached_property
    def by_name(self) -> dict[str, Layer]:
        return {layer.name: layer for layer in self.layers}

    @cached_property
    def reads(self) -> Counter[str]:
        """How often each value is read, by a layer or as an output."""
        return Counter([*self.outputs, *(name for layer in self.layers for name in layer.inputs)])

    def with_layers(
        self, layers: Iterable[Layer], aliases: Mapping[str, str] | None = None
    ) -> "FloatGraph":
        """A graph of those ``layers`` that are needed. Reads of an alias go to what it names."""

        def resolved(names: Iterable[str]) -> tuple[str, ...]:
            return tuple((aliases or {}).get(name, name) for name in names)

        outputs = resolved(self.outputs)
        rewired = [replace(layer, inputs=resolved(layer.inputs)) for layer in layers]
        return replace(self, layers=tuple(needed(rewired, outputs)), outputs=outputs)

    def evaluate(self, samples: Samples) -> Iterator[tuple[Layer, Mapping[str, Samples]]]:
        """Run a layer at a time, yielding it with its own value and those still needed."""
        values, unread = {self.input: samples}, self.reads.copy()
        for layer in self.layers:
            values[layer.name] = apply(layer.forward, layer.inputs, values)
            yield layer, values
            unread.subtract(layer.inputs)
            keep_only(values, +unread)

    def tap(self, taps: Mapping[str, tuple[str, Sequence[int]]]) -> "FloatGraph":
        """A graph whose outputs, named as in ``taps``, are the given channels of the given values.

        Each is a convolution with nothing after its bias, so it can have any quantisation.
        """
        layers = list(self.layers)
        for name, (source, channels) in taps.items():
            layer = self.by_name.get(source)
            if not (isinstance(layer, Convolution) and layer.groups == 1 and layer.is_linear):
                count = self.shapes[source].channels
                weight, bias = torch.eye(count)[:, :, None, None], torch.zeros(count)
                layer = Convolution(name=name, inputs=(source,), weight=weight, bias=bias)
            layers.append(replace(layer.rows(channels), name=name))
        return replace(self, outputs=tuple(taps)).with_layers(layers)

    def run(self, sample: Tensor) -> list[Tensor]:
        """The outputs for one sample."""
        *_, (_, values) = self.evaluate([sample])
        return [values[name][0] for name in self.outputs]


def apply(
    function: Callable[..., Tensor], inputs: Sequence[str], values: Mapping[str, Samples]
) -> Samples:
    return list(map(function, *(values[name] for name in inputs)))


def keep_only(values: dict[str, Samples], names: Collection[str]) -> None:
    for name in [name for name in values if name not in names]:
        del values[name]
