"""Cases for one-stage heads: each kind of YOLO, and SSD."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from compiler.box_lists import pack_image_size
from compiler.detectors.heads.head import Coding, Head, Level, Tap
from compiler.detectors.heads.tables import Rules, head_op
from compiler.graph import Quantisation
from rtl.config import CoreConfig
from rtl.isa.boxes import MAX_BINS, Scoring
from sim.cases import Case
from sim.cases.draws import integers, random_bytes

RANDOM_CASES = 6
KINDS = {
    "YOLOv8": (Coding.BINS, Scoring.SIGMOID),
    "YOLOv6": (Coding.SIDES, Scoring.SIGMOID),
    "YOLOv5": (Coding.YOLO5, Scoring.OBJECTNESS),
    "YOLOv3": (Coding.YOLO3, Scoring.OBJECTNESS),
    "YOLOX": (Coding.YOLOX, Scoring.OBJECTNESS),
    "SSD": (Coding.SSD, Scoring.SOFTMAX),
}


def one_stage(
    rng: random.Random,
    kind: str,
    grids: Sequence[tuple[int, int]],
    shapes: int,
    rivals: int,
    *,
    classes: int = 0,
    bins: int = 16,
    share: float = 0.2,
    values: int = 256,
    side: int = 320,
    **rules: Any,
) -> Case:
    """A head in which about ``share`` of the logits are random, and the rest too low to pass."""
    coding, scoring = KINDS[kind]
    bins = bins if coding is Coding.BINS else 0
    inputs = {"size": pack_image_size(side - rng.randrange(32), side - rng.randrange(32))}
    levels, formats = [], {}
    for n, (rows, columns) in enumerate(grids):
        widths = {f"deltas{n}": 4 * max(bins, 1), f"logits{n}": rivals}
        widths |= {} if scoring is Scoring.SIGMOID else {f"lead{n}": 1}
        for name, width in widths.items():
            inputs[name] = random_bytes(rng, shapes * width, rows, columns, values=values)
            formats[name] = Quantisation(0.03 if name == f"deltas{n}" else 0.06, 128)
        logits = inputs[f"logits{n}"]
        logits[integers(rng, 0, 10_000, *logits.shape) >= share * 10_000] //= 8
        if scoring is Scoring.SOFTMAX:
            inputs[f"lead{n}"] |= 128
        deltas, scores, *lead = (Tap(name, tuple(range(len(inputs[name])))) for name in widths)
        level = Level(
            deltas=deltas,
            logits=scores,
            lead=lead[0] if lead else None,
            stride=(side / columns, side / rows),
            anchors=tuple((rng.uniform(4, 40), rng.uniform(4, 40)) for _ in range(shapes)),
            move_gain=rng.uniform(0.1, 2),
            growth_gain=rng.uniform(0.2, 1),
        )
        levels.append(level)
    head = Head(levels=tuple(levels), coding=coding, scoring=scoring, bins=bins)
    op = replace(
        head_op(head, "size", formats, Rules.usual(head)), classes=classes or rivals, **rules
    )
    name = f"{kind} over {list(grids)} cells of {shapes}, {rivals} classes, {rules}"
    return Case.of(name, op, **inputs)


def small(rng: random.Random) -> Iterator[Case]:
    yield one_stage(rng, "YOLOv8", [(2, 3), (1, 1)], 1, 20, bins=5, share=0.05, limit=6)
    yield one_stage(rng, "YOLOv5", [(1, 4)], 3, 3, top_k=5, limit=5, iou=1.0)
    yield one_stage(rng, "SSD", [(2, 2)], 5, 4, classes=3, share=0.5, top_k=7, limit=7, iou=1.0)


def cases(rng: random.Random, core: CoreConfig) -> Iterator[Case]:
    if not core.general_layers:
        return
    yield from small(rng)
    yield one_stage(rng, "YOLOv8", [(3, 3)], 1, 5, share=0)
    yield one_stage(rng, "YOLOv8", [(4, 4)], 1, 1, bins=MAX_BINS, share=1, values=2, iou=1.0)
    yield one_stage(rng, "YOLOv8", [(4, 4)], 2, 127, bins=2, values=3, top_k=1, min_score=0)
    yield one_stage(rng, "YOLOv8", [(80, 80), (40, 40), (20, 20)], 1, 80, share=0.001, side=640)
    yield one_stage(rng, "YOLOv3", [(20, 20), (10, 10)], 3, 80, share=0.01)
    yield one_stage(rng, "YOLOX", [(2, 250), (9, 2)], 1, 1, share=1, side=2040, limit=300)
    yield one_stage(rng, "SSD", [(5, 5), (3, 3), (1, 1)], 6, 90, min_score=66, limit=300)
    yield one_stage(rng, "SSD", [(2, 3)], 32, 1, values=1, min_score=0, top_k=100)
    for n in range(RANDOM_CASES):
        grids = [(rng.randint(1, 9), rng.randint(1, 9)) for _ in range(rng.randint(1, 3))]
        rivals, top_k = rng.randint(1, 40), rng.randint(1, 200)
        yield one_stage(
            rng,
            list(KINDS)[n % len(KINDS)],
            grids,
            rng.randint(1, 4),
            rivals,
            classes=rng.randint(1, rivals),
            bins=rng.randint(2, MAX_BINS),
            values=rng.choice([8, 256]),
            top_k=top_k,
            limit=top_k,
            iou=rng.uniform(0.2, 1),
        )
