"""YOLO layout: one text file a picture, and the class names in a file of their own."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from compiler.errors import UserError
from fpga_rcnn.datasets.files import (
    PICTURE_FOLDERS,
    Key,
    choose_photo,
    group_pictures,
    key_of,
    pair,
    read_text,
    relative,
    split_named,
)
from fpga_rcnn.datasets.listings import Readers, Splits, divide, read_all, read_listed
from fpga_rcnn.datasets.samples import Labels
from fpga_rcnn.datasets.yolo_labels import read_labels, read_names
from fpga_rcnn.images.reading import PICTURE_SUFFIXES, visible_files

YAML_SUFFIXES = frozenset({".yaml", ".yml"})
NAME_FILES = frozenset({"classes.txt", "labels.txt", "_darknet.labels", "predefined_classes.txt"})
SPLIT_KEYS = ("train", "val", "valid", "validation", "test")


def names_classes(path: Path) -> bool:
    if path.suffix.lower() in YAML_SUFFIXES:
        return bool(re.search(rb"\bnames\W?:", path.read_bytes().replace(b"\0", b"")))
    return path.suffix.lower() == ".names" or path.name.lower() in NAME_FILES


def yolo_splits(
    root: Path,
    name_files: Sequence[Path],
    texts: Sequence[Path],
    pictures: Mapping[Key, list[Path]],
    images: Path | None,
) -> Splits:
    source = _choose_names(name_files)
    settings = _read_yaml(source) if source.suffix.lower() in YAML_SUFFIXES else {}
    names = read_names(source, settings.get("names"))
    places = _places(settings, source, images)
    texts, pictures = [path for path in texts if path not in name_files], dict(pictures)
    for place in (place for found in places.values() for place in found):
        if place.is_dir() and ".." in relative(place, images or root).parts:
            pictures |= group_pictures(
                visible_files(place, PICTURE_SUFFIXES, subfolders=True), root
            )
            texts += visible_files(_labels_beside(place), {".txt"}, subfolders=True)
    if not pictures:
        raise UserError(f"{root} has labels but no pictures; give --images the pictures' folder")

    keyed = {key_of(relative(path, root)): path for path in texts}
    files = {picture: keyed[label] for label, picture in pair(keyed, pictures).items()}
    photos = {key: choose_photo(paths) for key, paths in pictures.items()}
    readers = {
        key: partial(read_labels, files.get(key), photos[key], names, source)
        for key in _wanted(photos, files)
    }
    if places:
        return {
            name: partial(_read_places, readers, photos, found, root)
            for name, found in places.items()
        }
    labels = set(files.values())
    return divide(readers, [path for path in texts if path not in labels], root)


def _choose_names(paths: Sequence[Path]) -> Path:
    """A YAML file before a plain list, and the one nearest the top."""
    best = min(paths, key=lambda path: (path.suffix.lower() not in YAML_SUFFIXES, len(path.parts)))
    rivals = [x for x in paths if x.parent == best.parent and x.suffix.lower() in YAML_SUFFIXES]
    if any(_read_yaml(rival) != _read_yaml(best) for rival in rivals):
        listed = " and ".join(path.name for path in rivals[:2])
        raise UserError(f"{best.parent} has both {listed}; give one of them as the data set")
    return best


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        # Everything stays text, so that a class called "no" or "010" keeps its name.
        settings = yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise UserError(f"cannot read {path}: {' '.join(str(error).split())}") from None
    if not isinstance(settings, dict) or not settings.get("names"):
        raise UserError(f"{path} has no class names under `names`")
    return settings


def _places(
    settings: Mapping[str, Any], source: Path, images: Path | None
) -> dict[str, list[Path]]:
    """The folders and lists of each split. Exporters also name splits that they did not write."""
    places, missing = {}, []
    for name in SPLIT_KEYS:
        stated = settings.get(name) or []
        entries = [x for x in (stated if isinstance(stated, list) else [stated]) if x != "null"]
        found = [_locate(str(x), str(settings.get("path", "")), source, images) for x in entries]
        lost = [entry for entry, place in zip(entries, found, strict=True) if not place]
        if lost and any(found):
            raise UserError(f"{source} names {lost[0]} for {name}, which is not there")
        if any(found):
            places[name] = [place for place in found if place]
        elif lost and name != "test":
            missing.append(f"{source} names {lost[0]} for {name}, which is not there")
    for problem in missing if places else []:
        print(f"warning: {problem}", file=sys.stderr)
    return places


def _locate(entry: str, base: str, source: Path, images: Path | None) -> Path | None:
    """Where the path leads from here, or else the longest ending of it that is beside the file."""
    stated = PureWindowsPath(base) / entry
    if (place := source.parent / stated.as_posix()).exists() and not images:
        return place
    parts = [part for part in stated.parts[bool(stated.anchor) :] if part != ".."]
    split = split_named(PureWindowsPath(entry).parts[-2:])
    for start in range(len(parts)):
        if split and not split_named(parts[start:]):
            break
        if stated.suffix == ".txt" or not images:
            places = [source.parent.joinpath(*parts[start:])]
        else:
            places = [top.joinpath(*parts[start:]) for top in (images, images.parent)]
            places = [place for place in places if place.is_relative_to(images)]
        if found := next((place for place in places if place.exists()), None):
            return found
    return None


def _labels_beside(folder: Path) -> Path:
    for above in (folder, *folder.parents):
        if above.name == "images":
            labels = above.with_name("labels") / folder.relative_to(above)
            return labels if labels.is_dir() else folder
    return folder


def _wanted(photos: Mapping[Key, Path], files: Mapping[Key, Path]) -> Iterable[Key]:
    """A picture with no label file shows no object, unless it is a mask or a stray."""
    folders = {photos[key].parent for key in files}
    for key, path in photos.items():
        near = path.parts[-len(key) - 1 : -1]
        is_placed = path.parent in folders or not PICTURE_FOLDERS.isdisjoint(map(str.lower, near))
        is_mask = key[-1].endswith("_mask") and (*key[:-1], key[-1][:-5]) in photos
        if key in files or ((is_placed or split_named(key[:-1])) and not is_mask):
            yield key


def _read_places(
    readers: Readers, photos: Mapping[Key, Path], places: Sequence[Path], root: Path
) -> list[Labels]:
    folders = [place for place in places if place.is_dir()]
    inside = (k for k in readers if any(".." not in relative(photos[k], x).parts for x in folders))
    listings = [place for place in places if not place.is_dir()]
    return read_all(readers, inside) + read_listed(readers, listings, root)
