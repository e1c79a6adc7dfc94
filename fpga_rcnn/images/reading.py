"""Reading pictures as their owners see them."""

import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from compiler.errors import UserError

# HEIC is listed so that such a photo is named as unreadable, not passed over.
PICTURE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".heic", ".jfif", ".jpe", ".jpeg", ".jpg", ".mpo"}
    | {".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"}
)


def sample_photo() -> Path:
    """NASA's public-domain portrait of Eileen Collins."""
    return Path(__file__).with_name("astronaut.png")


def read_image(path: Path | str) -> Image.Image:
    """The picture upright, in 8-bit RGB, with anything transparent laid over white."""
    try:
        # Pillow warns of odd metadata and of large photos, and raises past 179 megapixels.
        with warnings.catch_warnings(action="ignore"), Image.open(path) as stored:
            return _to_rgb(ImageOps.exif_transpose(stored))
    except UnidentifiedImageError:
        raise UserError(f"cannot read {path}: not a picture in a format Pillow knows") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"cannot read {path}: {reason}") from None


def _to_rgb(image: Image.Image) -> Image.Image:
    # Pillow's own conversion clips deep grey at 255, and takes floats to run from 0 to 255.
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "F" and np.asarray(image).max() <= 1:
        image = image.point(lambda value: value * 255)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def visible_files(folder: Path, suffixes: Iterable[str]) -> list[Path]:
    """A folder's files with these suffixes in any case, by name, without hidden ones."""
    return sorted(
        path
        for path in folder.iterdir()
        if path.suffix.lower() in suffixes and not path.name.startswith(".") and not path.is_dir()
    )
