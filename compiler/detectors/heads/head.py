"""What a one-stage head computes, in floats: where its channels lie, and how they become boxes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

import torch

from rtl.isa.boxes import Scoring

Maps = Mapping[str, torch.Tensor]
"""Raw maps of (channels, rows, columns), by name."""


class Coding(Enum):
    """How an anchor's deltas give its box. ``move`` and ``growth`` have the formulas."""

    BINS = "YOLOv8"
    SIDES = "YOLOv6"
    YOLO3 = "YOLOv3"
    YOLO5 = "YOLOv5"
    YOLOX = "YOLOX"
    SSD = "SSD"


class Tap(NamedTuple):
    """Some channels of a raw map: all of one anchor shape's, and then the next one's."""

    source: str
    channels: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Level:
    deltas: Tap
    """dx, dy, dw, dh; or the left, top, right and bottom sides, or their bins."""
    logits: Tap
    lead: Tap | None
    """The objectness, or the background's logit."""
    stride: tuple[float, float]
    anchors: tuple[tuple[float, float], ...]
    """In pixels, and like ``stride`` with x first. Heads with no anchors have one, a cell."""
    move_gain: float = 1
    growth_gain: float = 1

    @property
    def class_count(self) -> int:
        """Without the background."""
        return len(self.logits.channels) // len(self.anchors)

    @property
    def taps(self) -> list[Tap]:
        return [tap for tap in (self.deltas, self.logits, self.lead) if tap]

    def read(self, tap: Tap, maps: Maps) -> torch.Tensor:
        """As (shapes, rows, columns, an anchor's channels)."""
        return (
            maps[tap.source][list(tap.channels)]
            .unflatten(0, (len(self.anchors), -1))
            .movedim(1, -1)
        )

    def pick(self, tap: Tap, order: Sequence[int]) -> Tap:
        """These of each anchor's channels."""
        channels = torch.tensor(tap.channels).view(len(self.anchors), -1)[:, list(order)]
        return Tap(tap.source, tuple(channels.flatten().tolist()))


@dataclass(frozen=True, kw_only=True)
class Head:
    levels: tuple[Level, ...]
    coding: Coding
    scoring: Scoring
    bins: int = 0

    @property
    def class_count(self) -> int:
        return self.levels[0].class_count

    def keeping(self, classes: Sequence[int]) -> "Head":
        """The head with these classes first. Only a softmax still needs the others."""
        others = [n for n in range(self.class_count) if n not in classes]
        order = [*classes, *others] if self.scoring is Scoring.SOFTMAX else classes
        levels = (replace(level, logits=level.pick(level.logits, order)) for level in self.levels)
        return replace(self, levels=tuple(levels))

    def renamed(self, rename: Callable[[str], str]) -> "Head":
        def tap(old: Tap) -> Tap:
            return old._replace(source=rename(old.source))

        levels = (
            replace(x, deltas=tap(x.deltas), logits=tap(x.logits), lead=x.lead and tap(x.lead))
            for x in self.levels
        )
        return replace(self, levels=tuple(levels))

    def move(self, level: Level, deltas: torch.Tensor) -> torch.Tensor:
        """From the middle of the cell: in the anchor's sizes for SSD, and otherwise in strides."""
        if self.coding in (Coding.SSD, Coding.SIDES):
            return level.move_gain * deltas
        if self.coding is Coding.YOLOX:
            return deltas - 0.5
        return level.move_gain * (deltas.sigmoid() - 0.5)

    def growth(self, level: Level, deltas: torch.Tensor) -> torch.Tensor:
        """The box's size over the anchor's."""
        if self.coding is Coding.YOLO5:
            return (2 * deltas.sigmoid()) ** 2
        if self.coding is Coding.SIDES:
            return deltas.relu()
        return (level.growth_gain * deltas).exp()

    def boxes(self, level: Level, maps: Maps) -> torch.Tensor:
        """Corners in pixels, as (shapes, rows, columns, 4)."""
        deltas = level.read(level.deltas, maps)
        stride, anchors = deltas.new_tensor(level.stride), deltas.new_tensor(level.anchors)
        anchors = anchors[:, None, None]
        if self.bins:
            odds = deltas.unflatten(-1, (4, -1)).softmax(-1)
            deltas = (odds * torch.arange(self.bins)).sum(-1)
        if self.coding in (Coding.BINS, Coding.SIDES):
            near, far = deltas.chunk(2, -1)
            move, growth = (far - near) / 2, near + far
        else:
            move, growth = self.move(level, deltas[..., :2]), self.growth(level, deltas[..., 2:])
        row, column = torch.meshgrid(*map(torch.arange, deltas.shape[1:3]), indexing="ij")
        cells = torch.stack([column, row], dim=-1).to(deltas.dtype)
        centre = (cells + 0.5) * stride + move * (anchors if self.coding is Coding.SSD else stride)
        return torch.cat([centre - growth * anchors / 2, centre + growth * anchors / 2], dim=-1)

    def scores(self, level: Level, maps: Maps) -> torch.Tensor:
        """As (shapes, rows, columns, classes)."""
        logits = level.read(level.logits, maps)
        if level.lead is None:
            return logits.sigmoid()
        lead = level.read(level.lead, maps)
        if self.scoring is Scoring.SOFTMAX:
            return torch.cat([lead, logits], dim=-1).softmax(-1)[..., 1:]
        return lead.sigmoid() * logits.sigmoid()

    def decode(self, maps: Maps) -> tuple[torch.Tensor, torch.Tensor]:
        """Every anchor's box and scores, a row each."""
        boxes = [self.boxes(level, maps).flatten(0, 2) for level in self.levels]
        scores = [self.scores(level, maps).flatten(0, 2) for level in self.levels]
        return torch.cat(boxes), torch.cat(scores)


def split_anchors(head: Head, channels: Mapping[str, int], shapes: int) -> Level | None:
    """A level whose anchors each have deltas, any lead and then logits, across these maps in turn.

    None if the channels do not divide so. Its stride and anchors are yet to be filled in.
    """
    if any(count % shapes for count in channels.values()):
        return None
    places = [(name, n) for name, count in channels.items() for n in range(count // shapes)]
    box = 4 * max(head.bins, 1)
    start = box + (head.scoring is not Scoring.SIGMOID)
    taps = []
    for part in (places[:box], places[start:], places[box:start])[: 2 + start - box]:
        if len({name for name, _ in part}) != 1:
            return None
        source = part[0][0]
        firsts = range(0, channels[source], channels[source] // shapes)
        taps.append(Tap(source, tuple(first + n for first in firsts for _, n in part)))
    deltas, logits, *lead = taps
    if head.scoring is Scoring.SOFTMAX and lead[0].source != logits.source:
        return None
    blank = (1.0, 1.0)
    return Level(
        deltas=deltas,
        logits=logits,
        lead=lead[0] if lead else None,
        stride=blank,
        anchors=(blank,) * shapes,
    )
