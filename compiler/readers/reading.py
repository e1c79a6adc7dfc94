"""A model that has been read, and where it is cut between the core and the host."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves

from compiler.errors import UserError, first_line
from compiler.float_graph.curves import as_line, is_like_relu
from compiler.float_graph.folding import fold
from compiler.float_graph.graph import FloatGraph, needed
from compiler.float_graph.layers import Activation, Convolution, Elementwise, Multiply, op_of
from compiler.graph import Shape, as_shape, one_sample
from compiler.ops.moves import Concat, Select
from compiler.readers.builder import Builder, Refused
from compiler.readers.refusals import refusal
from compiler.readers.tracer import Call, Origin, Tracer
from compiler.tail import FEED, MAX_WEIGHTS, Slot, Step, Tail, base_name, encode, is_finishing

INPUT = "input"
FLOAT_TOLERANCE = 5e-3
"""Folding changes the last bits, and a deep network magnifies that."""
MAX_INPUT_VALUES = 1 << 24


class Cut(NamedTuple):
    graph: FloatGraph
    """What the core runs."""
    tail: Tail
    """From the graph's outputs, in order, to the model's."""

    def plain_outputs(self) -> tuple[tuple[str, tuple[int, ...]], ...]:
        """Each output's value and sizes, for one sample; none if the tail does more."""
        graph, steps = self.graph, self.tail.steps
        if any(x.operator != FEED for x in steps) or any(
            "slot" not in x for x in self.tail.outputs
        ):
            return ()
        fed = {Slot(*step.result["slot"]).buffer: step for step in steps}
        outputs = []
        for slot in (Slot(*output["slot"]) for output in self.tail.outputs):
            source = Slot(*fed[slot.buffer].result["slot"])
            places = torch.arange(prod(source.sizes))
            if not torch.equal(*(places.as_strided(*x[1:]).flatten() for x in (slot, source))):
                return ()
            outputs.append((graph.outputs[fed[slot.buffer].args[0]], one_sample(slot.sizes)))
        return tuple(outputs)


@contextmanager
def plain_floats() -> Iterator[None]:
    """Float32 with no gradients, whatever the caller has set."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
            yield
    finally:
        torch.set_default_dtype(before)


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
        self._tracer = Tracer(self._builder, self.origin)
        self._tracer.start(example, self.from_map(self._builder.tags(self.input)), place)
        try:
            with self._tracer:
                returned = self.model(example)
        except UserError:
            raise
        except Exception as error:
            reason = f"cannot trace the model on inputs of {self.sizes}: {first_line(error)}"
            raise UserError(reason) from error
        outputs, layout = tree_flatten(returned)
        if not outputs or not all(isinstance(output, Tensor) for output in outputs):
            raise UserError("the model must return tensors, alone or in tuples, lists and dicts")
        self._outputs = [self._tracer.slot(output) for output in outputs]
        self.output_sizes = [tuple(output.shape) for output in outputs]
        self.nesting = layout.unflatten(range(len(outputs)))
        """What the model returns, with each output's index in its place."""
        self._cut = cache(self._make_cut)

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

    def complaints(self, *, on_core: bool = False) -> dict[str, str]:
        """Why each layer is unsupported, by its path. With ``on_core``, the host only moves."""
        calls = [call for call, is_cut in self._walk(raw=False) if not is_cut]
        stuck = [call for call in calls if (call.made if on_core else not _host_can_run(call))]
        layers = needed([*self._builder.layers.values()], [x for call in stuck for x in call.made])
        found = [x.complaint for x in layers if isinstance(x, Refused) and x.complaint]
        return dict(found or [call.origin for call in stuck])

    def cut(self, *, raw: bool = True) -> Cut:
        """Where the host decodes, it starts from the last layers, since bytes hold logits best.

        With ``raw``, every output counts as decoded.
        """
        if complaints := self.complaints():
            raise refusal(complaints)
        return self._cut(raw)

    def _walk(self, raw: bool) -> list[tuple[Call, bool]]:
        """The calls from the core's last results, which are marked, to the outputs."""
        found = []
        # For each buffer that is wanted: whether the host computes on it.
        wanted = {slot.buffer: raw for slot in _slots(self._outputs)}
        for call in reversed(self._tracer.calls):
            if (buffer := call.step.result.buffer) not in wanted:
                continue
            is_cut = bool(call.feed) and call.made[0] not in self._builder.spoilt
            if is_cut and wanted[buffer] and _host_can_run(call):
                is_cut = not self._may_be_decoding(call.made[0])
            found.append((call, is_cut))
            computes = wanted.pop(buffer) if is_cut else wanted[buffer] or bool(call.made)
            for slot in [] if is_cut else _slots(call.step[1:3]):
                wanted[slot.buffer] = computes or wanted.get(slot.buffer, False)
        return found[::-1]

    def _may_be_decoding(self, name: str) -> bool:
        """Whether a value follows a split or a function like a sigmoid, and not just its layer."""
        layer = self._builder.layers.get(name)
        if isinstance(layer, Activation):
            line = as_line(layer.curve)
            if not (is_like_relu(layer.curve) or (line and line.low == 0)):
                return True
        if isinstance(layer, Activation | Elementwise):
            return self._may_be_decoding(layer.inputs[0])
        return isinstance(layer, Multiply) or isinstance(op_of(layer), Select | Concat)

    @plain_floats()
    def _make_cut(self, raw: bool) -> Cut:
        maps: list[str] = []
        steps = []
        for call, is_cut in self._walk(raw):
            operator, args, kwargs, result = call.step
            if is_cut:
                operator, args, kwargs, result = FEED, (len(maps),), {}, call.feed
                maps += call.made
            options = {key: encode(value) for key, value in kwargs.items()}
            steps.append(Step(operator, encode(args), options, encode(result)))
        if not maps:
            raise UserError("the model's results do not depend on its input")
        used = sorted({step.result["slot"][0] for step in steps})
        tail = Tail(
            buffers=[(number, *self._tracer.buffers[number]) for number in used],
            steps=steps,
            outputs=encode(self._outputs),
        )
        # An output must be some layer's result.
        copy = Elementwise.identity(f"{self.input}.out", self.input, self.input_shape.channels)
        graph = FloatGraph(
            input=self.input,
            input_shape=self.input_shape,
            layers=(),
            outputs=tuple(copy.name if name == self.input else name for name in maps),
        )
        return Cut(fold(graph.with_layers([*self._builder.layers.values(), copy])), tail)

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


def _slots(values: Any) -> list[Slot]:
    return [x for x in tree_leaves(values, lambda x: isinstance(x, Slot)) if isinstance(x, Slot)]


def _host_can_run(call: Call) -> bool:
    operator, args = call.step[:2]
    if operator.endswith("]") or not hasattr(torch.ops.aten, operator.partition(".")[0]):
        return False
    if base_name(operator) in ("convolution", "mm", "mv"):
        weights = [x for x in args[:2] if isinstance(x, Tensor)]
        is_mean = len(weights) == 1 and weights[0].numel() == max(weights[0].shape)
        return is_mean and weights[0].numel() <= MAX_WEIGHTS
    return is_finishing(operator)
