"""The contents of YOLO's files: class names, and lines of a class number and fractions."""

from collections.abc import Mapping
from pathlib import Path

from compiler.errors import UserError
from fpga_rcnn.datasets.files import read_text
from fpga_rcnn.datasets.samples import Annotation, Labels, tidy_box, tidy_name

LARGEST_FRACTION = 2


def read_names(source: Path, stated: object) -> dict[int, str]:
    """From a YAML file's list or map, or else from the lines of ``source``."""
    if isinstance(stated, str):
        source, stated = source.parent / stated, None
    if stated is None:
        stated = read_text(source).strip().splitlines()
    assert isinstance(stated, list | dict)
    try:
        entries = stated.items() if isinstance(stated, dict) else enumerate(stated)
        return {int(number): tidy_name(name) for number, name in entries}
    except ValueError as error:
        raise UserError(f"cannot read the class names in {source}: {error}") from None


def read_labels(path: Path | None, image: Path, names: Mapping[int, str], source: Path) -> Labels:
    objects = []
    for number, line in enumerate(read_text(path).splitlines() if path else [], start=1):
        try:
            if line.strip() and (item := _read_line(line, names, source)):
                objects.append(item)
        except ValueError as error:
            raise UserError(f"{path}, line {number}: {error}") from None
    return Labels(path or image, image, objects, in_fractions=True)


def _read_line(line: str, names: Mapping[int, str], source: Path) -> Annotation | None:
    try:
        label, *values = map(float, line.split())
    except ValueError:
        raise ValueError(f"{line.strip()[:60]!r} is not numbers with spaces between") from None
    if label not in names:
        raise ValueError(f"class {label:g} has no name in {source}, which names {len(names)}")
    # A fifth value is a score. Pose labels go on with points, each with a flag of 0, 1 or 2.
    is_pose = len(values) % 3 == 1 and set(values[6::3]) <= {0, 1, 2} and len(values) != 10
    if len(values) in (4, 5) or is_pose:
        x, y, width, height = values = values[:4]
        corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    elif len(values) >= 6:
        xs, ys = values[: len(values) - 1 : 2], values[1::2]
        corners = (min(xs), min(ys), max(xs), max(ys))
    else:
        raise ValueError("a class number must be followed by x, y, width and height, or a polygon")
    if (largest := max(map(abs, values))) > LARGEST_FRACTION:
        raise ValueError(f"{largest:g} is in pixels; YOLO's coordinates are fractions from 0 to 1")
    box = tidy_box(corners)
    return Annotation(names[int(label)], box) if box else None
