"""The tasks that move values and constants between external memory and the scratchpad."""

from collections.abc import Iterable, Mapping
from functools import partial
from itertools import groupby, pairwise, starmap

from compiler.lowering.layout import Region, Runs
from compiler.lowering.table import SAME_BYTES, table_cycles, table_words
from compiler.schedule.context import Context
from compiler.schedule.tasks import Access, Buffer, Holding, Task, TaskList
from compiler.schedule.transfers import copy, load_patches, transfer
from rtl.isa.header import Engine


class Traffic:
    """``loaded`` are the values that some group does not find on chip.

    Of each that is ``parked``, rows of so many words never leave the scratchpad: the table engine
    copies each to a page, and back. They are spread evenly, to relieve the port all along.
    """

    def __init__(
        self, context: Context, tasks: TaskList, loaded: Iterable[str], parked: Mapping[str, int]
    ) -> None:
        self._context, self._tasks = context, tasks
        network = context.network
        layouts = {n: network.layouts[n] for n in (*network.inputs, *network.outputs, *loaded)}
        self.stored = {
            name: Holding(Buffer(layout.words, external=True), layout.whole, layout.columns)
            for name, layout in layouts.items()
            if name in network.pictures or name not in network.patches
        }
        """The values that have a place in external memory."""
        self._pages: dict[tuple[str, int], Buffer] = {}
        for name, words in parked.items():
            rows, size = layouts[name].rows, layouts[name].row_words
            for n in range(count := words // size):
                self._pages[name, (2 * n + 1) * rows // (2 * count)] = Buffer(size)
        self.parked: dict[Buffer, dict[int, Task]] = {}
        """For each page, the transfers that its copies stand in for."""
        self.own_constants: dict[bytes, Buffer] = {}
        """The schedule's own constants, and their places in external memory."""
        self._on_chip: dict[bytes, Access] = {}
        self._same_bytes = table_words(SAME_BYTES, network.core.lanes)

    def begin_group(self) -> None:
        """Load constants of its own afresh, so that they take no room between groups."""
        self._on_chip.clear()

    def own(self, content: bytes, layer: str) -> Access:
        """Have these constants on chip for the rest of the group."""
        if content not in self._on_chip:
            runs = Runs(0, len(content) // self._context.network.core.lanes)
            memory = Buffer(runs.words, external=True, constant=True)
            memory = self.own_constants.setdefault(content, memory)
            self._on_chip[content] = Access(Buffer(runs.words, constant=True), runs)
            self.load(layer, Access(memory, runs), self._on_chip[content])
        return self._on_chip[content]

    def move(self, engine: Engine, name: str, chip: Holding, region: Region, layer: str) -> None:
        """Load or store part of a value."""
        most = max(self._context.chunk // (len(region.blocks) * chip.columns), 1)
        for page, alike in groupby(region.rows, lambda row: self._pages.get((name, row))):
            first, *others = alike
            for rows in chip.unwrapped(
                range(first, first + 1 + len(others)), 1 if chip.gap else most
            ):
                if name in self._context.network.patches:
                    self._unpack(name, chip, rows, layer)
                    continue
                piece = Region(rows, region.blocks)
                task = self._transfer(
                    engine, layer, self.stored[name].access(piece), chip.access(piece)
                )
                if page:
                    words = Runs(
                        region.blocks.start * chip.columns, len(region.blocks) * chip.columns
                    )
                    self._copy(task, Access(page, words))
                else:
                    self._tasks.add(task)

    def load(self, layer: str, memory: Access, chip: Access) -> None:
        self._tasks.add(self._transfer(Engine.LOAD, layer, memory, chip))

    def unpark(self, page: Buffer) -> None:
        """Send a row through external memory after all."""
        for index, task in self.parked.pop(page).items():
            self._tasks[index] = task

    def _transfer(self, engine: Engine, layer: str, memory: Access, chip: Access) -> Task:
        _, words, runs, _ = memory.runs
        commands = partial(transfer, self._context.network.core.lanes, memory, chip)
        source, target = (memory, chip) if engine is Engine.LOAD else (chip, memory)
        cycles = self._context.port.transfer(words, runs)
        return Task(engine, layer, cycles, [source], [target], commands)

    def _copy(self, move: Task, page: Access) -> None:
        """The same move, with a page in place of external memory."""
        source, target = (page if a.buffer.external else a for a in (*move.reads, *move.writes))
        table, words = self.own(self._same_bytes, move.layer), page.runs.words
        commands = partial(copy, table, source, target, words)
        self.parked.setdefault(page.buffer, {})[len(self._tasks)] = move
        self._tasks.note(move)
        self._tasks.add(
            Task(Engine.TABLE, move.layer, table_cycles(words), [source, table], [target], commands)
        )

    def _unpack(self, name: str, chip: Holding, rows: range, layer: str) -> None:
        """Load these rows of a value that is made from a picture."""
        patches, port = self._context.network.patches[name], self._context.port
        memory, real = self.stored[patches.source].buffer, patches.real_rows
        edges = sorted({rows.start, rows.stop, *(n for n in (real.start, real.stop) if n in rows)})
        for part in starmap(range, pairwise(edges)):
            words = chip.access(Region(part, range(1)))
            commands = partial(load_patches, patches, part, memory, words)
            cycles = port.picture(patches, len(part))
            self._tasks.add(Task(Engine.LOAD, layer, cycles, [], [words], commands))
