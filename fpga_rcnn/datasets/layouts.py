"""Recognising a data set's layout and its splits."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from compiler.errors import UserError
from fpga_rcnn.datasets.coco import read_coco
from fpga_rcnn.datasets.samples import Dataset
from fpga_rcnn.datasets.voc import read_voc
from fpga_rcnn.images.reading import visible_files

WHOLE = "all"
TRAINING_SPLITS = ("train", "trainval")
VALIDATION_SPLITS = ("val", "valid", "validation")
HELD_OUT_SPLITS = (*VALIDATION_SPLITS, "test")


def read_split(root: Path, name: str | None, defaults: Sequence[str]) -> tuple[str, Dataset]:
    """The split called ``name``; without a name, the first of ``defaults`` or the only one."""
    splits = find_splits(root)
    if not splits:
        raise UserError(f"{root} holds neither VOC (.xml) nor COCO (.json) annotations")
    if name is None:
        candidates = splits if len(splits) == 1 else defaults
        name = next((candidate for candidate in candidates if candidate in splits), defaults[0])
    if name not in splits:
        raise UserError(f"{root} has no split {name!r}; give --split one of: {', '.join(splits)}")
    dataset = splits[name]()
    if not dataset.classes:
        raise UserError(f"split {name!r} of {root} has no labelled object")
    return name, dataset


def find_splits(root: Path) -> dict[str, Callable[[], Dataset]]:
    """A reader for each split. A data set that is not divided has one split."""
    if root.is_file():
        return {WHOLE: partial(read_coco, root)}
    folders = {path.name.lower(): path for path in sorted(root.iterdir()) if path.is_dir()}
    annotations = folders.get("annotations", root)
    if visible_files(annotations, {".xml"}):
        pictures = folders.get("jpegimages") or folders.get("images", root)
        reader = partial(read_voc, annotations, pictures)
        listings = _voc_listings(folders.get("imagesets", root) / "Main")
        return {path.stem: partial(reader, path) for path in listings} or {WHOLE: reader}
    own_folders = {
        name: reader
        for name in (*TRAINING_SPLITS, *HELD_OUT_SPLITS)
        if name in folders
        for reader in find_splits(folders[name]).values()
    }
    return own_folders or _coco_splits(visible_files(annotations, {".json"}))


def _voc_listings(folder: Path) -> list[Path]:
    """The splits' lists, without VOC's lists for each class, such as cat_train.txt."""
    paths = visible_files(folder, {".txt"}) if folder.is_dir() else []
    stems = {path.stem for path in paths}
    return [path for path in paths if "_" not in path.stem or path.stem.split("_")[-1] not in stems]


def _coco_splits(paths: list[Path]) -> dict[str, Callable[[], Dataset]]:
    """instances_train2017.json is split "train", unless there is another year's too."""
    paths = [path for path in paths if path.stem.startswith("instances_")] or paths
    names = [path.stem.removeprefix("instances_") for path in paths]
    short_names = [re.sub(r"(?<=\D)\d{4}$", "", name) for name in names]
    if len(set(short_names)) == len(paths):
        names = short_names
    return {name: partial(read_coco, path) for name, path in zip(names, paths, strict=True)}
