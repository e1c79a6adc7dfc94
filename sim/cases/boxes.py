"""Cases for NMS: on its own, in an RPN, in a head, and in a one-stage head."""

import random
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from compiler.box_lists import PIXEL, pack_boxes, pack_image_size
from compiler.graph import Quantisation
from compiler.ops.boxes import MAX_CLASSES, Detect, Level, Nms, Propose
from golden.boxes.rcnn import SCORE_ONE
from golden.boxes.suppression import Boxes
from rtl.config import CoreConfig
from sim.cases import Case, heads
from sim.cases.draws import integers, random_bytes

RANDOM_CASES = 4
HEAD_COLUMNS = 16
SIDE = 320


def _boxes(rng: random.Random, count: int, side: int, labels: int = 1) -> Boxes:
    low = integers(rng, 0, side * PIXEL // 2, count, 2)
    high = low + integers(rng, 1, side * PIXEL // 2, count, 2)
    scores = integers(rng, 0, rng.choice([4, SCORE_ONE]), count)
    return Boxes(torch.cat([low, high], dim=1), scores, integers(rng, 0, labels, count))


def listed(name: str, boxes: Boxes, iou: float, limit: int, spare_slots: int = 0) -> Case:
    op = Nms(name="nms", inputs=("boxes",), iou=iou, limit=limit)
    return Case.of(name, op, boxes=pack_boxes(boxes, len(boxes.scores) + spare_slots))


def given(name: str, corners: Sequence[Sequence[int]], iou: float) -> Case:
    zeros = torch.zeros(len(corners), dtype=torch.long)
    return listed(name, Boxes(torch.tensor(corners), zeros, zeros), iou, len(corners))


def scattered(rng: random.Random, count: int, limit: int, labels: int = 1) -> Case:
    boxes, iou = _boxes(rng, count, rng.choice([20, SIDE, 2047]), labels), rng.uniform(0.1, 0.6)
    return listed(f"{count} boxes of {labels} labels", boxes, iou, limit, spare_slots=2)


def rpn(
    rng: random.Random,
    grids: Sequence[tuple[int, int]],
    shapes: int,
    *,
    values: int = 256,
    spread: float = 0.004,
    **rules: Any,
) -> Case:
    inputs = {
        "image": torch.zeros(1, SIDE // 2, SIDE, dtype=torch.uint8),
        "size": pack_image_size(SIDE // 2 - rng.randrange(32), SIDE - rng.randrange(32)),
    }
    levels = []
    for n, grid in enumerate(grids):
        halves = integers(rng, 8, SIDE // 2, shapes, 2)
        logits = Quantisation(rng.uniform(0.02, 0.1), rng.randint(100, 200))
        levels.append(Level(torch.cat([-halves, halves], dim=1), logits, Quantisation(spread, 120)))
        inputs[f"logits{n}"] = random_bytes(rng, shapes, *grid, values=values)
        inputs[f"deltas{n}"] = random_bytes(rng, 4 * shapes, *grid)
    op = Propose.create(name="proposals", inputs=tuple(inputs), levels=levels, **rules)
    return Case.of(f"RPN over {list(grids)} cells of {shapes}, {rules}", op, **inputs)


def head(
    rng: random.Random,
    slots: int,
    used: int,
    classes: int,
    *,
    values: int = 256,
    spread: float = 0.02,
    **rules: Any,
) -> Case:
    cells = -(-slots // HEAD_COLUMNS), HEAD_COLUMNS
    inputs = {
        "proposals": pack_boxes(_boxes(rng, used, SIDE), slots),
        "size": pack_image_size(SIDE - rng.randrange(99), SIDE - rng.randrange(99)),
        "logits": random_bytes(rng, classes, *cells, values=values),
        "deltas": random_bytes(rng, 4 * classes, *cells),
    }
    scales: dict[str, Any] = {
        "logits": Quantisation(rng.uniform(0.02, 0.2), 99),
        "deltas": Quantisation(spread, 130),
    }
    op = Detect.create(name="detections", inputs=tuple(inputs), **scales, **rules)
    return Case.of(
        f"head over {used} of {slots} proposals, {classes} classes, {rules}", op, **inputs
    )


def slowest(rng: random.Random) -> Iterator[Case]:
    """A small detector's sizes, with every candidate decoded and compared to the very end."""
    case = rpn(rng, [(20, 20)], 12, values=1, spread=0.04, top_k=512, limit=64, iou=0.99)
    # The first 62 anchors give tiny boxes, and all the rest the whole image.
    deltas = torch.full((20 * 20 * 12, 4), 120, dtype=torch.uint8)
    deltas[:62, 0], deltas[:62, 1], deltas[:62, 2:], deltas[62:, 2:] = 125, 125, 60, 255
    yield Case(
        "the slowest RPN",
        case.graph,
        {**case.inputs, "deltas0": deltas.view(20, 20, -1).permute(2, 0, 1)},
    )

    case = head(rng, 64, 64, 21, values=1, iou=0.99, score_threshold=0.01)
    # Every class ties above the threshold, on copies of four boxes.
    logits = case.inputs["logits"].index_fill(0, torch.arange(1, 21), 255)
    proposals = case.inputs["proposals"][:, :, torch.arange(64) % 4]
    changed = {
        "proposals": proposals,
        "logits": logits,
        "deltas": torch.full((84, 4, 16), 130, dtype=torch.uint8),
    }
    yield Case("the slowest head", case.graph, {**case.inputs, **changed})


def cases(rng: random.Random, core: CoreConfig) -> Iterator[Case]:
    low, high = -(1 << 15), (1 << 15) - 1
    odd = [[5, 5, 5, 5], [5, 5, 5, 5], [9, 9, 0, 0], [9, 9, 0, 0], [0, 0, 10, 10], [0, 0, 10, 3]]
    yield given("no area, inverted, and an IoU of exactly 0.3", odd, 0.3)
    huge = [[low, low, high, high], [low, low, high - 1, -1], [low + 1, low, high, 0]]
    yield given("the largest boxes", [*huge, [0, 0, 10, 10], [0, 0, 10, 5]], 0.5)
    yield scattered(rng, 20, 9, labels=2)
    yield rpn(rng, [(2, 3)], 5, values=4, top_k=12, limit=11, iou=0.3, min_size=20)
    yield rpn(rng, [(2, 1), (1, 1)], 17, spread=0.1, top_k=7, limit=4, score_threshold=0.5)
    yield head(rng, 3, 2, 18, values=8, limit=5)
    yield head(rng, 18, 0, 2, limit=2, score_threshold=0.99)
    yield scattered(rng, 0, 1)
    yield scattered(rng, 1024, 1024, labels=4)
    yield scattered(rng, 300, 300, labels=MAX_CLASSES)
    yield rpn(rng, [(20, 20)], 12, top_k=1024, limit=64)
    yield rpn(rng, [(7, 9)], 3, values=1, top_k=100, limit=100)
    yield rpn(rng, [(3, 3)], 3, top_k=9, limit=3, score_threshold=1.0)
    yield rpn(rng, [(10, 10), (10, 10), (5, 5)], 15, top_k=150, limit=150, score_threshold=0.05)
    yield head(rng, 64, 64, 21)
    yield head(rng, 16, 9, 91, spread=0.5)
    yield head(rng, 5, 5, MAX_CLASSES, values=1, score_threshold=0.0)
    yield from slowest(rng)
    for _ in range(RANDOM_CASES):
        limit, iou = rng.randint(1, 60), rng.uniform(0.2, 0.8)
        shared: dict[str, Any] = {"limit": limit, "iou": iou, "min_size": rng.choice([0.01, 30])}
        grids = [(rng.randint(1, 9), rng.randint(1, 9)) for _ in range(rng.randint(1, 3))]
        slots = rng.randint(1, 40)
        yield scattered(rng, rng.randint(1, 200), limit, labels=rng.randint(1, 5))
        yield rpn(rng, grids, rng.randint(1, 20), top_k=rng.randint(1, 200), **shared)
        yield head(rng, slots, rng.randint(0, slots), rng.randint(2, 30), **shared)
    yield from heads.cases(rng, core)
