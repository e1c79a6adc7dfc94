"""What a geometry will cost on a board, known before anything is trained."""

import math
from collections.abc import Sequence
from dataclasses import replace

from boards.registry import board_names, find_board
from compiler.detectors.framing import IMAGE
from compiler.errors import UserError
from compiler.graph import Shape
from compiler.ops.boxes import Propose
from fpga_rcnn.datasets.samples import Sample
from fpga_rcnn.driver.runner import Runner
from fpga_rcnn.images.tiling import Tiling
from fpga_rcnn.models import SHIPPED_DETECTOR
from fpga_rcnn.models.faster_rcnn import CANDIDATES_PER_PROPOSAL, LONG_SIDE
from fpga_rcnn.models.loading import load_detector
from fpga_rcnn.training.geometry import LARGEST_CHOSEN, SIZE_STEP, Geometry, choose_geometry

NOMINAL_MHZ = 100
"""For a core that the user clocks."""


def fit_to_board(
    samples: Sequence[Sample], size: int | None, tile: int | None, board: str
) -> tuple[Geometry, int]:
    """The best geometry that the board can run, and the cycles of one square input."""
    for largest in (LARGEST_CHOSEN, 512, 416, LONG_SIDE):
        geometry = choose_geometry(samples, size, tile, largest)
        # A tile need not be seen at its own size.
        if tile and not size and largest < LARGEST_CHOSEN:
            geometry = choose_geometry(samples, min(geometry.size, largest), tile)
        try:
            return geometry, estimate_cycles(geometry, board)
        except UserError as error:
            problem = error
    raise UserError(f"{board} cannot run --size {geometry.size} ({problem}); give a smaller one")


def estimate_cycles(geometry: Geometry, board: str) -> int:
    """The shipped detector has the same layers, but for its number of classes."""
    shipped = load_detector(SHIPPED_DETECTOR)
    top_k = CANDIDATES_PER_PROPOSAL * geometry.proposals
    ops = (
        replace(op, limit=geometry.proposals, top_k=top_k) if isinstance(op, Propose) else op
        for op in shipped.graph.ops
    )
    side = SIZE_STEP * math.ceil(geometry.size / SIZE_STEP)
    shapes = shipped.input_shapes | {IMAGE: Shape(3, side, side)}
    return Runner(replace(shipped.graph, ops=tuple(ops)), board).program(shapes).cycles


def inputs_for(sample: Sample, geometry: Geometry) -> int:
    return len(Tiling(sample.size, geometry.tile).windows) if geometry.tile else 1


def describe(geometry: Geometry, cycles: int, samples: Sequence[Sample], board: str) -> str:
    choices = [
        f"--size {geometry.size}" + (f" --tile {geometry.tile}" if geometry.tile else ", no tiles"),
        f"anchors of {', '.join(map(str, geometry.anchor_sizes))} pixels",
        f"{geometry.proposals} proposals",
        *(["views turned every way (--no-turns keeps them upright)"] if geometry.turns else []),
    ]
    typical = sorted(samples, key=lambda sample: math.prod(sample.size))[len(samples) // 2]
    inputs = inputs_for(typical, geometry)
    mhz = find_board(board).clock_mhz if board in board_names() else NOMINAL_MHZ
    work = "a square picture"
    if geometry.tile:
        work = f"a picture of {typical.size[0]}x{typical.size[1]} in {inputs} tiles"
    return (
        f"using {'; '.join(choices)}\nthe core of {board} at {mhz:g} MHz should do about "
        f"{mhz * 1e6 / (cycles * inputs):.2g} frames a second, for {work}"
    )
