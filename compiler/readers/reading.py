"""A model that has been read, and the check of that reading against the model itself."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves

from compiler.errors import UserError, first_line
from compiler.float_graph.layers import Convolution
from compiler.floats import plain_floats
from compiler.graph import Shape, as_shape
from compiler.readers.builder import Builder, Refused
from compiler.readers.cutting import Cut, Cutter
from compiler.readers.refusals import refusal
from compiler.readers.tracer import Origin, Tracer

INPUT = "input"
FLOAT_TOLERANCE = 5e-3
"""Folding changes the last bits, and a deep network magnifies that."""
MAX_INPUT_VALUES = 1 << 24


@dataclass(kw_only=True, eq=False)
class Reading:
    """Making one runs ``model`` on an input of ``sizes``, with a batch of one."""

    model: Callable[[Tensor], Any]
    origin: Origin
    sizes: tuple[int, ...]
    oracle: Callable[[Tensor], Any]
    """The user's own way to run the model."""
    oracle_name: str
    tolerance: float = FLOAT_TOLERANCE
    """How far from the oracle's, as a share of their size, results may be."""
    channels_last: bool = False
    metadata: Mapping[str, str] = field(default_factory=dict)
    input: str = INPUT
    shape: Shape | None = None
    """The input as the core holds it, if its sizes do not say."""
    taken: set[str] = field(default_factory=set)
    """Names that other parts of the model have."""

    @plain_floats()
    def __post_init__(self) -> None:
        if prod(self.sizes) > MAX_INPUT_VALUES:
            raise UserError(f"an input may have {MAX_INPUT_VALUES:,} values, not {self.sizes}")
        example = torch.rand(1, *self.sizes, generator=torch.Generator().manual_seed(0))
        place = example.movedim(-1, 1) if self.channels_last else example
        self._builder = Builder(self.input, self.shape or as_shape(place.shape[1:]), self.taken)
        tracer = Tracer(self._builder, self.origin)
        tracer.start(example, self.from_map(self._builder.tags(self.input)), place)
        try:
            with tracer:
                returned = self.model(example)
        except UserError:
            raise
        except Exception as error:
            reason = f"cannot trace the model on inputs of {self.sizes}: {first_line(error)}"
            raise UserError(reason) from error
        outputs, layout = tree_flatten(returned)
        if not outputs or not all(isinstance(output, Tensor) for output in outputs):
            raise UserError("the model must return tensors, alone or in tuples, lists and dicts")
        cutter = Cutter(tracer, [tracer.slot(output) for output in outputs])
        self.complaints = cutter.complaints
        self.output_sizes = [tuple(output.shape) for output in outputs]
        self.nesting = layout.unflatten(range(len(outputs)))
        """What the model returns, with each output's index in its place."""
        self._cut = cache(cutter.cut)

    @property
    def input_shape(self) -> Shape:
        return self._builder.shapes[self.input]

    @property
    def is_scrambled(self) -> bool:
        """Whether something was refused that reads the input almost as it comes."""
        near = {self.input}
        for layer in self._builder.layers.values():
            if not isinstance(layer, Convolution) and near.issuperset(layer.inputs):
                if isinstance(layer, Refused) and layer.complaint:
                    return True
                near.add(layer.name)
        return False

    def to_map(self, sample: Tensor) -> Tensor:
        """One input of the model's as (channels, rows, columns)."""
        sample = sample.reshape(self.sizes)
        return (sample.movedim(-1, 0) if self.channels_last else sample).reshape(self.input_shape)

    def from_map(self, sample: Tensor) -> Tensor:
        """The reverse, as a batch of one."""
        return (sample.movedim(0, -1) if self.channels_last else sample).reshape(1, *self.sizes)

    def cut(self, *, raw: bool = True) -> Cut:
        """Where the host decodes, it starts from the last layers, since bytes hold logits best.

        With ``raw``, every output counts as decoded.
        """
        if complaints := self.complaints():
            raise refusal(complaints)
        return self._cut(raw)

    @plain_floats()
    def verify(self, samples: Sequence[Tensor], cut: Cut | None = None) -> None:
        """Refuse a graph that differs from the model on these (channels, rows, columns) inputs."""
        graph, tail = cut or self.cut()
        for sample in samples:
            self.compare(tail(graph.run(sample)), self.oracle(self.from_map(sample).clone()))

    def compare(self, found: Any, wanted: Any) -> None:
        found, wanted = tree_leaves(found), tree_leaves(wanted)
        alike = [x.shape for x in found] == [x.shape for x in wanted]
        for index, (ours, theirs) in enumerate(zip(found, wanted, strict=True) if alike else ()):
            if not theirs.isfinite().all():
                raise UserError(
                    f"output {index} is infinite or not a number on the calibration inputs"
                )
            alike &= _difference(ours.double(), theirs.double(), self.tolerance) <= self.tolerance
        if not alike:
            raise UserError(
                f"the model as read gives other results than {self.oracle_name} on the calibration "
                "inputs; it may keep state, draw random numbers or compute outside torch"
            )


def read_either_way(**fields: Any) -> Reading:
    """A reading with the input's channels first or, if only that makes sense, last."""
    sizes, taken = fields["sizes"], fields.pop("taken", set())
    is_open = len(sizes) > 1 and "input" not in fields
    likely = is_open and len(sizes) == 3 and sizes[2] <= 4 < sizes[0]
    readings = []
    for channels_last in (likely, not likely)[: 1 + is_open]:
        readings.append(Reading(**fields, channels_last=channels_last, taken=set(taken)))
        if not readings[-1].is_scrambled:
            break
    reading = min(readings, key=lambda reading: reading.is_scrambled)
    taken |= reading.taken
    return reading


def _difference(ours: Tensor, theirs: Tensor, tolerance: float) -> float:
    """The worst channel's error as a share of its size, which float noise in the rest inflates."""
    if not theirs.numel():
        return 0
    error, size = (x.movedim(1, 0) if x.dim() > 1 else x[None] for x in (ours - theirs, theirs))
    error, size = (x.reshape(len(x), -1).square().mean(1).sqrt() for x in (error, size))
    floor = size.median() + size.square().mean().sqrt() * min(3 * tolerance, 1) + 1e-30
    return float((error / (size + floor)).max())
