"""What the host does after the core's last layer: rearranging, and a final softmax or decoding.

A tail is the model's own last ATen calls, recorded on flat buffers so that views cost no step.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

FEED = "feed"
"""The step that takes one of the core's outputs."""

MOVES = frozenset(
    """_to_copy _unsafe_index _upsample_nearest_exact1d _upsample_nearest_exact2d cat
    channel_shuffle clone constant_pad_nd copy fill flip gather index index_put index_select
    native_channel_shuffle pixel_shuffle pixel_unshuffle repeat roll select_scatter slice_scatter
    stack upsample_nearest1d upsample_nearest2d zero""".split()  # noqa: SIM905
)
"""Operators that only put values in other places."""

FINISHES = frozenset(
    """_log_softmax _softmax amax amin convolution linalg_vector_norm mean mm mv sum
    upsample_bilinear2d""".split()  # noqa: SIM905
)
"""What a tail may compute, besides functions of single elements."""
MAX_WEIGHTS = 64
"""A convolution or product this small is decoding, such as YOLOv8's mean over bins; not a layer."""

_UNTAGGED = frozenset(
    """_prelu_kernel celu elu floor_divide gelu hardsigmoid hardswish hardtanh leaky_relu
    log_sigmoid_forward masked_fill mish rsub silu softplus threshold""".split()  # noqa: SIM905
)


class Slot(NamedTuple):
    """A tensor, as a view of a buffer."""

    buffer: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


class Step(NamedTuple):
    operator: str
    """ATen's name and overload, as in ``add.Tensor``."""
    args: Any
    kwargs: Any
    result: Any


def base_name(operator: str) -> str:
    return operator.partition(".")[0].rstrip("_")


def find_operator(operator: str) -> Any:
    name, _, overload = operator.partition(".")
    return getattr(getattr(torch.ops.aten, name), overload)


def is_elementwise(operator: str) -> bool:
    name = base_name(operator)
    return name in _UNTAGGED or torch.Tag.pointwise in find_operator(operator).tags


def is_finishing(operator: str) -> bool:
    return base_name(operator) in MOVES | FINISHES or is_elementwise(operator)


@dataclass(frozen=True, kw_only=True)
class Tail:
    """Its fields are plain JSON values, as ``encode`` makes them."""

    buffers: Sequence[tuple[int, int, str]]
    """Each one's number, length and type."""
    steps: Sequence[Step]
    outputs: Sequence[Any]

    @property
    def arithmetic(self) -> list[str]:
        """The names of what it computes; none if it only rearranges."""
        names = dict.fromkeys(base_name(step[0]) for step in self.steps)
        return [name.lstrip("_") for name in names if name not in MOVES | {FEED}]

    def __call__(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """The model's outputs, for one sample's maps."""
        buffers = {n: torch.zeros(size, dtype=_dtype(kind)) for n, size, kind in self.buffers}

        def view(slot: Slot) -> Tensor:
            return buffers[slot.buffer].as_strided(*slot[1:])

        with torch.autocast("cpu", enabled=False):
            for operator, args, kwargs, result in self.steps:
                target = _decode(result, view)
                if operator == FEED:
                    made = maps[args[0]].reshape(target.shape)
                elif is_finishing(operator):
                    options = {key: _decode(value, view) for key, value in kwargs.items()}
                    made = find_operator(operator)(*_decode(args, view), **options)
                else:
                    raise ValueError(f"{operator} has no place in a tail")
                target.copy_(made[0] if isinstance(made, tuple) else made)
        return [output.clone() for output in _decode(self.outputs, view)]


def encode(value: Any) -> Any:
    match value:
        case Slot():
            return {"slot": tuple(value)}
        case Tensor():
            kind = str(value.dtype)
            return {"values": value.flatten().tolist(), "sizes": tuple(value.shape), "type": kind}
        case list() | tuple():
            return tuple(map(encode, value))
        case torch.dtype():
            return {"type": str(value)}
        case torch.device() | torch.layout() | torch.memory_format():
            return None
    return value


def _decode(value: Any, view: Callable[[Slot], Tensor]) -> Any:
    match value:
        case {"slot": slot}:
            return view(Slot(*slot))
        case {"values": values, "sizes": sizes, "type": kind}:
            return torch.tensor(values, dtype=_dtype(kind)).view(sizes)
        case {"type": kind}:
            return _dtype(kind)
        case list() | tuple():
            return [_decode(item, view) for item in value]
    return value


def _dtype(name: str) -> torch.dtype:
    return getattr(torch, name.removeprefix("torch."))
