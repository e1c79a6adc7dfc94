"""Recognising a data set's layout and its splits."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from compiler.errors import UserError
from fpga_rcnn.datasets.coco import coco_splits, is_coco
from fpga_rcnn.datasets.files import (
    LABEL_FOLDERS,
    Key,
    group_pictures,
    key_of,
    relative,
    split_named,
)
from fpga_rcnn.datasets.fitting import fit_dataset
from fpga_rcnn.datasets.listings import WHOLE, Splits
from fpga_rcnn.datasets.samples import Dataset
from fpga_rcnn.datasets.voc import is_voc, voc_splits
from fpga_rcnn.datasets.yolo import YAML_SUFFIXES, names_classes, yolo_splits
from fpga_rcnn.images.reading import PICTURE_SUFFIXES, visible_files

TRAINING_SPLITS = ("train", "trainval")
HELD_OUT_SPLITS = ("val", "valid", "validation", "test")
NAMING_SUFFIXES = YAML_SUFFIXES | {".txt", ".names", ".labels"}


class Layout:
    """A data set on disk. ``images`` is its pictures' folder, if that is apart from the labels."""

    def __init__(self, path: Path, images: Path | None = None, units: str | None = None) -> None:
        if not path.exists():
            raise UserError(f"there is no data set at {path}")
        if images and not images.is_dir():
            raise UserError(f"--images {images} is not a folder")
        self.path, self._units = path, units
        self._splits = _find_splits(path, images)
        self.names = list(self._splits)

    def choose(self, name: str | None, defaults: Sequence[str]) -> str:
        """The split called ``name``; without a name, the first of ``defaults`` or the only one."""
        if name is None:
            candidates = self.names if len(self.names) == 1 else defaults
            name = next((x for x in candidates if x in self.names), defaults[0])
        if name not in self.names and split_named([name]) in self.names:
            return str(split_named([name]))
        if name not in self.names:
            names = ", ".join(self.names[:20])
            raise UserError(f"{self.path} has no split {name!r}; give --split one of: {names}")
        return name

    def read(self, name: str) -> Dataset:
        return fit_dataset(self._splits[name](), self._units)

    def read_labelled(self, name: str) -> Dataset:
        if not (dataset := self.read(name)).classes:
            raise UserError(f"split {name!r} of {self.path} has no labelled object")
        return dataset


def read_split(root: Path, name: str | None, defaults: Sequence[str]) -> tuple[str, Dataset]:
    layout = Layout(root)
    name = layout.choose(name, defaults)
    return name, layout.read_labelled(name)


def _find_splits(path: Path, images: Path | None) -> Splits:
    root = path if path.is_dir() else path.parent

    @cache
    def scan() -> list[Path]:
        return visible_files(
            root, PICTURE_SUFFIXES | NAMING_SUFFIXES | {".xml", ".json"}, subfolders=True
        )

    def having(*suffixes: str) -> list[Path]:
        return [file for file in scan() if file.suffix.lower() in suffixes]

    def pictures() -> dict[Key, list[Path]]:
        if images:
            return group_pictures(visible_files(images, PICTURE_SUFFIXES, subfolders=True), images)
        return group_pictures(having(*PICTURE_SUFFIXES), root)

    if path.is_file() and path.suffix.lower() not in NAMING_SUFFIXES:
        (reader,) = coco_splits(root, [path], pictures, images).values()
        return {WHOLE: reader}
    texts = having(".txt")
    if path.is_file():
        return yolo_splits(root, [path], texts, pictures(), images)

    xml = _in_their_folder(list(filter(is_voc, having(".xml"))), root)
    json = _in_their_folder(list(filter(is_coco, having(".json"))), root)
    naming = list(filter(names_classes, having(*NAMING_SUFFIXES)))
    if not (xml or json or naming):
        raise UserError(
            f"{root} holds neither VOC (.xml) nor COCO (.json) annotations, nor YOLO's class names "
            "(a .yaml file, obj.names or classes.txt)"
        )

    def depth(found: list[Path]) -> int:
        return min((len(key_of(relative(file, root))) for file in found), default=1000)

    # A converted data set keeps its old labels too. Those nearest the top count.
    stems = {file.stem for file in having(*PICTURE_SUFFIXES)}
    if depth(naming) < min(depth(xml), depth(json)) and any(x.stem in stems for x in texts):
        xml = json = []
    if xml and depth(xml) <= depth(json) + 1:
        return voc_splits(root, xml, texts, pictures())
    if json:
        return coco_splits(root, json, pictures, images)
    return yolo_splits(root, naming, texts, pictures(), images)


def _in_their_folder(files: list[Path], root: Path) -> list[Path]:
    """Where there is a folder for labels, those elsewhere are copies or another tool's."""
    return [x for x in files if relative(x, root).parts[0].lower() in LABEL_FOLDERS] or files
