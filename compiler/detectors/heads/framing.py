"""The size that a one-stage detector sees its pictures at."""

from collections.abc import Sequence
from dataclasses import replace
from math import isclose, log2

from compiler.box_lists import MAX_SIDE
from compiler.detectors.framing import Framing
from compiler.detectors.heads.head import Coding, Head
from compiler.errors import UserError
from compiler.float_graph.graph import FloatGraph
from compiler.graph import Shape

GREY = 114
"""What YOLOs are trained to see around a picture."""
LEAST_SIDE = 8
_ROUND = 1024
"""A side that every stride divides."""


def frame_for(head: Head, graph: FloatGraph, size: Sequence[int] | None) -> Framing:
    """As in their training, an SSD's pictures are stretched and a YOLO's are padded.

    ``size`` is the long side, or the height and width. Without it, the model's own holds.
    """
    if size and not (len(size) <= 2 and all(LEAST_SIDE <= side <= MAX_SIDE for side in size)):
        raise UserError(f"--size takes one or two sides from {LEAST_SIDE} to {MAX_SIDE} pixels")
    own = graph.input_shape
    long_side = max(size or own[1:])
    rows, columns = (round(side * long_side / max(own[1:])) for side in own[1:])
    rows, columns = size if size and len(size) == 2 else (rows, columns)
    framing = Framing(
        min_size=long_side,
        max_size=long_side,
        fixed_size=None,
        multiple=1,
        background=(GREY,) * own.channels,
    )
    strides = [side for level in head.levels for side in level.stride]
    if head.coding is Coding.SSD or not all(isclose(x, round(x), rel_tol=1e-3) for x in strides):
        return replace(framing, fixed_size=(columns, rows))
    is_free = len(size) == 1 if size else rows == columns
    if not is_free and (rows, columns) == own[1:]:
        return replace(framing, frame=(columns, rows))
    frame = None if is_free else (columns, rows)
    return replace(framing, multiple=_coarsest_stride(graph), frame=frame)


def _coarsest_stride(graph: FloatGraph) -> int:
    """At multiples of it, every map that is enlarged again matches those that it joins."""
    large = replace(graph, input_shape=graph.input_shape._replace(rows=_ROUND, columns=_ROUND))
    sides = {side for shape in large.shapes.values() for side in shape[1:] if side > 1}
    return 1 << round(log2(_ROUND / min(sides)))


def refitted(head: Head, graph: FloatGraph, image: Shape) -> Head:
    """The head on another size of image. Cells that divided the image evenly still do."""
    levels, resized = [], replace(graph, input_shape=image)
    for level in head.levels:
        before, after = (
            [x.input_shape[axis] / x.shapes[level.deltas.source][axis] for axis in (2, 1)]
            for x in (graph, resized)
        )
        is_even = all(
            isclose(a, b, rel_tol=1e-3) for a, b in zip(level.stride, before, strict=True)
        )
        levels.append(replace(level, stride=(after[0], after[1])) if is_even else level)
    return replace(head, levels=tuple(levels))
