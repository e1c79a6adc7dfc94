"""From the tags of what a layer reads, to the splits, joins, padding and resizing that make it."""

from itertools import product

import torch
from torch import Tensor

from compiler.float_graph.layers import Pad
from compiler.graph import as_shape
from compiler.lowering.window import MAX_KERNEL
from compiler.ops.moves import Concat, Interleave, Select, Upsample
from compiler.readers.builder import FILLS, Builder, Scrambled, Unsupported, split_tags
from compiler.readers.windows import convolve

MAX_WEAVE = 4
SCRAMBLED = "what it reads is rearranged in a way that the core cannot follow"


def as_map(tags: Tensor) -> Tensor:
    """A batch of one as (channels, rows, columns)."""
    if tags.dim() not in (2, 3, 4) or len(tags) != 1:
        raise Scrambled("it does not read one sample at a time")
    return tags.reshape(as_shape(tags.shape[1:]))


def arrange(builder: Builder, tags: Tensor, *, fill: float = 0) -> str:
    """A value that equals these tags of (channels, rows, columns), made by new layers if need be.

    A border may hold the constant ``fill``, or zeros.
    """
    if (name := builder.whole(tags)) and builder.shapes[name] == tags.shape:
        return name
    if (tags < 0).any():
        return _with_constants(builder, tags, fill)
    if not has_planes(tags):
        return _woven(builder, tags)
    owners = [builder.owner(plane) for plane in split_tags(tags[:, 0, 0])[0].tolist()]
    groups: dict[str, list[int]] = {}
    for channel, owner in enumerate(owners):
        groups.setdefault(owner, []).append(channel)
    parts = [_from_one(builder, owner, tags[channels]) for owner, channels in groups.items()]
    return _joined(builder, parts, [n for channels in groups.values() for n in channels])


def has_planes(tags: Tensor) -> bool:
    """Whether each channel comes from a single plane."""
    planes = split_tags(tags)[0]
    return bool((planes == planes[:, :1, :1]).all())


def has_whole_planes(builder: Builder, tags: Tensor) -> bool:
    _, rows, columns = split_tags(tags)
    in_place = (rows == torch.arange(tags.shape[1])[:, None]) & (
        columns == torch.arange(tags.shape[2])
    )
    sizes = {builder.shapes[name][1:] for name in builder.owners(tags[:, 0, 0])}
    return sizes == {tags.shape[1:]} and has_planes(tags) and bool(in_place.all())


def select(builder: Builder, source: str, channels: list[int]) -> str:
    if channels == list(range(builder.shapes[source].channels)):
        return source
    return builder.copy(Select, source, part="select", channels=tuple(channels))


def _joined(builder: Builder, parts: list[str], places: list[int]) -> str:
    """The parts' channels, each moved to its entry in ``places``."""
    joined = parts[0] if len(parts) == 1 else builder.copy(Concat, *parts, part="cat")
    return select(builder, joined, torch.tensor(places).argsort().tolist())


def _with_constants(builder: Builder, tags: Tensor, fill: float) -> str:
    computed = tags >= 0
    fills = {FILLS.get(tag) for tag in tags[~computed].unique().tolist()}
    if not computed.any() or fills not in ({0}, {fill}):
        raise Unsupported("only zeros can pad what it reads")
    channels, rows, columns = (
        computed.any(axes).nonzero().flatten() for axes in ((1, 2), (0, 2), (0, 1))
    )
    top, bottom, left, right = (
        int(rows[0]),
        int(rows[-1]) + 1,
        int(columns[0]),
        int(columns[-1]) + 1,
    )
    inside = tags[channels, top:bottom, left:right]
    if (inside < 0).any():
        raise Scrambled(SCRAMBLED)
    name = arrange(builder, inside)
    if blank := sorted({*range(len(tags))} - {*channels.tolist()}):
        zeros = convolve(builder, name, torch.zeros(len(blank), len(inside), 1, 1), part="zeros")
        name = _joined(builder, [name, zeros], channels.tolist() + blank)
    padding = (left, tags.shape[2] - right, top, tags.shape[1] - bottom)
    if not any(padding):
        return name
    return builder.add(Pad, name, part="pad", padding=padding, fill=fills.pop())


def _woven(builder: Builder, tags: Tensor) -> str:
    """A pixel shuffle."""
    for down, across in product(range(1, MAX_WEAVE + 1), repeat=2):
        phases = [tags[:, y::down, x::across] for y, x in product(range(down), range(across))]
        if len({phase.shape for phase in phases}) == 1 and all(map(has_planes, phases)):
            if not all(has_whole_planes(builder, phase) for phase in phases):
                break
            parts = [arrange(builder, phase) for phase in phases]
            return builder.copy(Interleave, *parts, part="weave", factors=(down, across))
    raise Scrambled(SCRAMBLED)


def _from_one(builder: Builder, source: str, tags: Tensor) -> str:
    planes, rows, columns = split_tags(tags)
    if (rows != rows[:, :, :1]).any() or (columns != columns[:, :1]).any():
        raise Scrambled(SCRAMBLED)
    channels = planes[:, 0, 0] - builder.first_plane(source)
    places, sides = (rows[:, :, 0], columns[:, 0]), builder.shapes[source][1:]
    axes = [
        _resampled(x[0], side) if (x == x[0]).all() else None
        for x, side in zip(places, sides, strict=True)
    ]
    if not (axes[0] and axes[1]):
        return _picked(builder, source, channels, places)
    (down, *vertical), (across, *horizontal) = axes[0], axes[1]
    name = select(builder, source, channels.tolist())
    if (down, across) != (1, 1):
        name = builder.copy(Upsample, name, part="upsample", factors=(down, across))
    padding = (*horizontal, *vertical)
    return builder.add(Pad, name, part="crop", padding=padding) if any(padding) else name


def _resampled(places: Tensor, side: int) -> tuple[int, int, int] | None:
    """How often each cell is repeated along an axis, and what is then added at either end."""
    repeats = places.unique_consecutive(return_counts=True)[1]
    factor = int(repeats.max())
    start = (int(places[0]) + 1) * factor - int(repeats[0])
    if not torch.equal(places, (torch.arange(len(places)) + start) // factor):
        return None
    return factor, -start, start + len(places) - side * factor


def _picked(builder: Builder, source: str, channels: Tensor, places: tuple[Tensor, Tensor]) -> str:
    """Every so many pixels, from a start of each channel's own, as in YOLOX's stem."""
    strides, kernel = [], []
    for axis, side in zip(places, builder.shapes[source][1:], strict=True):
        steps = axis.diff().unique().tolist() or [1]
        if len(steps) > 1 or steps[0] < 1:
            raise Scrambled(SCRAMBLED)
        strides.append(steps[0])
        kernel.append(side - steps[0] * (axis.shape[1] - 1))
    if max(kernel) > MAX_KERNEL:
        raise Scrambled(SCRAMBLED)
    weight = torch.zeros(len(channels), builder.shapes[source].channels, *kernel)
    weight[torch.arange(len(channels)), channels, places[0][:, 0], places[1][:, 0]] = 1
    return convolve(builder, source, weight, stride=strides, part="pick")
