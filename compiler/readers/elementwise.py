"""Reading operators that work element by element: functions, scalings, sums and products."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from compiler.float_graph.curves import compose
from compiler.float_graph.layers import Activation, Curve, Multiply, op_of
from compiler.graph import as_shape, one_sample
from compiler.ops.moves import Upsample
from compiler.readers.arrangement import arrange, has_whole_planes
from compiler.readers.builder import ZERO, Builder, Unsupported
from compiler.readers.kernels import Sizes, Tagged
from compiler.tail import base_name, find_operator

SUMS = ("add", "sub", "rsub")


class Frame:
    """How a tensor of the result's sizes is seen as (channels, rows, columns)."""

    def __init__(self, builder: Builder, sizes: Sizes, operands: Sequence[Tensor]) -> None:
        self._sizes = sizes
        self._order: Tensor | None = None
        lead = max(operands, key=lambda tags: tags.untyped_storage().size() * all(tags.stride()))
        if lead.shape == sizes and (name := builder.whole(lead)):
            self.shape = tuple(builder.shapes[name])
            return
        self.shape = tuple(as_shape(one_sample(sizes)))
        if has_whole_planes(builder, self.view(lead)) or not (owners := builder.owners(lead)):
            return
        # With channels last, say, sorting puts each element back where it was made.
        _, rows, columns = builder.shapes[owners[0]]
        ordered, order = lead.expand(sizes).flatten().sort()
        channels, rest = divmod(len(order), rows * columns)
        if not rest and has_whole_planes(builder, ordered.view(channels, rows, columns)):
            self.shape, self._order = (channels, rows, columns), order

    def view(self, tensor: Tensor) -> Tensor:
        tensor = tensor.expand(self._sizes)
        return (tensor if self._order is None else tensor.flatten()[self._order]).reshape(
            self.shape
        )

    def restore(self, tags: Tensor) -> Tensor:
        if self._order is None:
            return tags
        return torch.empty_like(self._order).index_copy_(0, self._order, tags.flatten())


def read_elementwise(
    builder: Builder, sizes: Sizes, operator: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Tensor:
    """The tags of the result."""
    leaves, layout = tree_flatten((args, kwargs), lambda x: isinstance(x, Tagged))
    leaves = [torch.zeros(()) if isinstance(x, Tagged) and _is_zero(x.tags) else x for x in leaves]
    tagged = {n: x for n, x in enumerate(leaves) if isinstance(x, Tagged)}
    if not tagged:
        raise Unsupported
    frame = Frame(builder, sizes, [x.tags for x in tagged.values()])
    sources = [arrange(builder, frame.view(x.tags)) for x in tagged.values()]
    leaves = [_constant(frame, x) if isinstance(x, Tensor) else x for x in leaves]
    for n, x in tagged.items():
        # Tags are large, and the function below outlives them.
        leaves[n] = x.dtype
    places, target = list(tagged), find_operator(operator)

    def function(*values: Tensor) -> Tensor:
        filled = list(leaves)
        for n, value in zip(places, values, strict=True):
            filled[n] = value.to(leaves[n])
        if target._schema.is_mutable:
            filled[0] = (filled[0] if 0 in places else filled[0].expand_as(values[0])).clone()
        own_args, own_kwargs = tree_unflatten(filled, layout)
        result = target(*own_args, **own_kwargs)
        return (result[0] if isinstance(result, tuple) else result).float()

    name = base_name(operator)
    if any(isinstance(x, Tensor) and x.dim() for x in leaves):
        is_line = name in (*SUMS, "mul", "_prelu_kernel") or (name == "div" and places == [0])
        if len(sources) > 1 or not is_line or kwargs.get("rounding_mode"):
            raise Unsupported("its constant differs from channel to channel")
        made = _for_each_channel(builder, function, sources[0], bends=name == "_prelu_kernel")
    else:
        made = _of_one_value(builder, function, sources) or _of_two(
            builder, name, function, sources
        )
    return frame.restore(builder.tags(made))


def _is_zero(tags: Tensor) -> bool:
    return bool(tags[(0,) * tags.dim()] == ZERO and (tags == ZERO).all())


def _constant(frame: Frame, constant: Tensor) -> Tensor:
    """One number, or one for each channel."""
    first = constant.flatten()[0]
    if (constant == first).all():
        return first.clone()
    planes = frame.view(constant)
    if (planes != planes[:, :1, :1]).any():
        raise Unsupported("its constant differs within a channel")
    return planes[:, :1, :1].clone()


def _for_each_channel(builder: Builder, function: Curve, source: str, *, bends: bool) -> str:
    # A far probe keeps a large offset from costing the gain its precision.
    ones, far = torch.ones(builder.shapes[source].channels, 1, 1), -(2.0**30)
    offset = function(0 * ones).flatten()
    gain = (function(far * ones).flatten() - offset) / far
    line = builder.scaled(source, gain, offset)
    if not bends:
        return line
    positive = builder.add(Activation, source, part="positive", curve=torch.relu)
    return builder.sum(builder.scaled(positive, 1 - gain), line)


def _of_one_value(
    builder: Builder, function: Callable[..., Tensor], sources: Sequence[str]
) -> str | None:
    """A curve, if the operands are all functions of one value, as in ``x * sigmoid(x)``."""
    chains = [_ancestry(builder, source) for source in sources]
    root = next((name for name in chains[0] if all(name in chain for chain in chains)), None)
    if root is None:
        return None
    curves = [chain[root] for chain in chains]

    def curve(x: Tensor) -> Tensor:
        return function(*(reduce(compose, steps)(x) if steps else x for steps in curves))

    return builder.add(Activation, root, curve=curve)


def _ancestry(builder: Builder, name: str) -> dict[str, list[Curve]]:
    """Each value that this one is a function of, nearest first, with the curves between."""
    chain: dict[str, list[Curve]] = {name: []}
    while isinstance(layer := builder.layers.get(name), Activation):
        chain[layer.inputs[0]] = [*chain[name], layer.curve]
        name = layer.inputs[0]
    return chain


def _of_two(
    builder: Builder, name: str, function: Callable[..., Tensor], sources: Sequence[str]
) -> str:
    if name in SUMS:
        gains = function(*torch.eye(2)).tolist()
        pairs = zip(sources, gains, strict=True)
        return builder.sum(*(x if gain == 1 else builder.scaled(x, gain) for x, gain in pairs))
    if name != "mul":
        raise Unsupported("two different maps can only be added or multiplied")
    for source, gate in sources, sources[::-1]:
        spread = op_of(builder.layers.get(gate))
        if isinstance(spread, Upsample) and builder.shapes[spread.inputs[0]][1:] == (1, 1):
            return builder.add(Multiply, source, *spread.inputs, by_channel=True)
    # The second factor has a bit less, and its table can be the curve that made it.
    source, gate = sorted(sources, key=lambda x: isinstance(builder.layers.get(x), Activation))
    return builder.add(Multiply, source, gate, by_channel=builder.shapes[gate][1:] == (1, 1))
