"""How long the calls that users make take on this computer, and how that grows with the job."""

import math
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import fpga_rcnn
from compiler.ops.boxes import Propose
from compiler.program import assemble
from fpga_rcnn.detector import Detector
from fpga_rcnn.driver.runner import find_target
from fpga_rcnn.images.reading import read_image, sample_photo
from fpga_rcnn.measuring.bench.footprint import footprint, seconds
from fpga_rcnn.measuring.bench.workloads import MOBILENET, Workload, compiled_workload, untrained
from fpga_rcnn.models import SHIPPED_DETECTOR
from rtl.config import DEFAULT_TARGET

GROWTH = 10


def _shipped() -> Detector:
    detector = fpga_rcnn.load(SHIPPED_DETECTOR)
    assert isinstance(detector, Detector)
    return detector


def call_times() -> Iterator[tuple[str, float]]:
    command = [sys.executable, "-m", "fpga_rcnn", "--help"]
    yield "fpga-rcnn --help", seconds(partial(subprocess.run, command, capture_output=True))
    yield "compile MobileNetV2", seconds(partial(fpga_rcnn.compile, *untrained(MOBILENET)))
    yield "load the detector", seconds(_shipped)
    detector, photo = _shipped(), read_image(sample_photo())
    with tempfile.TemporaryDirectory() as folder:
        yield "save it", seconds(partial(detector.save, Path(folder, "model.safetensors")))
    yield "schedule it", seconds(partial(detector.runner.program, detector.input_shapes))
    for device in "golden", "rtl":
        yield f"detect on {device}, first", seconds(partial(detector.detect, photo, device))
        yield f"detect on {device}, again", seconds(partial(detector.detect, photo, device))


def growth() -> Iterator[tuple[str, float, float]]:
    """The time and peak memory of scheduling and golden on ten times the job, over the usual's."""
    detector = _shipped()
    usual = compiled_workload(detector)
    ops = [
        replace(op, limit=op.limit * GROWTH) if isinstance(op, Propose) else op
        for op in usual.graph.ops
    ]
    side = round(detector.framing.min_size * GROWTH**0.5)
    detector.framing = replace(detector.framing, min_size=side, max_size=side)
    jobs = {
        "pixels": (compiled_workload(detector), 1),
        "proposals": (usual._replace(graph=replace(usual.graph, ops=tuple(ops))), 1),
        "images": (usual, GROWTH),
    }
    base_time, base_memory = footprint(partial(_schedule_and_run, usual, 1))
    for name, job in jobs.items():
        elapsed, memory = footprint(partial(_schedule_and_run, *job))
        yield (
            name,
            elapsed / base_time,
            memory / base_memory if memory and base_memory else math.nan,
        )


def _schedule_and_run(work: Workload, images: int) -> None:
    program = assemble(work.graph, work.input_shapes, find_target(DEFAULT_TARGET))
    for _ in range(images):
        program.job(work.inputs)
        work.graph.golden(work.inputs)
