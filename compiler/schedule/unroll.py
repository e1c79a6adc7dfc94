"""Unrolling the chosen groups into tasks, in an order that is right if they run one by one."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise, starmap

from compiler.lowering.layout import NOTHING, Region, Runs, cut
from compiler.lowering.step import Command, Places, Step
from compiler.schedule.group import Chain, Context
from compiler.schedule.partition import Choice
from compiler.schedule.tasks import Access, Buffer, Holding, Task
from compiler.schedule.transfers import load_patches, transfer
from rtl.isa.header import Engine


class DoesNotFitError(Exception):
    """A choice needs more than its estimate said."""

    def __init__(self, choice: Choice) -> None:
        self.choice = choice


class Unroller:
    def __init__(self, context: Context, choices: Sequence[Choice]) -> None:
        self._context = context
        network = context.network
        self.tasks: list[Task] = []
        self.buffers: list[Buffer] = []
        self.group_starts: list[int] = []
        """The index of each choice's first task."""
        self.constants = {
            step.name: Buffer(step.constant_words, external=True, constant=True)
            for step in network.steps
        }
        loaded = [n for c in choices for n in c.group.entering if n not in c.kept]
        layouts = {n: network.layouts[n] for n in (*network.inputs, *network.outputs, *loaded)}
        self.stored = {
            name: Holding(Buffer(layout.words, external=True), layout.whole, layout.columns)
            for name, layout in layouts.items()
            if name in network.pictures or name not in network.patches
        }
        """The values that have a place in external memory."""
        self._chip: dict[str, Holding] = {}
        self._shared = Buffer(context.shared_words)
        for choice in choices:
            self.group_starts.append(len(self.tasks))
            self._unroll_group(choice)

    def _hold(self, name: str, rows: int) -> Holding:
        """A new buffer on chip for this many rows of a value."""
        context = self._context
        layout = context.network.layouts[name]
        return Holding(
            Buffer(context.words(name, rows, layout.blocks)),
            Region(range(rows), range(layout.blocks)),
            layout.columns,
            ring=rows < layout.rows,
            gap=context.gap(name, layout.blocks),
        )

    def _unroll_group(self, choice: Choice) -> None:
        self._choice = choice
        group, _, kept, _ = choice
        bands = list(group.bands())
        chains = group.chains(bands)
        if chains is None:
            raise DoesNotFitError(choice)
        self._sliced = group.sliced - kept
        self._loaded: dict[tuple[str, tuple[Runs, ...]], Buffer] = {}
        self._workspaces = {step.name: Buffer(step.workspace_words) for step in group.steps}
        for name in bands[0].made:
            layout = group.layouts[name]
            if name in self._sliced:
                self._chip[name] = Holding(Buffer(), NOTHING, layout.columns, turn=-1)
            elif name not in kept:
                self._chip[name] = self._hold(name, group.ring_rows(name, bands))
            elif name not in group.entering:
                self._chip[name] = self._hold(name, layout.rows)
        rings = [name for name in group.entering if name not in kept | self._sliced]
        for made, _ in bands:
            for name in rings:
                blocks = range(group.layouts[name].blocks)
                self._move(Engine.LOAD, name, Region(made[name], blocks), group.steps[0].name)
            for chain in chains:
                self._unroll_chain(chain, made)

    def _unroll_chain(self, chain: Chain, made: dict[str, range]) -> None:
        every = range(chain.steps[-1].result.blocks)
        stored = [step.name for step in chain.steps if step.name in self.stored]
        for blocks in cut(every, chain.width):
            for step, parts in zip(chain.steps, chain.parts, strict=True):
                name, tile = step.name, Region(made[step.name], blocks)
                if tile.rows:
                    if name in self._sliced:
                        self._next_slice(name, tile)
                    for part in parts:
                        self._compute(part, tile)
                if name in stored and name in self._sliced:
                    self._move(Engine.STORE, name, tile, name)
        for name in stored:
            if name not in self._sliced:
                self._move(Engine.STORE, name, Region(made[name], every), name)

    def _next_slice(self, name: str, region: Region) -> None:
        last, context = self._chip[name], self._context
        gap = context.gap(name, len(region.blocks))
        self._chip[name] = last._replace(held=region, gap=gap, turn=last.turn + 1)
        buffer = last.buffer
        buffer.words = max(buffer.words, context.words(name, *map(len, region)))
        buffer.copies = min(self._choice.group.copies(buffer.words), last.turn + 2)

    def _compute(self, step: Step, tile: Region) -> None:
        reads, sources = [], []
        for name, need in zip(step.inputs, step.needs(tile), strict=True):
            streamed = name in self._sliced and name in self._choice.group.entering
            if streamed and need.rows and self._chip[name].held != need:
                self._next_slice(name, need)
                self._move(Engine.LOAD, name, need, step.name)
            sources.append(self._chip[name])
            reads += self._chip[name].accesses(need)
        target, workspace = self._chip[step.name], self._workspaces[step.name]
        constants = self._load_constants(step, tile.blocks)
        writes = target.accesses(tile)
        shared = self._shared if step.shared_words else Buffer()
        for accesses, buffer in ((reads, constants), (writes, workspace), (writes, shared)):
            if buffer.words:
                accesses.append(Access(buffer, Runs(0, buffer.words)))

        def commands() -> Iterator[Command]:
            operands = [source.operand() for source in sources]
            addresses = constants.address, workspace.address, shared.address
            return step.commands(tile, Places(operands, target.operand(), *addresses))

        split = not (step.opens and step.closes)
        self._add(Task(step.engine, step.name, step.cycles(tile), reads, writes, commands, split))

    def _load_constants(self, step: Step, blocks: range) -> Buffer:
        pieces = step.constant_runs(blocks)
        key, words = (step.name, pieces), sum(runs.total for runs in pieces)
        if key in self._loaded:
            return self._loaded[key]
        buffer, offset = Buffer(words, constant=True), 0
        if self._choice.resident or words == step.constant_words:
            self._loaded[key] = buffer
        for runs in pieces:
            chip = Access(buffer, Runs(offset, runs.total))
            self._transfer(Engine.LOAD, step.name, Access(self.constants[step.name], runs), chip)
            offset += runs.total
        return buffer

    def _move(self, engine: Engine, name: str, region: Region, layer: str) -> None:
        chip = self._chip[name]
        most = max(self._context.chunk // (len(region.blocks) * chip.columns), 1)
        for rows in chip.unwrapped(region.rows, 1 if chip.gap else most):
            piece = Region(rows, region.blocks)
            if name in self._context.network.patches:
                self._unpack(name, rows, layer)
            else:
                self._transfer(engine, layer, self.stored[name].access(piece), chip.access(piece))

    def _unpack(self, name: str, rows: range, layer: str) -> None:
        """Load these rows of a value that is made from a picture."""
        patches, port = self._context.network.patches[name], self._context.port
        memory, real = self.stored[patches.source].buffer, patches.real_rows
        edges = sorted({rows.start, rows.stop, *(n for n in (real.start, real.stop) if n in rows)})
        for part in starmap(range, pairwise(edges)):
            chip = self._chip[name].access(Region(part, range(1)))
            commands = partial(load_patches, patches, part, memory, chip)
            self._add(
                Task(Engine.LOAD, layer, port.picture(patches, len(part)), [], [chip], commands)
            )

    def _transfer(self, engine: Engine, layer: str, memory: Access, chip: Access) -> None:
        _, words, runs, _ = memory.runs
        commands = partial(transfer, self._context.network.core.lanes, memory, chip)
        source, target = (memory, chip) if engine is Engine.LOAD else (chip, memory)
        cycles = self._context.port.transfer(words, runs)
        self._add(Task(engine, layer, cycles, [source], [target], commands))

    def _add(self, task: Task) -> None:
        for buffer, _, _ in (*task.reads, *task.writes):
            if buffer.first < 0:
                buffer.first = len(self.tasks)
                self.buffers.append(buffer)
            buffer.last = len(self.tasks)
        self.tasks.append(task)
