"""The arguments that ``detect`` and ``eval`` share."""

import argparse
from pathlib import Path

from compiler.errors import UserError


def add_tile(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tile",
        type=int,
        metavar="N",
        help="look at overlapping tiles of N pixels, or at none for 0 (default: as trained)",
    )


def add_out(parser: argparse.ArgumentParser, what: str, default: Path) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help=f"where {what} go (default: {default}, or nowhere with --json)",
    )


def chosen_out(out: Path | None) -> Path | None:
    if out and not (above := next(x for x in (out, *out.parents) if x.exists())).is_dir():
        raise UserError(f"cannot write to --out {out}: {above} is a file, not a folder")
    return out
