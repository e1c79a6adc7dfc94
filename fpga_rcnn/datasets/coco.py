"""COCO layout: one JSON file a split."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path, PureWindowsPath
from typing import Any

from compiler.errors import UserError
from fpga_rcnn.datasets.files import (
    Directory,
    Key,
    choose_photo,
    key_of,
    not_unicode,
    relative,
    split_named,
)
from fpga_rcnn.datasets.listings import Splits
from fpga_rcnn.datasets.samples import Annotation, Labels, stated_size, tidy_box, tidy_name

SECTION = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[\s*(?:\{|\])')


def is_coco(path: Path) -> bool:
    """A file that is cut short counts, so that it is reported. Other JSON files do not."""
    content = path.read_bytes().replace(b"\0", b"").strip()
    sections = set(SECTION.findall(content))
    is_named = path.stem.startswith("instances_") or split_named([path.stem])
    return len(sections) == 3 or bool(sections and (is_named or not content.endswith(b"}")))


def coco_splits(
    root: Path,
    files: Sequence[Path],
    list_pictures: Callable[[], Mapping[Key, list[Path]]],
    images: Path | None,
) -> Splits:
    """instances_train2017.json is split "train", unless there is another year's too."""
    files = [path for path in files if path.stem.startswith("instances_")] or files
    # Only if need be: a file that was named directly may lie at the top of a whole disk.
    pictures = cache(list_pictures)
    directory = cache(lambda: Directory(pictures()))

    def find(source: Path, file_name: str) -> Path:
        if picture := _nearby(file_name, source, images):
            return picture
        if key := directory().find(file_name, source, key_of(relative(source, root))[:-1]):
            return choose_photo(pictures()[key], file_name)
        where = f"in {images}" if images else "near it; give --images the pictures' folder"
        raise UserError(f"{source} lists {file_name!r}, which is not {where}")

    paths = [relative(path, root).with_suffix("") for path in files]
    stems = [path.name.removeprefix("instances_") for path in paths]
    words = [split_named(path.parts[::-1]) or stem for path, stem in zip(paths, stems, strict=True)]
    undated = [re.sub(r"(?<=\D)\d{4}$", "", stem) for stem in stems]
    names = next(x for x in (words, undated, stems, [*map(str, paths)]) if len(set(x)) == len(x))
    return {
        name: partial(read_coco, path, partial(find, path))
        for name, path in zip(names, files, strict=True)
    }


def read_coco(path: Path, find_picture: Callable[[str], Path]) -> list[Labels]:
    try:
        return _read_document(json.loads(path.read_bytes()), path, find_picture)
    except UnicodeDecodeError:
        raise not_unicode(path) from None
    except KeyError as error:
        raise UserError(f"cannot read {path} as COCO annotations: {error} is missing") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise UserError(f"cannot read {path} as COCO annotations: {error}") from None


def _read_document(
    document: dict[str, Any], path: Path, find_picture: Callable[[str], Path]
) -> list[Labels]:
    # Tools write an id as a number in one place and as text in another.
    names: dict[str, str] = {}
    for entry in document["categories"]:
        name = tidy_name(entry["name"])
        if (first := names.setdefault(str(entry["id"]), name)).casefold() != name.casefold():
            raise ValueError(
                f"category id {entry['id']} is used twice, for {first!r} and {name!r}; "
                "give each an id of its own"
            )
    pictures = {
        str(entry["id"]): Labels(
            path,
            find_picture(entry["file_name"]),
            [],
            stated_size(entry.get("width"), entry.get("height")),
        )
        for entry in document["images"]
    }
    if len(pictures) < len(document["images"]):
        raise ValueError("two images have the same id")
    for entry in document["annotations"]:
        image, category = str(entry["image_id"]), str(entry["category_id"])
        if image not in pictures or category not in names:
            raise ValueError(f"image_id {image} or category_id {category} is not defined")
        x, y, width, height = map(float, entry["bbox"])
        if box := tidy_box((x, y, x + width, y + height)):
            crowd = bool(int(entry.get("iscrowd") or 0))
            area = float(entry.get("area") or 0) or None
            pictures[image].objects.append(Annotation(names[category], box, False, crowd, area))
    return list(pictures.values())


def _nearby(file_name: str, annotations: Path, images: Path | None) -> Path | None:
    stated = PureWindowsPath(file_name)
    split = annotations.stem.removeprefix("instances_")
    own = annotations.parent.name
    for name in (stated.as_posix(), stated.name):
        for root in (images,) if images else (annotations.parent, annotations.parent / ".."):
            # Splits may reuse file names, so their own folders come first.
            for folder in (split, f"images/{split}", own, "images", ".", "data", "JPEGImages"):
                if (picture := root / folder / name).is_file():
                    return picture
    return None
