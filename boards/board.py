"""What the build needs to know about a board. Each file in ``boards/catalogue`` defines one."""

import importlib
import pkgutil
from dataclasses import dataclass

from amaranth.vendor import LatticePlatform

from boards import catalogue
from compiler.errors import UserError
from rtl.config import Target


@dataclass(frozen=True, kw_only=True)
class BoardDefinition:
    """An ECP5 board with a default clock and ``sdram``, ``uart`` and ``led`` resources."""

    platform: type[LatticePlatform]
    target: Target
    clock_mhz: float
    seed: int
    loader_name: str
    """What openFPGALoader calls the board."""
    held_high: tuple[tuple[str, str], ...] = ()
    """Other pins to drive, each as a resource and its subsignal."""

    @property
    def clock_hz(self) -> float:
        return self.clock_mhz * 1e6


def board_names() -> list[str]:
    return sorted(file.name.replace("_", "-") for file in pkgutil.iter_modules(catalogue.__path__))


def find_board(name: str) -> BoardDefinition:
    if name not in board_names():
        raise UserError(f"no board is called {name!r}; choose from {', '.join(board_names())}")
    return importlib.import_module(f"{catalogue.__name__}.{name.replace('-', '_')}").BOARD
