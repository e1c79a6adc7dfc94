"""Where builds are kept, and the digests of their content that name them."""

import hashlib
import os
from pathlib import Path

from platformdirs import user_cache_path

CACHE = Path(os.environ.get("FPGA_RCNN_CACHE") or user_cache_path("fpga-rcnn"))


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def package_digest(package: str) -> str:
    """Changes with any source file in one of the project's folders."""
    files = sorted((Path(__file__).parent.parent / package).rglob("*"))
    return digest([file.read_bytes() for file in files if file.suffix in (".py", ".cpp", ".h")])
