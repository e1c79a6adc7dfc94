"""What known exporters record in an ONNX file's metadata."""

import ast
from collections.abc import Mapping, Sequence

from compiler.preparation import Preparation

_ULTRALYTICS = Preparation(mean=(0.0,), std=(255.0,))


def choose_preparation(
    metadata: Mapping[str, str],
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
    bgr: bool,
) -> Preparation | None:
    """What the user gave, completed from the file's exporter if that is known."""
    # YOLOv5's exporter records these two keys, and no author.
    is_known = metadata.get("author") == "Ultralytics" or set(metadata) == {"stride", "names"}
    if not std and not is_known:
        return None
    return Preparation(tuple(mean or _ULTRALYTICS.mean), tuple(std or _ULTRALYTICS.std), bgr)


def known_names(metadata: Mapping[str, str]) -> list[str] | None:
    """The classes, which are written as a Python list, or as a dict by their numbers."""
    try:
        names = ast.literal_eval(metadata.get("names", ""))
        if isinstance(names, dict):
            names = [name for _, name in sorted((int(key), name) for key, name in names.items())]
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None
    return [str(name) for name in names] if isinstance(names, list) else None
