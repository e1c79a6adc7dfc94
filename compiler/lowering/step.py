"""What the scheduler needs to know about an op, whichever engine runs it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from amaranth.lib import data

from compiler.graph import Shape
from compiler.lowering.layout import Layout, Operand, Region, Runs, ceil_div
from compiler.lowering.window import MAX_SIDE
from rtl.config import CoreConfig
from rtl.isa.encoding import Fields
from rtl.isa.header import Engine


class Command(NamedTuple):
    layout: data.Layout
    fields: Fields


class Places(NamedTuple):
    """Where a tile's operands lie in the scratchpad."""

    sources: Sequence[Operand]
    target: Operand
    constants: int
    workspace: int
    shared: int = 0


class Step(ABC):
    """An op at one size on one core. The scheduler cuts its result into tiles.

    A tile's commands run in order, each after the last has finished. They may read what ``needs``
    names and the constants, and may read and write the tile, the workspace and the shared words. An
    operand that is needed whole, or a result that is not split, is contiguous and never in a ring.
    """

    engine: ClassVar[Engine]
    splits_rows = False
    """Whether a tile may be any range of rows."""
    any_order: ClassVar[bool] = False
    """Whether the inputs' channels may be in any slots. Otherwise they are dense."""
    allows_gaps: ClassVar[bool] = False
    """Whether gaps between the rows of its inputs and result are allowed, and cost nothing."""
    stride_parity: int | None = None
    """Whether it reads its first input faster if the row stride is odd (1) or even (0)."""
    uniform: ClassVar[bool] = False
    """Whether all tiles of one width have the same constants."""
    overwrites: int | None = None
    """Which input, if any, it reads word for word just before it writes the result."""
    opens = closes = True
    """Whether this is the first of its ``parts``, and the last."""

    def __init__(self, op: Any, sources: Sequence[Layout], shape: Shape, core: CoreConfig) -> None:
        """Raises ``UserError``, naming the op, if the core cannot run it."""
        self.op = op
        self.name: str = op.name
        self.inputs: tuple[str, ...] = op.inputs
        self.sources = tuple(sources)
        self.core = core
        self.result = Layout.dense(shape, core.lanes)
        self.block_step = 0
        """A tile's blocks start and end at multiples of this; 0 if it must have them all."""
        self.most_blocks = MAX_SIDE
        """In one tile, if it may be split."""
        self.workspace_words = 0
        """Scratch space, which holds noise at the start of each tile."""
        self.shared_words = 0
        """Space that all steps which want any share. It stays on chip from first to last."""

    def needs(self, tile: Region) -> Sequence[Region]:
        """What a tile reads of each input. Later rows never need earlier ones."""
        return [source.whole for source in self.sources]

    def constants(self) -> bytes:
        """Weights or tables, as they lie in external memory."""
        return b""

    @cached_property
    def constant_words(self) -> int:
        return ceil_div(len(self.constants()), self.core.lanes)

    def constant_runs(self, blocks: range) -> tuple[Runs, ...]:
        """The constants that tiles of these blocks find, back to back, at ``Places.constants``."""
        return (Runs(0, self.constant_words),) if self.constant_words else ()

    @abstractmethod
    def cycles(self, tile: Region) -> int:
        """An estimate of the engine's time. It is asked often, so it should be quick."""

    @abstractmethod
    def commands(self, tile: Region, places: Places) -> Iterator[Command]: ...
