"""What a trained model, or a checkpoint, remembers of where it came from."""

import hashlib
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fpga_rcnn.datasets.samples import Dataset
from fpga_rcnn.detector import Detector
from fpga_rcnn.training.geometry import Geometry


def remember(detector: Detector, geometry: Geometry, seen: Iterable[str]) -> Detector:
    record = {"geometry": asdict(geometry), "pictures": " ".join(sorted(seen))}
    return detector.with_interface(tile=geometry.tile, training=record)


def trained_on(detector: Detector) -> set[str]:
    """The fingerprints of its training pictures, as far as it knows them."""
    return set(detector.interface.get("training", {}).get("pictures", "").split())


def geometry_of(detector: Detector) -> Geometry:
    return Geometry(**detector.interface.get("training", {}).get("geometry", {}))


def identify_run(dataset: Dataset, start: Path | None) -> dict[str, Any]:
    """By content, so that a run goes on after its files move, but not after they change."""
    return {
        "classes": dataset.classes,
        "pictures": _digest([sample.fingerprint for sample in dataset.samples]),
        "labels": _digest([sample.objects for sample in dataset.samples]),
        "start": start and hashlib.sha256(start.read_bytes()).hexdigest(),
    }


def _digest(items: Iterable[object]) -> str:
    return hashlib.sha256(ascii(items).encode()).hexdigest()
