"""The quantised graph: what a compiled model is, before it is scheduled for a board.

Every value is a ``torch.uint8`` tensor of (channels, rows, columns). A graph holds no sizes of its
own, so one graph serves every input size and every board.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple, Protocol, TypeVar

import torch

from compiler.errors import HardwareError


class Shape(NamedTuple):
    channels: int
    rows: int
    columns: int


def one_sample(sizes: Sequence[int]) -> tuple[int, ...]:
    """The sizes of a batch of one, less the batch's own dimension unless that was squeezed out."""
    return tuple(sizes[1:] if tuple(sizes[:1]) == (1,) else sizes)


def as_shape(sizes: Sequence[int]) -> Shape:
    """One sample's sizes. Features count as channels, and a sequence as one row."""
    channels, *space = sizes or (1,)
    return Shape(channels, prod(space[:-1]), prod(space[-1:]))


@dataclass(frozen=True)
class Quantisation:
    """Byte ``q`` stands for the real number ``(q - zero) * scale``.

    Either may be a tuple, with an entry for each channel.
    """

    scale: Any
    zero: Any

    @property
    def scales(self) -> torch.Tensor:
        """Shaped to multiply a value of (channels, rows, columns)."""
        return _by_channel(self.scale)

    @property
    def zeros(self) -> torch.Tensor:
        return _by_channel(self.zero)

    def quantise(self, real: torch.Tensor) -> torch.Tensor:
        return (real / self.scales + self.zeros).round().clamp(0, 255).to(torch.uint8)

    def dequantise(self, quantised: torch.Tensor) -> torch.Tensor:
        return (quantised.float() - self.zeros) * self.scales


def _by_channel(numbers: float | tuple[float, ...]) -> torch.Tensor:
    tensor = torch.tensor(numbers, dtype=torch.float32)
    return tensor.view(-1, 1, 1) if tensor.dim() else tensor


@dataclass(frozen=True, kw_only=True, eq=False)
class Op(ABC):
    """One step of a graph. Fields are tensors or plain JSON values, so that any op can be saved."""

    name: str
    """The layer's path in the user's module, and the name of the value that it makes."""
    inputs: tuple[str, ...]

    @abstractmethod
    def shape(self, *inputs: Shape) -> Shape:
        """The size of the result."""

    @abstractmethod
    def golden(self, *inputs: torch.Tensor) -> torch.Tensor:
        """The result that the hardware must give, bit for bit."""


class _Node(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def inputs(self) -> tuple[str, ...]: ...


Node = TypeVar("Node", bound=_Node)


def needed(nodes: Sequence[Node], outputs: Iterable[str]) -> list[Node]:
    """Those layers, ops or steps that the outputs depend on."""
    names = set(outputs)
    for node in reversed(nodes):
        if node.name in names:
            names.update(node.inputs)
    return [node for node in nodes if node.name in names]


@dataclass(frozen=True, kw_only=True, eq=False)
class Graph:
    inputs: tuple[str, ...]
    ops: tuple[Op, ...]
    """In an order in which they can run."""
    outputs: tuple[str, ...]
    quantisation: Mapping[str, Quantisation]
    """What the bytes of each value mean. Ops carry what they need, so only people need this."""

    def shapes(self, inputs: Mapping[str, Shape]) -> dict[str, Shape]:
        shapes = dict(inputs)
        for op in self.ops:
            shapes[op.name] = op.shape(*(shapes[name] for name in op.inputs))
        return shapes

    def golden(self, inputs: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Every value of the graph, by name."""
        values = dict(inputs)
        for op in self.ops:
            values[op.name] = op.golden(*(values[name] for name in op.inputs))
        return values

    def verify(
        self, inputs: Mapping[str, torch.Tensor], results: Mapping[str, torch.Tensor]
    ) -> None:
        """Raise, naming the first wrong element, unless every output equals golden's."""
        values = self.golden(inputs)
        for name in self.outputs:
            got, wanted = results[name], values[name]
            if len(wrong := (got != wanted).nonzero()):
                channel, row, column = first = tuple(wrong[0].tolist())
                raise HardwareError(
                    f"the hardware differs from golden in {len(wrong)} of {wanted.numel()} values "
                    f"of {name!r}: channel {channel}, row {row}, column {column} is "
                    f"{int(got[first])}, not {int(wanted[first])}"
                )
