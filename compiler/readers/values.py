"""What the tracer knows of a tensor, and of the call that it is reading."""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from compiler.float_graph.layers import Layer
from compiler.graph import Shape

NO_PADDING = (0, 0, 0, 0)


class Unsupported(Exception):
    """The core cannot run this call. The argument, if any, says why."""


class Value(NamedTuple):
    """A tensor of the module: a layer's result, seen through steps that move no data."""

    name: str
    shape: Shape
    """As the layer makes it."""
    sizes: tuple[int, ...]
    """As the module sees one sample, perhaps flattened."""
    padding: tuple[int, int, int, int] = NO_PADDING
    """Zeros that the next convolution must add."""
    doubled: bool = False
    """Whether the next add must upsample it."""

    @classmethod
    def of(cls, name: str, sizes: tuple[int, ...]) -> "Value":
        return cls(name, as_shape(sizes), sizes)

    @property
    def pending(self) -> bool:
        return self.doubled or self.padding != NO_PADDING

    def plain(self) -> "Value":
        """This value, for a layer that can neither pad nor upsample."""
        if self.doubled:
            raise Unsupported("only an add can follow upsampling")
        if self.pending:
            raise Unsupported("only a convolution can follow padding")
        return self

    def as_map(self) -> "Value":
        """This value, for a layer that needs its channels, rows and columns where they were."""
        if len(self.sizes) > 3 or as_shape(self.plain().sizes) != self.shape:
            raise Unsupported("only a linear layer can follow a reshape")
        return self


def as_shape(sizes: tuple[int, ...]) -> Shape:
    """Features count as channels, and a sequence as one row."""
    channels, *space = sizes or (1,)
    return Shape(channels, prod(space[:-1]), prod(space[-1:]))


@dataclass(frozen=True)
class Call:
    name: str
    """A name that no layer has yet."""
    result: tuple[int, ...]
    """The sizes of what the call returns, batch first."""
    layers: list[Layer]
    shapes: dict[str, Shape]

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.result[1:]

    def emit(self, layer: Layer, shape: Shape | None = None) -> Value:
        self.layers.append(layer)
        self.shapes[layer.name] = shape or as_shape(self.sizes)
        return Value(layer.name, self.shapes[layer.name], self.sizes)
