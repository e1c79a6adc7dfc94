"""Heads whose decoding is not in the model, and which the user must therefore describe."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from math import inf

from compiler.detectors.heads.head import Coding, Head, Level, split_anchors
from compiler.detectors.heads.probing import Prober
from compiler.errors import UserError
from compiler.readers.reading import Cut
from rtl.isa.boxes import Scoring

RAW_HEADS = {
    "yolov3": Coding.YOLO3,
    "yolov5": Coding.YOLO5,
    "yolov8": Coding.BINS,
    "yolox": Coding.YOLOX,
}
USUAL_BINS = 16
YOLO5_MOVE_GAIN = 2


def described(
    cut: Cut,
    kind: str,
    anchors: Sequence[float] | None,
    scale_xy: Sequence[float] | None,
    class_count: int,
) -> Head:
    """The head that ``--head``, ``--anchors`` and ``--scale-xy`` make of a model's raw maps.

    ``class_count`` is 0 if the classes are not named.
    """
    if kind not in RAW_HEADS:
        raise UserError(f"there is no head {kind!r}; choose from {', '.join(RAW_HEADS)}")
    coding, grids = RAW_HEADS[kind], _grids(cut)
    scoring = Scoring.SIGMOID if coding is Coding.BINS else Scoring.OBJECTNESS
    bins = _bins(next(iter(grids.values())), class_count) if coding is Coding.BINS else 0
    head = Head(levels=(), coding=coding, scoring=scoring, bins=bins)
    shapes, gains = _anchors(kind, anchors, len(grids)), _gains(kind, scale_xy, len(grids))

    levels: list[Level] = []
    for (grid, channels), own, gain in zip(grids.items(), shapes, gains, strict=True):
        level = split_anchors(head, channels, len(own) or 1)
        if not level or (levels and level.class_count != levels[0].class_count):
            given = f" with {len(own)} anchors on each level, as --anchors has it" * bool(own)
            raise UserError(
                f"the {sum(channels.values())} channels of the {grid[0]}x{grid[1]} output do not "
                f"make a {kind} head{given}"
            )
        y, x = map(_stride, cut.graph.input_shape[1:], grid)
        levels.append(replace(level, stride=(x, y), anchors=own or ((x, y),), move_gain=gain))
    return replace(head, levels=tuple(levels))


def _grids(cut: Cut) -> dict[tuple[int, int], dict[str, int]]:
    """From the finest grid on, the channels of each of its maps, in the outputs' order."""
    prober = Prober(cut)
    grids: dict[tuple[int, int], dict[str, int]] = defaultdict(dict)
    for name in sorted(prober.shapes, key=prober.first_use):
        channels, rows, columns = prober.shapes[name]
        grids[rows, columns][name] = channels
    return dict(sorted(grids.items(), reverse=True))


def _stride(pixels: int, cells: int) -> float:
    """A strided layer rounds its map's size, so the nearest power of two is often the truth."""
    powers = (1 << n for n in range(pixels.bit_length() + 1))
    fitting = (n for n in powers if cells == -(-pixels // n))
    return next(fitting, pixels / cells) if pixels % cells else pixels // cells


def _bins(channels: dict[str, int], class_count: int) -> int:
    first, *others = channels.values()
    if others:
        return max(first // 4, 2)
    # A map that could have the usual bins has them, so that a wrong count of names is noticed.
    return (
        max((first - class_count) // 4, 2)
        if class_count and first <= 4 * USUAL_BINS
        else USUAL_BINS
    )


def _anchors(
    kind: str, numbers: Sequence[float] | None, levels: int
) -> list[tuple[tuple[float, float], ...]]:
    if RAW_HEADS[kind] in (Coding.BINS, Coding.YOLOX):
        if numbers:
            raise UserError(f"a {kind} head has no anchors, so it takes no --anchors")
        return [()] * levels
    if not numbers or len(numbers) % (2 * levels):
        raise UserError(
            f"--anchors needs a width and a height for each anchor, and as many anchors on each "
            f"of the model's {levels} levels, finest first; it has {len(numbers or ())} numbers"
        )
    if not all(0 < number < inf for number in numbers):
        raise UserError("--anchors must be sizes in pixels, above 0")
    pairs = tuple(zip(numbers[::2], numbers[1::2], strict=True))
    count = len(pairs) // levels
    return [pairs[start : start + count] for start in range(0, len(pairs), count)]


def _gains(kind: str, scale_xy: Sequence[float] | None, levels: int) -> Sequence[float]:
    if not scale_xy:
        return [YOLO5_MOVE_GAIN if RAW_HEADS[kind] is Coding.YOLO5 else 1] * levels
    if RAW_HEADS[kind] is not Coding.YOLO3:
        raise UserError(f"--scale-xy is for a yolov3 head, not {kind}")
    if len(scale_xy) not in (1, levels) or not all(0 < gain <= 4 for gain in scale_xy):
        raise UserError(
            f"--scale-xy takes one value from 0 to 4, or one for each of {levels} levels"
        )
    return [*scale_xy] * (levels // len(scale_xy))
