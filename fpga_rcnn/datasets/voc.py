"""PASCAL VOC layout: one XML file a picture."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from compiler.errors import UserError
from fpga_rcnn.datasets.files import (
    Directory,
    Key,
    choose_photo,
    key_of,
    pair,
    read_text,
    relative,
)
from fpga_rcnn.datasets.listings import Splits, divide
from fpga_rcnn.datasets.samples import Annotation, Labels, Size, stated_size, tidy_box, tidy_name

FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


def is_voc(path: Path) -> bool:
    """A damaged file counts, so that it is reported. Other programs' XML files do not."""
    try:
        with path.open("rb") as file:
            _, root = next(ElementTree.iterparse(file, ["start"]))
    except (ElementTree.ParseError, ValueError, LookupError):
        return True
    return root.tag.rpartition("}")[2] == "annotation"


def voc_splits(
    root: Path, files: Sequence[Path], texts: Sequence[Path], pictures: Mapping[Key, list[Path]]
) -> Splits:
    keyed = {key_of(relative(path, root)): path for path in files}
    pairs, directory = pair(keyed, pictures), Directory(pictures)

    def read(key: Key) -> Labels:
        name, size, objects = read_annotation(keyed[key])
        # Renaming a pair of files leaves the stated name stale, so the XML file's own comes first.
        found = pairs.get(key) or directory.find(name, keyed[key], key[:-1])
        if found is None:
            raise UserError(f"{keyed[key]} has no picture; give --images the pictures' folder")
        return Labels(keyed[key], choose_photo(pictures[found], name), objects, size)

    return divide({key: partial(read, key) for key in keyed}, texts, root)


def read_annotation(path: Path) -> tuple[str, Size | None, list[Annotation]]:
    """The picture's name and size as the file states them, and its objects that have an area."""
    try:
        root = ElementTree.fromstring(path.read_bytes().lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        # The parser calls text in a local code page only "not well-formed".
        read_text(path)
        raise UserError(f"cannot read {path}: {error}") from None
    try:
        objects = [_read_object(element) for element in root.findall("{*}object")]
    except ValueError as error:
        raise UserError(f"cannot read {path}: {error}") from None
    size = stated_size(_text(root, "size/{*}width"), _text(root, "size/{*}height"))
    return _text(root, "filename"), size, [item for item in objects if item]


def _read_object(element: ElementTree.Element) -> Annotation | None:
    name = _text(element, "name")
    # A direct child only: each <part> has a box of its own.
    corners = element.find("{*}bndbox")
    if not name or corners is None:
        raise ValueError("an <object> lacks its <name> or <bndbox>")
    difficult = _text(element, "difficult").lower()
    if difficult not in FLAGS:
        raise ValueError(f"<difficult> is {difficult!r}, not 0 or 1")
    # Equal corners are a stray click, not a one-pixel object.
    box = tidy_box([_number(corners, tag) for tag in ("xmin", "ymin", "xmax", "ymax")])
    if box is None:
        return None
    # Corners are 1-based and inclusive, unless they are fractions of the picture.
    first = 1 if max(box) >= 2 else 0
    return Annotation(tidy_name(name), (box[0] - first, box[1] - first, *box[2:]), FLAGS[difficult])


def _text(element: ElementTree.Element, tag: str) -> str:
    return element.findtext(f"{{*}}{tag}", "").strip()


def _number(element: ElementTree.Element, tag: str) -> float:
    try:
        return float(_text(element, tag))
    except ValueError:
        raise ValueError(f"<{tag}> is {_text(element, tag)!r}, not a number") from None
