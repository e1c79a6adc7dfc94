"""PASCAL VOC layout: one XML file a picture."""

from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

from compiler.errors import UserError
from fpga_rcnn.datasets.samples import Annotation, Dataset, Sample, tidy_box, tidy_name
from fpga_rcnn.images.reading import PICTURE_SUFFIXES, visible_files

FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


def read_voc(annotations: Path, pictures: Path, listing: Path | None = None) -> Dataset:
    """The pictures that ``listing`` names, one a line, or else all that have an XML file."""
    files = {path.stem: path for path in visible_files(annotations, {".xml"})}
    images = {path.stem: path for path in visible_files(pictures, PICTURE_SUFFIXES)}
    samples = []
    for name in _read_listing(listing) if listing else files:
        if name not in files:
            raise UserError(f"{listing} lists {name!r}, which has no XML file in {annotations}")
        stated_name, objects = read_annotation(files[name])
        # Renaming a pair of files leaves the stated name stale, so the XML file's own comes first.
        image = images.get(name) or images.get(_stem(stated_name))
        if image is None:
            raise UserError(f"{files[name]} has no picture in {pictures}")
        samples.append(Sample(image, objects))
    return Dataset(sorted({item.name for sample in samples for item in sample.objects}), samples)


def read_annotation(path: Path) -> tuple[str, list[Annotation]]:
    """The picture's name as the file states it, and its objects, without those of no area."""
    try:
        root = ElementTree.fromstring(path.read_bytes().lstrip())
        if root.tag.rpartition("}")[2] != "annotation":
            raise ValueError(f"it holds <{root.tag}>, not a VOC <annotation>")
        objects = [_read_object(element) for element in root.findall("{*}object")]
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(f"cannot read {path}: {error}") from None
    return _text(root, "filename"), [item for item in objects if item]


def _read_object(element: ElementTree.Element) -> Annotation | None:
    name = _text(element, "name")
    # A direct child only: each <part> has a box of its own.
    corners = element.find("{*}bndbox")
    if not name or corners is None:
        raise ValueError("an <object> lacks its <name> or <bndbox>")
    difficult = _text(element, "difficult").lower()
    if difficult not in FLAGS:
        raise ValueError(f"<difficult> is {difficult!r}, not 0 or 1")
    x1, x2 = sorted(_number(corners, tag) for tag in ("xmin", "xmax"))
    y1, y2 = sorted(_number(corners, tag) for tag in ("ymin", "ymax"))
    # Corners are 1-based and inclusive. Equal ones are a stray click, not a one-pixel object.
    box = None if x1 == x2 or y1 == y2 else tidy_box((x1 - 1, y1 - 1, x2, y2))
    return Annotation(tidy_name(name), box, FLAGS[difficult]) if box else None


def _text(element: ElementTree.Element, tag: str) -> str:
    return element.findtext(f"{{*}}{tag}", "").strip()


def _number(element: ElementTree.Element, tag: str) -> float:
    try:
        return float(_text(element, tag))
    except ValueError:
        raise ValueError(f"<{tag}> is {_text(element, tag)!r}, not a number") from None


def _read_listing(path: Path) -> list[str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise UserError(f"cannot read {path}: save it as UTF-8") from None
    return list(dict.fromkeys(_stem(line.strip()) for line in lines if line.strip()))


def _stem(name: str) -> str:
    """Some tools write a picture's whole path, with either kind of slash."""
    path = PureWindowsPath(name)
    return path.stem if path.suffix.lower() in PICTURE_SUFFIXES else path.name
