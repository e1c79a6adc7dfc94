"""Unrolling the chosen groups into tasks, in an order that is right if they run one by one."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product

from compiler.lowering.banded import BandedStep
from compiler.lowering.carrying import SUM_BYTES, carry, carry_constants, carry_cycles
from compiler.lowering.layout import NOTHING, Region, Runs, cut
from compiler.lowering.step import Command, Places, Step
from compiler.schedule.chains import Chain, chains_of
from compiler.schedule.context import Context
from compiler.schedule.route import Choice
from compiler.schedule.tasks import Access, Buffer, Holding, Task, TaskList
from compiler.schedule.traffic import Traffic
from compiler.schedule.weights import Weights
from rtl.isa.header import Engine


class DoesNotFitError(Exception):
    """A choice needs more than its estimate said."""

    def __init__(self, choice: Choice) -> None:
        self.choice = choice


def _blocks_read(part: Step) -> int:
    """How many blocks of its input must have been made."""
    return part.needs(part.result.whole)[0].blocks.stop


class Unroller:
    def __init__(self, context: Context, choices: Sequence[Choice]) -> None:
        self._context = context
        self.tasks = TaskList()
        self.group_starts: list[int] = []
        """The index of each choice's first task."""
        self.constants = {
            step.name: Buffer(step.constant_words, external=True, constant=True)
            for step in context.network.steps
        }
        loaded = [name for choice in choices for name in sorted(choice.loaded)]
        parked = {name: words for choice in choices for name, words in choice.parked.items()}
        self.traffic = Traffic(context, self.tasks, loaded, parked)
        self._chip: dict[str, Holding] = {}
        self._twin_constants = cache(BandedStep.constants)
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
        chains = chains_of(group, bands)
        if chains is None:
            raise DoesNotFitError(choice)
        in_place = {n: source for n, source in group.overwrites(bands).items() if source in kept}
        self._sliced = group.sliced - kept - in_place.keys()
        self._weights = Weights(choice.option, self.traffic, self.constants)
        self._sums = Buffer()
        self._workspaces = {step.name: Buffer(step.workspace_words) for step in group.steps}
        for name in sorted(choice.fetched):
            self._chip[name] = self._hold(name, group.layouts[name].rows)
            self._move(Engine.LOAD, name, group.layouts[name].whole, group.steps[0].name)
        for name in bands[0].made:
            layout = group.layouts[name]
            if name in in_place:
                self._chip[name] = self._chip[in_place[name]]
            elif name in self._sliced:
                self._chip[name] = Holding(Buffer(), NOTHING, layout.columns, turn=-1)
            elif name not in kept:
                self._chip[name] = self._hold(name, group.ring_rows(name, bands))
            elif name not in group.entering:
                self._chip[name] = self._hold(name, layout.rows)
        rings = [name for name in group.entering if name not in kept | self._sliced]
        folded = chains.pop().parts[0] if chains[-1].folded else ()
        for made, _ in bands:
            for name in rings:
                blocks = range(group.layouts[name].blocks)
                self._move(Engine.LOAD, name, Region(made[name], blocks), group.steps[0].name)
            for chain in chains:
                self._unroll_chain(chain, made, folded)

    def _unroll_chain(self, chain: Chain, made: dict[str, range], folded: Sequence[Step]) -> None:
        """``folded`` are the parts of a linear layer that reads the chain's result."""
        every, waiting = range(chain.steps[-1].result.blocks), deque(folded)
        for blocks in cut(every, chain.width):
            for step, parts in zip(chain.steps, chain.parts, strict=True):
                tile = Region(made[step.name], blocks)
                if len(blocks) > chain.batch:
                    for part, batch in product(parts, cut(blocks, chain.batch)):
                        self._make([part], Region(tile.rows, batch), batch.start - blocks.start)
                elif tile.rows:
                    self._make(parts, tile)
            while waiting and _blocks_read(waiting[0]) <= blocks.stop:
                self._make([waiting.popleft()], folded[0].result.whole, 0)
        for step in (*chain.steps, *folded[:1]):
            if step.name in self.traffic.stored and step.name not in self._sliced:
                rows, blocks = made[step.name], range(step.result.blocks)
                self._move(Engine.STORE, step.name, Region(rows, blocks), step.name)

    def _make(self, parts: Sequence[Step], tile: Region, carried: int | None = None) -> None:
        """If its sums are ``carried``, that many blocks' lie before them."""
        name = parts[0].name
        sliced = name in self._sliced and parts[-1].closes
        if sliced:
            self._next_slice(name, tile)
        share = self._choice.option.cost.shares.get(name)
        rest = self._share(parts[0], tile, share) if share else tile
        for part in parts if rest.blocks else ():
            task = self._compute(part, rest, self._weights.load(part, rest.blocks))
            self.tasks.add(task if carried is None else self._carrying(task, part, tile, carried))
        if sliced and name in self.traffic.stored:
            self._move(Engine.STORE, name, tile, name)

    def _share(self, step: Step, tile: Region, count: int) -> Region:
        """Give the array a tile's part of ``count`` of the step's blocks. Returns the rest."""
        twin, (rows, blocks) = self._context.twin(step), tile
        before, after = (count * n // step.result.blocks for n in (blocks.start, blocks.stop))
        kept = len(blocks) - (after - before)
        if twin and (given := blocks[kept:]):
            size = twin.block_words * step.core.lanes
            content = self._twin_constants(twin)[given.start * size : given.stop * size]
            self.tasks.add(
                self._compute(twin, Region(rows, given), self.traffic.own(content, step.name))
            )
        return Region(rows, blocks[:kept])

    def _carrying(self, task: Task, part: Step, tile: Region, offset: int) -> Task:
        """The same work, with its sums fetched before and set aside after."""
        pixels = len(tile.rows) * part.result.columns
        count = len(tile.blocks) * pixels
        sums = Access(self._sums, Runs(offset * pixels * SUM_BYTES, count * SUM_BYTES))
        self._sums.words = max(self._sums.words, sums.runs.start + sums.runs.words)
        constants = self.traffic.own(carry_constants(part.core.lanes), part.name)
        fetched, put = [sums] * (not part.opens), [sums] * (not part.closes)

        def commands() -> Iterator[Command]:
            if fetched:
                yield from carry(sums.address, count, constants.address, out=False)
            yield from task.commands()
            if put:
                yield from carry(sums.address, count, constants.address, out=True)

        cycles = task.cycles + carry_cycles(count) * len(fetched + put)
        reads, writes = [*task.reads, constants, *fetched], [*task.writes, *put]
        return Task(task.engine, task.layer, cycles, reads, writes, commands)

    def _next_slice(self, name: str, region: Region) -> None:
        last, context = self._chip[name], self._context
        gap = context.gap(name, len(region.blocks))
        self._chip[name] = last._replace(held=region, gap=gap, turn=last.turn + 1)
        buffer = last.buffer
        buffer.words = max(buffer.words, context.words(name, *map(len, region)))
        buffer.copies = min(self._choice.group.copies(buffer.words), last.turn + 2)

    def _compute(self, step: Step, tile: Region, constants: Access) -> Task:
        reads, sources = [], []
        for name, need in zip(step.inputs, step.needs(tile), strict=True):
            streamed = name in self._sliced and name in self._choice.group.entering
            if streamed and need.rows and self._chip[name].held != need:
                self._next_slice(name, need)
                self._move(Engine.LOAD, name, need, step.name)
            sources.append(self._chip[name])
            reads += self._chip[name].accesses(need)
        target, workspace = self._chip[step.name], self._workspaces[step.name]
        writes = target.accesses(tile) if step.closes else []
        shared = self._shared if step.shared_words else Buffer()
        reads += [constants] * bool(constants.runs.words)
        writes += [Access(b, Runs(0, b.words)) for b in (workspace, shared) if b.words]

        def commands() -> Iterator[Command]:
            operands = [source.operand() for source in sources]
            addresses = constants.address, workspace.address, shared.address
            return step.commands(tile, Places(operands, target.operand(), *addresses))

        split = not (step.opens and step.closes)
        return Task(step.engine, step.name, step.cycles(tile), reads, writes, commands, split)

    def _move(self, engine: Engine, name: str, region: Region, layer: str) -> None:
        self.traffic.move(engine, name, self._chip[name], region, layer)
