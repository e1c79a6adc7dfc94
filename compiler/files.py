"""Writing files so that a crash never leaves half of one."""

import os
from pathlib import Path

from compiler.errors import UserError


def write_atomically(path: Path, content: bytes) -> None:
    """Replace ``path`` with ``content``, creating its folder if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.getpid()}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def require_free(*paths: Path, force: bool) -> None:
    """Refuse, before any work is done, to write over what a user has."""
    for path in paths:
        if path.is_dir():
            raise UserError(f"cannot write {path}: it is a folder")
        if path.exists() and not force:
            raise UserError(f"{path} exists; choose another --out, or give --force to replace it")
        if not (above := next(x for x in path.absolute().parents if x.exists())).is_dir():
            raise UserError(f"cannot write {path}: {above} is a file, not a folder")
