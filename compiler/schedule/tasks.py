"""Work for one engine, and the buffers that it touches, before either has a time or a place."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from compiler.lowering.layout import Operand, Region, Runs, cut, unwrapped
from compiler.lowering.step import Command
from rtl.isa.header import Engine


@dataclass(eq=False)
class Buffer:
    """Words of the scratchpad or of external memory."""

    words: int = 0
    copies: int = 1
    external: bool = False
    constant: bool = False
    first: int = -1
    last: int = -1
    """The first and last tasks that use it."""
    address: int = 0

    @property
    def size(self) -> int:
        return self.words * self.copies


class Access(NamedTuple):
    buffer: Buffer
    runs: Runs
    turn: int = 0
    """Picks one of the buffer's copies."""

    @property
    def address(self) -> int:
        buffer = self.buffer
        return buffer.address + self.turn % buffer.copies * buffer.words + self.runs.start


class Holding(NamedTuple):
    """Part of a value in a buffer, as [row][block][column]."""

    buffer: Buffer
    held: Region
    columns: int
    ring: bool = False
    gap: int = 0
    turn: int = 0

    def operand(self) -> Operand:
        base = Access(self.buffer, Runs(0, 0), self.turn).address
        return Operand(base, self.held, self.columns, self.ring, self.gap)

    def unwrapped(self, rows: range, most: int) -> list[range]:
        """``rows`` in pieces of at most ``most``, none of which passes the end of the ring."""
        laps = unwrapped(rows, self.operand())
        return [piece for lap in laps for piece in cut(lap, most)]

    def access(self, region: Region) -> Access:
        """The words of a region that does not pass the end of the ring."""
        (rows, blocks), held = region, self.held
        row = rows.start % len(held.rows) if self.ring else rows.start - held.rows.start
        stride = len(held.blocks) * self.columns + self.gap
        start = row * stride + (blocks.start - held.blocks.start) * self.columns
        if len(blocks) == len(held.blocks):
            return Access(self.buffer, Runs(start, len(rows) * stride), self.turn)
        return Access(
            self.buffer, Runs(start, len(blocks) * self.columns, len(rows), stride), self.turn
        )

    def accesses(self, region: Region) -> list[Access]:
        pieces = self.unwrapped(region.rows, len(region.rows) or 1)
        return [self.access(Region(rows, region.blocks)) for rows in pieces]


@dataclass(eq=False, slots=True)
class Task:
    engine: Engine
    layer: str
    cycles: int
    reads: Sequence[Access]
    writes: Sequence[Access]
    commands: Callable[[], Iterable[Command]]
    """To be called once every buffer has its address."""
    partial: bool = False
    """Whether it shares a sum in the accumulators with the tasks next to it."""
    after: dict[int, bool] = field(default_factory=dict)
    """The earlier tasks that it must follow, each with whether that takes a WAIT."""
    code: Sequence[bytes] = ()
    start: int = 0
    end: int = 0


class TaskList(list[Task]):
    """Notes the life of each buffer as tasks are added."""

    def __init__(self) -> None:
        self.buffers: list[Buffer] = []
        """In order of first use."""

    def add(self, task: Task) -> None:
        self.note(task)
        self.append(task)

    def note(self, task: Task) -> None:
        """Keep this task's buffers alive, as if it came next."""
        for buffer, _, _ in (*task.reads, *task.writes):
            if buffer.first < 0:
                buffer.first = len(self)
                self.buffers.append(buffer)
            buffer.last = len(self)
