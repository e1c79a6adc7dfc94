"""Where a model is cut between the core and the host."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from compiler.errors import UserError
from compiler.float_graph.curves import as_line, is_like_relu
from compiler.float_graph.folding import fold
from compiler.float_graph.graph import FloatGraph
from compiler.float_graph.layers import Activation, Elementwise, Multiply, op_of
from compiler.floats import plain_floats
from compiler.graph import needed, one_sample
from compiler.ops.moves import Concat, Select
from compiler.readers.builder import Refused
from compiler.readers.tracer import Call, Tracer
from compiler.tail import FEED, MAX_WEIGHTS, Slot, Step, Tail, base_name, encode, is_finishing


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


class Cutter:
    def __init__(self, tracer: Tracer, outputs: Sequence[Slot | Tensor]) -> None:
        self._builder, self._calls, self._buffers = tracer.builder, tracer.calls, tracer.buffers
        self._outputs = outputs

    def complaints(self, *, on_core: bool = False) -> dict[str, str]:
        """Why each layer is unsupported, by its path. With ``on_core``, the host only moves."""
        calls = [call for call, is_cut in self._walk(raw=False) if not is_cut]
        stuck = [call for call in calls if (call.made if on_core else not _host_can_run(call))]
        layers = needed([*self._builder.layers.values()], [x for call in stuck for x in call.made])
        found = [x.complaint for x in layers if isinstance(x, Refused) and x.complaint]
        return dict(found or [call.origin for call in stuck])

    def _walk(self, raw: bool) -> list[tuple[Call, bool]]:
        """The calls from the core's last results, which are marked, to the outputs."""
        found = []
        # For each buffer that is wanted: whether the host computes on it.
        wanted = {slot.buffer: raw for slot in _slots(self._outputs)}
        for call in reversed(self._calls):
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
    def cut(self, raw: bool) -> Cut:
        source = self._builder.source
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
            buffers=[(number, *self._buffers[number]) for number in used],
            steps=steps,
            outputs=encode(self._outputs),
        )
        # An output must be some layer's result.
        copy = Elementwise.identity(f"{source}.out", source, self._builder.shapes[source].channels)
        graph = FloatGraph(
            input=source,
            input_shape=self._builder.shapes[source],
            layers=(),
            outputs=tuple(copy.name if name == source else name for name in maps),
        )
        return Cut(fold(graph.with_layers([*self._builder.layers.values(), copy])), tail)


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
