"""Detections as a data set, to be corrected in a labelling tool and trained on."""

import filecmp
import itertools
import json
import shutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml
from PIL import Image

from compiler.errors import UserError
from compiler.files import write_atomically
from fpga_rcnn.datasets.samples import Size
from fpga_rcnn.detector import Detections

LABEL_PLACES = ("annotations.json", "Annotations", "data.yaml", "labels")


class LabelWriter(ABC):
    """Puts a copy of each picture beside its labels, so that the folder stands alone."""

    pictures = "images"

    def __init__(self, folder: Path, classes: Sequence[str], *, force: bool) -> None:
        for name in () if force else LABEL_PLACES:
            if (folder / name).exists():
                raise UserError(
                    f"{folder / name} exists, and may hold your corrections; "
                    "choose another --out, or give --force to replace them"
                )
        self.folder, self.classes = folder, list(classes)
        self.count = 0
        self._stems: set[str] = set()

    def add(self, source: Path, image: Image.Image, found: Detections, *, copy: bool) -> None:
        """Without ``copy``, there is no such file as ``source``, and ``image`` is saved as that."""
        place = self.folder / self.pictures
        place.mkdir(parents=True, exist_ok=True)
        numbered = (source.with_stem(f"{source.stem}-{number}") for number in itertools.count(2))
        for path in (place / name.name for name in itertools.chain([source], numbered)):
            is_free = not path.exists() or (copy and filecmp.cmp(source, path, shallow=False))
            if is_free and path.stem.casefold() not in self._stems:
                break
        self._stems.add(path.stem.casefold())
        if not copy:
            image.save(path, quality=95)
        elif not path.exists():
            shutil.copyfile(source, path)
        self.count += 1
        self._write(path, image.size, found)

    @abstractmethod
    def _write(self, picture: Path, size: Size, found: Detections) -> None: ...

    def close(self) -> None:  # noqa: B027
        """Write what covers all the pictures."""


class CocoWriter(LabelWriter):
    def __init__(self, folder: Path, classes: Sequence[str], *, force: bool) -> None:
        super().__init__(folder, classes, force=force)
        self._images: list[dict[str, Any]] = []
        self._annotations: list[dict[str, Any]] = []

    def _write(self, picture: Path, size: Size, found: Detections) -> None:
        self._images.append(
            {"id": self.count, "file_name": picture.name, "width": size[0], "height": size[1]}
        )
        rows = zip(found.labels, found.boxes.tolist(), found.scores.tolist(), strict=True)
        for name, (x1, y1, x2, y2), score in rows:
            entry = {
                "id": len(self._annotations) + 1,
                "image_id": self.count,
                "category_id": self.classes.index(name) + 1,
                "bbox": [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)],
                "area": round((x2 - x1) * (y2 - y1), 2),
                "iscrowd": 0,
                "score": round(score, 4),
            }
            self._annotations.append(entry)

    def close(self) -> None:
        document = {
            "info": {"description": "Model-labelled by fpga-rcnn detect"},
            "licenses": [],
            "categories": [{"id": n, "name": x} for n, x in enumerate(self.classes, start=1)],
            "images": self._images,
            "annotations": self._annotations,
        }
        write_atomically(self.folder / "annotations.json", json.dumps(document).encode())


class YoloWriter(LabelWriter):
    def _write(self, picture: Path, size: Size, found: Detections) -> None:
        lines = []
        for name, (x1, y1, x2, y2) in zip(found.labels, found.boxes.tolist(), strict=True):
            pixels = ((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1)
            fractions = (f"{x / side:.6f}" for x, side in zip(pixels, size * 2, strict=True))
            lines.append(f"{self.classes.index(name)} {' '.join(fractions)}\n")
        write_atomically(self.folder / "labels" / f"{picture.stem}.txt", "".join(lines).encode())

    def close(self) -> None:
        settings = {"train": "images", "val": "images", "names": dict(enumerate(self.classes))}
        text = yaml.safe_dump(settings, allow_unicode=True, sort_keys=False)
        write_atomically(self.folder / "data.yaml", text.encode())
        # Labelling tools look for the names here.
        names = "".join(f"{name}\n" for name in self.classes)
        write_atomically(self.folder / "labels/classes.txt", names.encode())


class VocWriter(LabelWriter):
    pictures = "JPEGImages"

    def _write(self, picture: Path, size: Size, found: Detections) -> None:
        root = ElementTree.Element("annotation")
        _add_fields(root, folder=self.pictures, filename=picture.name)
        _add_fields(ElementTree.SubElement(root, "size"), width=size[0], height=size[1], depth=3)
        for name, box in zip(found.labels, found.boxes.round().int().tolist(), strict=True):
            item = ElementTree.SubElement(root, "object")
            _add_fields(item, name=name, pose="Unspecified", truncated=0, difficult=0)
            corners = ElementTree.SubElement(item, "bndbox")
            _add_fields(corners, xmin=box[0] + 1, ymin=box[1] + 1, xmax=box[2], ymax=box[3])
        ElementTree.indent(root)
        path = self.folder / "Annotations" / f"{picture.stem}.xml"
        write_atomically(path, ElementTree.tostring(root, "utf-8"))


def _add_fields(parent: ElementTree.Element, **fields: object) -> None:
    for tag, value in fields.items():
        # XML cannot hold control characters, and a file's name can.
        text = "".join(x if x.isprintable() else "?" for x in str(value))
        ElementTree.SubElement(parent, tag).text = text


WRITERS: dict[str, type[LabelWriter]] = {"coco": CocoWriter, "yolo": YoloWriter, "voc": VocWriter}
