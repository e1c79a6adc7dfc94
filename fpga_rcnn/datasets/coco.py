"""COCO layout: one JSON file a split."""

import json
from pathlib import Path, PureWindowsPath
from typing import Any

from compiler.errors import UserError
from fpga_rcnn.datasets.samples import Annotation, Dataset, Sample, tidy_box, tidy_name


def read_coco(path: Path) -> Dataset:
    try:
        return _read_document(json.loads(path.read_bytes()), path)
    except KeyError as error:
        raise UserError(f"cannot read {path} as COCO annotations: {error} is missing") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise UserError(f"cannot read {path} as COCO annotations: {error}") from None


def _read_document(document: dict[str, Any], path: Path) -> Dataset:
    # Tools write an id as a number in one place and as text in another.
    names = {str(entry["id"]): tidy_name(entry["name"]) for entry in document["categories"]}
    samples = {
        str(entry["id"]): Sample(_find_picture(entry["file_name"], path), [])
        for entry in document["images"]
    }
    if len(samples) < len(document["images"]):
        raise ValueError("two images have the same id")
    for entry in document["annotations"]:
        image, category = str(entry["image_id"]), str(entry["category_id"])
        if image not in samples or category not in names:
            raise ValueError(f"image_id {image} or category_id {category} is not defined")
        x, y, width, height = map(float, entry["bbox"])
        (x1, x2), (y1, y2) = sorted((x, x + width)), sorted((y, y + height))
        if box := tidy_box((x1, y1, x2, y2)):
            crowd = bool(int(entry.get("iscrowd") or 0))
            area = float(entry.get("area") or 0) or None
            samples[image].objects.append(Annotation(names[category], box, False, crowd, area))
    # Some exporters add a parent category that labels nothing.
    used = {item.name for sample in samples.values() for item in sample.objects}
    classes = [name for name in dict.fromkeys(names.values()) if name in used]
    return Dataset(classes, list(samples.values()))


def _find_picture(file_name: str, annotations: Path) -> Path:
    stated = PureWindowsPath(file_name)
    split = annotations.stem.removeprefix("instances_")
    for name in (stated.as_posix(), stated.name):
        for root in (annotations.parent, annotations.parent / ".."):
            # Splits may reuse file names, so their own folders come first.
            for folder in (split, f"images/{split}", "images", ".", "data", "JPEGImages"):
                if (picture := root / folder / name).is_file():
                    return picture
    raise UserError(f"{annotations} lists {file_name!r}, which is not in a folder near it")
