"""Unrolling the chosen groups into tasks, in an order that is right if they run one by one."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from compiler.lowering.carrying import SUM_BYTES, carry, carry_constants, carry_cycles
from compiler.lowering.layout import NOTHING, Region, Runs, cut
from compiler.lowering.step import Command, Places, Step
from compiler.schedule.group import Chain, Context
from compiler.schedule.partition import Choice
from compiler.schedule.tasks import Access, Buffer, Holding, Task, TaskList
from compiler.schedule.traffic import Traffic
from rtl.isa.header import Engine


class DoesNotFitError(Exception):
    """A choice needs more than its estimate said."""

    def __init__(self, choice: Choice) -> None:
        self.choice = choice


class Unroller:
    """``parked`` gives the rows of each spilled value that stay on chip all the same."""

    def __init__(
        self, context: Context, choices: Sequence[Choice], parked: Mapping[str, int]
    ) -> None:
        self._context = context
        self.tasks = TaskList()
        self.group_starts: list[int] = []
        """The index of each choice's first task."""
        self.constants = {
            step.name: Buffer(step.constant_words, external=True, constant=True)
            for step in context.network.steps
        }
        loaded = [n for c in choices for n in c.group.entering if n not in c.kept]
        self.traffic = Traffic(context, self.tasks, loaded, parked)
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
        group, kept = choice.group, choice.kept
        self.traffic.begin_group()
        bands = list(group.bands())
        chains = group.chains(bands)
        if chains is None:
            raise DoesNotFitError(choice)
        self._sliced = group.sliced - kept
        self._loaded: dict[tuple[str, tuple[Runs, ...]], Buffer] = {}
        self._sums = Buffer()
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
        for blocks in cut(every, chain.width):
            for step, parts in zip(chain.steps, chain.parts, strict=True):
                tile = Region(made[step.name], blocks)
                if len(blocks) > chain.batch:
                    self._carry(chain, tile)
                elif tile.rows:
                    self._make(parts, tile)
        for step in chain.steps:
            if step.name in self.traffic.stored and step.name not in self._sliced:
                self._move(Engine.STORE, step.name, Region(made[step.name], every), step.name)

    def _make(self, parts: Sequence[Step], tile: Region) -> None:
        name = parts[0].name
        if name in self._sliced:
            self._next_slice(name, tile)
        for part in parts:
            self._compute(part, tile)
        if name in self._sliced and name in self.traffic.stored:
            self._move(Engine.STORE, name, tile, name)

    def _carry(self, chain: Chain, tile: Region) -> None:
        """Add each part to all of a tile's sums, of which the accumulators hold only a batch."""
        step, sums = chain.steps[0], self._sums
        name, pixels = step.name, len(tile.rows) * step.result.columns
        constants = self.traffic.own(carry_constants(step.core.lanes), name)
        sums.words = max(sums.words, len(tile.blocks) * pixels * SUM_BYTES)

        def move(blocks: range, *, out: bool) -> None:
            start, count = (blocks.start - tile.blocks.start) * pixels, len(blocks) * pixels
            place = Access(sums, Runs(start * SUM_BYTES, count * SUM_BYTES))

            def commands() -> Iterator[Command]:
                return carry(place.address, count, constants.address, out=out)

            reads, writes = ([constants], [place]) if out else ([constants, place], [])
            cycles = carry_cycles(count)
            self.tasks.add(Task(Engine.POINTWISE, name, cycles, reads, writes, commands, True))

        for part, blocks in product(chain.parts[0], cut(tile.blocks, chain.batch)):
            if not part.opens:
                move(blocks, out=False)
            if part.closes:
                self._make([part], Region(tile.rows, blocks))
            else:
                self._compute(part, Region(tile.rows, blocks))
                move(blocks, out=True)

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
        writes = target.accesses(tile) if step.closes else []
        shared = self._shared if step.shared_words else Buffer()
        for accesses, buffer in ((reads, constants), (writes, workspace), (writes, shared)):
            if buffer.words:
                accesses.append(Access(buffer, Runs(0, buffer.words)))

        def commands() -> Iterator[Command]:
            operands = [source.operand() for source in sources]
            addresses = constants.address, workspace.address, shared.address
            return step.commands(tile, Places(operands, target.operand(), *addresses))

        split = not (step.opens and step.closes)
        self.tasks.add(
            Task(step.engine, step.name, step.cycles(tile), reads, writes, commands, split)
        )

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
            self.traffic.transfer(
                Engine.LOAD, step.name, Access(self.constants[step.name], runs), chip
            )
            offset += runs.total
        return buffer

    def _move(self, engine: Engine, name: str, region: Region, layer: str) -> None:
        self.traffic.move(engine, name, self._chip[name], region, layer)
