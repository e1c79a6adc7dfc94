"""Writing pictures without replacing any file."""

import io
import itertools
from pathlib import Path

from PIL import Image

from compiler.files import write_atomically


def free_name(path: Path) -> Path:
    """``path``, or if a.jpg is taken, the first of a-2.jpg, a-3.jpg and so on that is not."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(name for name in itertools.chain([path], numbered) if not name.exists())


def save_image(image: Image.Image, path: Path) -> Path:
    """As a JPEG or a PNG, by the suffix. Returns the name that it took."""
    kind = Image.registered_extensions()[path.suffix]
    image.save(content := io.BytesIO(), kind, quality=92, compress_level=1)
    write_atomically(path := free_name(path), content.getvalue())
    return path
