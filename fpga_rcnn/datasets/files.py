"""Finding which of a data set's files belong together, however its folders are arranged."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePath, PureWindowsPath

from PIL import Image

from compiler.errors import UserError
from fpga_rcnn.images.reading import PICTURE_SUFFIXES

PICTURE_FOLDERS = frozenset({"images", "image", "img", "imgs", "jpegimages", "pngimages"})
LABEL_FOLDERS = frozenset({"annotations", "annotation", "labels", "label", "xml", "xmls"})
MASK_FOLDER = re.compile(r"(.*_)?masks?|segmentation(class|object).*", re.IGNORECASE)
SPLIT_WORD = re.compile(r"(?<![a-z])(trainval|train|validation|valid|val|test)(?:ing)?(?![a-z])")

Key = tuple[str, ...]


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise not_unicode(path) from None


def not_unicode(path: Path) -> UserError:
    return UserError(f"cannot read {path}: it is not Unicode in UTF-8; save it as UTF-8")


def split_named(parts: Iterable[str]) -> str | None:
    """The split that the first of names such as train2017 or obj_valid_data stands for."""
    found = (SPLIT_WORD.findall(part.lower()) for part in parts)
    return next((words[0] for words in found if len(words) == 1), None)


def key_of(path: PurePath) -> Key:
    """What a picture's relative path shares with its label file's: day2/a of images/day2/a.jpg."""
    folders = (part for part in path.parts[:-1] if part != "..")
    kept = [name for name in folders if name.lower() not in PICTURE_FOLDERS | LABEL_FOLDERS]
    has_suffix = path.suffix.lower() in PICTURE_SUFFIXES | {".xml", ".txt"}
    return (*kept, path.stem if has_suffix else path.name)


def relative(path: Path, root: Path) -> Path:
    return Path(os.path.relpath(path, root))


def group_pictures(pictures: Iterable[Path], root: Path) -> dict[Key, list[Path]]:
    """The pictures that could be meant by each key, without folders of masks."""
    groups = defaultdict(list)
    for picture in pictures:
        groups[key_of(relative(picture, root))].append(picture)
    photos = {k: v for k, v in groups.items() if not any(map(MASK_FOLDER.fullmatch, k[:-1]))}
    # A data set of face masks may well keep its photos in a folder of that name.
    stems = {key[-1] for key in photos}
    return {key: paths for key, paths in groups.items() if key in photos or key[-1] not in stems}


def choose_photo(pictures: Sequence[Path], stated_name: str = "") -> Path:
    """Of pictures with one stem, the one that the labels name, or else the least like a mask."""

    def rank(path: Path) -> tuple[int, bool, bool, int]:
        with Image.open(path) as image:
            is_jpeg = image.format == "JPEG"
        is_apart = sum(part.lower() in PICTURE_FOLDERS for part in path.parts)
        # Flat colours compress far better than a photo does.
        return (
            is_apart,
            path.name == PureWindowsPath(stated_name).name,
            is_jpeg,
            path.stat().st_size,
        )

    return pictures[0] if len(pictures) == 1 else max(pictures, key=rank)


def pair(labels: Iterable[Key], pictures: Iterable[Key]) -> dict[Key, Key]:
    """Each label file's picture: the one with its key, or else alone in ending as it does."""
    lone_labels, lone_pictures = set(labels), set(pictures)
    pairs = {key: key for key in lone_labels & lone_pictures}
    for length in range(max(map(len, lone_labels), default=0), 0, -1):
        lone_labels -= pairs.keys()
        lone_pictures -= set(pairs.values())
        theirs = _by_ending(lone_pictures, length)
        for ending, (label, *others) in _by_ending(lone_labels, length).items():
            if not others and len(theirs[ending]) == 1:
                splits = {split_named(key[:-1]) for key in (label, *theirs[ending])}
                if len(splits - {None}) < 2:
                    pairs[label] = theirs[ending][0]
    return pairs


def _by_ending(keys: Iterable[Key], length: int) -> dict[Key, list[Key]]:
    groups = defaultdict(list)
    for key in keys:
        groups[key[-length:]].append(key)
    return groups


class Directory:
    """Looks up paths that were written on another machine, or from another folder."""

    def __init__(self, entries: Mapping[Key, object]) -> None:
        self._entries = entries
        self._endings: dict[Key, list[Key]] = defaultdict(list)
        for key in entries:
            for start in range(len(key)):
                self._endings[key[start:]].append(key)

    def find(self, stated: str, source: Path, near: Key = ()) -> Key | None:
        """The entry that ends most like ``stated``. Of several, the one in a folder of ``near``."""
        key = key_of(PureWindowsPath(stated))
        for length in range(len(near), -1, -1):
            if (whole := (*near[:length], *key)) in self._entries:
                return whole
        for start in range(len(key)):
            found = self._endings.get(key[start:], [])
            if len(found) > 1:
                split = split_named([source.stem, *near])
                found = [other for other in found if split_named(other[:-1]) == split] or found
            if len(found) > 1:
                first, second = ("/".join(other) for other in found[:2])
                raise UserError(f"{source} lists {stated!r}, which could be {first} or {second}")
            if found:
                return found[0]
        return None
