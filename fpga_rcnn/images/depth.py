"""Pictures of more than 8 bits a channel, whose files do not say which value is white."""

import io
import re
import sys
from typing import Any

import numpy as np
from PIL import Image, ImageOps

SENSOR_BITS = (8, 10, 12, 14, 16)
FULL = 65535
DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")
OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def to_bytes(values: np.ndarray) -> np.ndarray:
    """Integers count in the fewest bits that hold them. Floats run to 1, 255 or their peak."""
    if values.dtype.kind == "u" or (values.dtype.kind == "i" and values.min() >= 0):
        # Cameras mark dead pixels with the file's largest value, whatever their own depth.
        most = int(values.max(initial=0, where=values != FULL))
        if most <= FULL:
            is_widened = not (values % 257).any()
            bits = 16 if is_widened else next(n for n in SENSOR_BITS if most < 2**n)
            return (values >> (bits - 8)).clip(0, 255).astype(np.uint8)
    real = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    peak = float(real.max())
    white = 1 if peak <= 1.05 else 255 if 64 <= peak < 256 else peak
    # Values far below zero mark missing data.
    black = float(real.min(initial=0, where=real > -2 * white))
    real = real.clip(black, white) - black
    return (real * (255 / (white - black))).round().astype(np.uint8)


def is_deep_colour(image: Image.Image) -> bool:
    """Whether this is a file of 16-bit colour that Pillow has yet to cut to its top 8 bits."""
    tiles = getattr(image, "tile", None) if getattr(image, "fp", None) else None
    return bool(tiles and DEEP_COLOUR.fullmatch(str(_arguments(tiles[0])[0])))


def read_deep_colour(image: Any) -> Image.Image:
    """The picture upright. Decoding it again in the other byte order gives the low 8 bits."""
    image.fp.seek(0)
    content = image.fp.read()
    high, low = Image.open(io.BytesIO(content)), Image.open(io.BytesIO(content))
    for index, tile in enumerate(low.tile):
        layout, *rest = _arguments(tile)
        layout = DEEP_COLOUR.sub(lambda match: match[1] + OTHER_ORDER[match[2]], layout)
        low.tile[index] = tile._replace(args=(layout, *rest))
    top, bottom = (np.array(ImageOps.exif_transpose(half)) for half in (high, low))
    top[..., :3] = to_bytes(top[..., :3].astype(np.uint16) << 8 | bottom[..., :3])
    return Image.fromarray(top)


def _arguments(tile: Any) -> tuple[Any, ...]:
    return tile.args if isinstance(tile.args, tuple) else (tile.args,)
