"""Running a model once, and reading each ATen call that depends on its input."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from compiler.errors import UserError
from compiler.graph import as_shape, one_sample
from compiler.readers.builder import Builder, Refused, Scrambled, Unsupported, constant_tags
from compiler.readers.elementwise import read_elementwise
from compiler.readers.kernels import ATTENTION, KERNELS, Tagged
from compiler.readers.pooling import POOLING
from compiler.tail import MOVES, Slot, Step, base_name, is_elementwise

Origin = Callable[[str], tuple[str, str]]
"""From an operator's name, where in the model the current call lies and what users call it."""

MAX_CALLS = 50_000
_SIZES_ONLY = ("_like", "new_empty", "new_empty_strided", "new_full", "new_ones", "new_zeros")


class Call(NamedTuple):
    step: Step
    """With a ``Slot`` for each tensor that depends on the input."""
    made: tuple[str, ...]
    """The layers whose results it gives, if it is no mere move."""
    feed: Slot | None
    """If its result fills a buffer with all of one layer's: that buffer, in the layer's order."""
    origin: tuple[str, str]


class Tracer(TorchDispatchMode):
    """Each storage that depends on the input has a twin of tags, so views share theirs too."""

    def __init__(self, builder: Builder, origin: Origin) -> None:
        super().__init__()
        self.builder = builder
        self.calls: list[Call] = []
        self.buffers: list[tuple[int, str]] = []
        """Each one's length and type."""
        self._origin = origin
        self._twins = WeakIdKeyDictionary()

    def start(self, example: Tensor, tags: Tensor, place: Tensor) -> None:
        """Make ``example`` the input. ``place`` is the view of it that is the builder's source."""
        self._write(example, tags)
        step = Step("input", (), {}, self.slot(place))
        self.calls.append(Call(step, (self.builder.source,), step.result, ("input", "input")))

    def slot(self, tensor: Tensor) -> Slot | Tensor:
        """Where a tensor lies, or the tensor itself if it is a constant."""
        if not self._depends(tensor):
            return tensor
        number = self._twins[tensor.untyped_storage()][0]
        return Slot(number, tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.ops.aten.index_put_.default and _is_masked_fill(*args):
            func, args = torch.ops.aten.masked_fill_.Tensor, (args[0], args[1][0], args[2])
        operator, name = func.__name__, base_name(func.__name__)
        sources = [x for x in tree_leaves((args, kwargs)) if self._depends(x)]
        is_view = func.is_view or torch.Tag.inplace_view in func.tags or name.startswith("unsafe_")
        if not sources or is_view or name == "_unsafe_view" or name.endswith(_SIZES_ONLY):
            return func(*args, **kwargs)
        if len(self.calls) > MAX_CALLS:
            raise UserError(f"the model makes over {MAX_CALLS:,} calls")
        origin = self._origin(_label(name))
        self.builder.path = origin[0]
        if "out" in kwargs:
            raise UserError(f"cannot trace the model: {origin[0]} writes through out=")
        if func._schema.is_mutable and isinstance(args[0], Tensor) and not self._depends(args[0]):
            self._adopt(args[0], origin)
        slots = tree_map_only(Tensor, self.slot, (args, kwargs))
        tagged = tree_map_only(Tensor, self._tagged, (args, kwargs))
        returned = func(*args, **kwargs)
        results = [x for x in tree_leaves(returned) if isinstance(x, Tensor)]
        if not results:
            raise UserError(f"cannot trace the model: at {origin[0]} it acts on its input's values")

        first, *others = results
        moves = name in MOVES and (name != "_to_copy" or first.is_floating_point())
        try:
            if func.namespace != "aten":
                raise Unsupported
            tags = _move(func, *tagged) if moves else self._read(operator, first, *tagged)
        except Unsupported as refusal:
            moves, tags = False, self._refuse(first, sources, origin, refusal)
        # Further results, such as a pooling's indices, matter only if they are used.
        extra = [(x, self._refuse(x, sources, origin, Unsupported())) for x in others if x.numel()]
        for index, (result, own) in enumerate([(first, tags), *extra]):
            own = own.reshape(result.shape)
            axes = _in_tag_order(own)
            whole = None if moves else self.builder.whole(own.permute(axes))
            made = (whole,) if whole else () if moves else tuple(self.builder.owners(own))
            self._write(result, own)
            fills = result.numel() == len(self._twins[result.untyped_storage()][1])
            feed: Any = self.slot(result.permute(axes)) if whole and fills else None
            step = Step(
                f"{operator}[{index}]" if index else operator, slots[0], slots[1], self.slot(result)
            )
            self.calls.append(Call(step, made, feed, origin))
        return returned

    def _read(self, operator: str, result: Tensor, args: Any, kwargs: Any) -> Tensor:
        name, sizes = base_name(operator), tuple(result.shape)
        if not result.numel():
            return torch.empty(sizes, dtype=torch.long)
        if reader := KERNELS.get(name) or POOLING.get(name):
            return reader(self.builder, sizes, *args, **kwargs)
        if is_elementwise(operator) or name == "_to_copy":
            return read_elementwise(self.builder, sizes, operator, args, kwargs)
        raise Unsupported(*[ATTENTION] * (_label(name) == "attention"))

    def _refuse(
        self, result: Tensor, sources: Sequence[Tensor], origin: tuple[str, str], why: Unsupported
    ) -> Tensor:
        builder, (path, kind) = self.builder, origin
        inputs = {name for source in sources for name in builder.owners(self._tags(source))}
        follows = isinstance(why, Scrambled) and builder.spoilt & inputs
        name = builder.add(
            Refused,
            *inputs,
            part="refused",
            made=as_shape(one_sample(result.shape)),
            complaint=None if follows else (path, ": ".join([kind, *why.args])),
        )
        return builder.tags(name)

    def _adopt(self, tensor: Tensor, origin: tuple[str, str]) -> None:
        """A constant that is about to be written to, as in ``out = zeros(...); out[0] = y``."""
        whole = tensor.new_empty(0).set_(tensor.untyped_storage())
        content = whole.clone()
        self._write(whole, constant_tags(content))
        step = Step("clone.default", (content,), {}, self.slot(whole))
        self.calls.append(Call(step, (), None, origin))

    def _depends(self, value: Any) -> bool:
        is_dense = isinstance(value, Tensor) and value.layout == torch.strided
        return is_dense and value.untyped_storage() in self._twins

    def _tags(self, tensor: Tensor) -> Tensor:
        twin = self._twins[tensor.untyped_storage()][1]
        return twin.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def _tagged(self, tensor: Tensor) -> Tagged | Tensor:
        return Tagged(self._tags(tensor), tensor.dtype) if self._depends(tensor) else tensor

    def _write(self, tensor: Tensor, tags: Tensor) -> None:
        storage = tensor.untyped_storage()
        if storage not in self._twins:
            length = storage.nbytes() // tensor.element_size()
            self._twins[storage] = len(self.buffers), torch.empty(length, dtype=torch.long)
            self.buffers.append((length, str(tensor.dtype)))
        self._tags(tensor).copy_(tags.reshape(tensor.shape))


def _is_masked_fill(x: Tensor, indices: Sequence[Any], value: Tensor, adds: bool = False) -> bool:
    """Whether it is ``x[x < 0] = 0`` or the like."""
    mask = indices[0]
    is_mask = mask is not None and mask.dtype == torch.bool and mask.shape == x.shape
    return is_mask and not value.dim() and not adds


def _label(name: str) -> str:
    """What users call an ATen operator."""
    is_attention = "attention" in name or "transformer" in name
    return "attention" if is_attention else name.removeprefix("_").removeprefix("native_")


def _in_tag_order(tags: Tensor) -> list[int]:
    """The axes, from the one along which tags grow fastest: channels, rows, then columns."""

    def growth(axis: int) -> int:
        corner = tags.as_strided(tags.shape[axis : axis + 1], (tags.stride(axis),))[:2]
        return int(corner[-1] - corner[0])

    return sorted(range(tags.dim()), key=growth if tags.numel() else None, reverse=True)


def _move(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Tensor:
    """Do to the tags what the call did to the values."""
    name = base_name(func.__name__)
    source, *rest = args
    if name in ("clone", "_to_copy"):
        return source.tags
    if name in ("fill", "zero") and not (rest and isinstance(rest[0], Tagged)):
        return constant_tags(torch.as_tensor(rest[0] if rest else 0)).expand_as(source.tags)
    if "upsample" in name:
        # These take only floats, which cannot hold a tag but can hold its place.
        places = torch.arange(source.tags.numel(), dtype=torch.float64).view(source.tags.shape)
        return source.tags.flatten()[func(places, *rest, **kwargs).long()]
    if name == "constant_pad_nd":
        fill = constant_tags(torch.tensor(rest[1] if rest[1:] else 0))
        return func(source.tags, rest[0], int(fill))
    if name == "index_put" and rest[2:] == [True]:
        raise Unsupported

    def swap(value: Any) -> Any:
        if isinstance(value, Tagged):
            if not value.dtype.is_floating_point:
                raise Unsupported("where it reads depends on the input")
            return value.tags
        if isinstance(value, list | tuple):
            return [swap(item) for item in value]
        is_data = isinstance(value, Tensor) and (value.is_floating_point() or name == "copy")
        return constant_tags(value) if is_data else value

    swapped = swap(args)
    if func._schema.is_mutable:
        swapped[0] = swapped[0].clone()
    return func(*swapped, **kwargs)
