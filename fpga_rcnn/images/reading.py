"""Reading pictures as their owners see them."""

import os
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from compiler.errors import UserError
from fpga_rcnn.images.depth import is_deep_colour, read_deep_colour, to_bytes

# HEIC is listed so that such a photo is named as unreadable, not passed over.
PICTURE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".heic", ".jfif", ".jpe", ".jpeg", ".jpg", ".mpo"}
    | {".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"}
)
SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "lost+found", "$RECYCLE.BIN", "System Volume Information"}
VIDEO_SUFFIXES = frozenset(
    {".3gp", ".asf", ".avi", ".flv", ".h264", ".h265", ".hevc", ".m2ts", ".m4v", ".mjpeg", ".mjpg"}
    | {".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".nut", ".ogv", ".ts", ".webm"}
    | {".wmv", ".y4m"}
)


class UnreadableError(UserError):
    """One picture or video is missing or damaged, which need not stop the others."""


def sample_photo() -> Path:
    """NASA's public-domain portrait of Eileen Collins."""
    return Path(__file__).with_name("astronaut.png")


def read_image(path: Path | str) -> Image.Image:
    """The picture upright, in 8-bit RGB, with anything transparent laid over white."""
    with _opened(path) as stored:
        return as_rgb(stored)


def as_rgb(image: Image.Image) -> Image.Image:
    """What ``read_image`` makes of an opened picture: the same object, if it needs no change."""
    if is_deep_colour(image):
        image = read_deep_colour(image)
    image.load()
    if _orientation(image) != 1:
        image = ImageOps.exif_transpose(image)
    # Pillow's own conversion clips deep grey at 255.
    if image.mode[0] in "IF":
        image = Image.fromarray(to_bytes(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def read_size(path: Path) -> tuple[tuple[int, int], int]:
    """The upright picture's width and height, and the EXIF orientation that turned it so."""
    with _opened(path) as stored:
        orientation = _orientation(stored)
        # Pillow gives a TIFF's size already turned.
        is_sideways = orientation > 4 and stored.format != "TIFF"
        return (stored.height, stored.width) if is_sideways else stored.size, orientation


def _orientation(image: Image.Image) -> int:
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return orientation if orientation in range(1, 9) else 1


@contextmanager
def _opened(path: Path | str) -> Iterator[Image.Image]:
    try:
        # Pillow warns of odd metadata and of large photos, and raises past 179 megapixels.
        with warnings.catch_warnings(action="ignore"), Image.open(path) as stored:
            yield stored
    except UnidentifiedImageError:
        raise UnreadableError(
            f"cannot read {path}: not a picture in a format Pillow knows"
        ) from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UnreadableError(f"cannot read {path}: {reason}") from None


def list_pictures(given: Iterable[Path], *, subfolders: bool = False) -> list[Path]:
    """Each file as given, and each folder's pictures by name. A folder with none is an error."""
    pictures = []
    for path in given:
        if not path.is_dir():
            pictures.append(path)
        elif found := visible_files(path, PICTURE_SUFFIXES, subfolders=subfolders):
            pictures += found
        else:
            raise UserError(f"there are no pictures {'in' if subfolders else 'directly in'} {path}")
    return pictures


def visible_files(
    folder: Path, suffixes: Collection[str], *, subfolders: bool = False
) -> list[Path]:
    """A folder's files with these suffixes in any case, by name, without hidden ones."""
    found = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in SYSTEM_FOLDERS:
                continue
            path = folder / entry.name
            if not entry.is_dir():
                found += [path] if path.suffix.lower() in suffixes else []
            elif subfolders and not (entry.is_symlink() and _leads_back(path)):
                found += visible_files(path, suffixes, subfolders=True)
    return sorted(found)


def _leads_back(link: Path) -> bool:
    return any(above.resolve().is_relative_to(link.resolve()) for above in link.parents)
