"""Every name that ``--board`` takes: one for each file in ``boards/catalogue``, and ``axi``."""

import importlib
import pkgutil
from collections.abc import Iterator, Mapping
from dataclasses import replace

from boards import catalogue
from boards.board import BoardDefinition
from compiler.errors import UserError
from rtl import config
from rtl.config import Target
from rtl.io.link.protocol import NAME_BYTES


def board_names() -> list[str]:
    """Those that have pins, and so can be built and emulated."""
    return sorted(file.name.replace("_", "-") for file in pkgutil.iter_modules(catalogue.__path__))


def find_board(name: str) -> BoardDefinition:
    """Its target takes the board's name, whichever ready-made one the file picked."""
    if name not in board_names():
        raise UserError(f"no board is called {name!r}; choose from {', '.join(board_names())}")
    board = importlib.import_module(f"{catalogue.__name__}.{name.replace('-', '_')}").BOARD
    return replace(board, target=replace(board.target, name=name))


class _Targets(Mapping[str, Target]):
    """A board's file is read only when it is asked for, so a mistake in one stops no other."""

    def __getitem__(self, name: str) -> Target:
        return find_board(name).target if name in board_names() else config.TARGETS[name]

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*board_names(), *config.TARGETS]))

    def __len__(self) -> int:
        return len([*iter(self)])


TARGETS = _Targets()


def identified_as(name: str) -> str:
    """The whole of a name that a bitstream gave, which has room for only its start."""
    return next((n for n in TARGETS if n.encode()[:NAME_BYTES] == name.encode()), name)


def find_target(name: str) -> Target:
    if name not in TARGETS:
        raise UserError(f"there is no board {name!r}; choose from {', '.join(TARGETS)}")
    return TARGETS[name]
