"""A quick estimate of a group's time and space, from its first few bands."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from compiler.lowering.carrying import SUM_BYTES, carry_cycles
from compiler.lowering.layout import Region, ceil_div
from compiler.lowering.step import Step
from compiler.schedule.chains import Chain, chains_of
from compiler.schedule.group import Band, Group
from compiler.schedule.timing import ENGINE_LATENCY

SAMPLED_BANDS = 3
SLICED_OVERLAP = 2
TILE_BYTES = 64
LOAD_BYTES = 28
MOVE_BYTES = 48


class Passage(NamedTuple):
    """What it takes for a value to enter or leave a group by way of external memory."""

    words: int
    port: float


@dataclass
class Cost:
    """Everything but the passages, which count only for values that are not kept on chip."""

    busy: Counter = field(default_factory=Counter)
    words: int = 0
    instructions: float = 0
    """Cycles of the memory port, as are ``weights`` and ``reloaded``."""
    weights: float = 0
    reloaded: float = 0
    """Weights, when each band loads them again."""
    resident_words: int = 0
    chunk_words: int = 0
    """Space for streaming the weights that are too many to be resident in any case."""
    streamed_words: int = 0
    stages: int = 1
    """How many pieces flow through the group's pipeline."""
    in_turn: float = 0
    """The engines' time if the chains did not overlap one another."""
    compute: float = 0
    passages: dict[str, Passage] = field(default_factory=dict)
    inner: dict[str, int] = field(default_factory=dict)
    """The share of ``words`` of each value that has a ring."""
    overwrites: dict[str, str] = field(default_factory=dict)
    shares: dict[str, int] = field(default_factory=dict)
    """For depthwise steps, how many of their blocks the array makes."""


def estimate(group: Group) -> Cost | None:
    # A short value gets a row only every few bands.
    rows = min(group.layouts[name].rows for name in group.leaving)
    bands = list(islice(group.bands(), SAMPLED_BANDS * ceil_div(group.band_count, rows)))
    chains = chains_of(group, bands)
    if chains is None:
        return None
    cost = Cost(overwrites=group.overwrites(bands))
    for chain in chains:
        _add_chain(cost, group, chain, bands)
    if group.tiling.lean:
        cost.stages, cost.in_turn = 1, cost.busy.total()
    overlap = min(cost.stages, group.band_count)
    if group.threaded:
        # The few slices in flight last only a little way into another chain's turn.
        overlap = min(overlap, SLICED_OVERLAP)
    cost.compute = _pipelined(max(cost.busy.values()), cost.in_turn, overlap) + ENGINE_LATENCY
    move = MOVE_BYTES * group.context.port.byte_cycles
    for name in sorted(bands[0].made.keys() - group.sliced):
        layout = group.layouts[name]
        words = group.context.words(name, group.ring_rows(name, bands), layout.blocks)
        if name in group.entering or name in group.leaving:
            port = layout.words * group.context.word_cycles(name)
            cost.passages[name] = Passage(words, port + group.band_count * move)
        else:
            cost.words += words
            cost.inner[name] = words
    return cost


def _pipelined(busiest: float, total: float, stages: float) -> float:
    """The busiest engine's time, and the others' while the pipeline fills and drains."""
    return busiest + max(total - busiest, 0) / stages


def _add_constants(
    cost: Cost, group: Group, step: Step, parts: Sequence[Step], blocks: range, loads: int
) -> int:
    """Returns the space for streaming them, if they are streamed."""
    context, port = group.context, group.context.port
    chunk = max(context.chunk_words(parts[0], blocks), context.chunk_words(parts[-1], blocks))
    words, loads = (chunk, 1) if step.uniform else (step.constant_words, loads)
    loading = words * port.word_cycles + loads * LOAD_BYTES * port.byte_cycles
    cost.weights += loading
    cost.resident_words += words
    if chunk == words:
        cost.reloaded += loading
        cost.streamed_words += chunk
        return 0
    cost.reloaded += loading * group.band_count
    return chunk * (1 if group.tiling.lean else 2)


def _add_chain(cost: Cost, group: Group, chain: Chain, bands: list[Band]) -> None:
    port, last = group.context.port, chain.steps[-1]
    blocks = range(min(chain.width, last.result.blocks))
    batch = blocks[: chain.batch]
    slices = ceil_div(last.result.blocks, chain.width)
    share = last.result.blocks / len(blocks)
    sampled = sum(len(band.made[last.name]) for band in bands)
    scale = last.result.rows / max(sampled, 1)
    if len(chain.steps) > 1 or len(group.steps) == 1:
        cost.stages = max(cost.stages, slices * group.band_count)
    cost.stages = max(cost.stages, group.band_count)
    move = MOVE_BYTES * port.byte_cycles
    chunks = cost.chunk_words if chain.folded else 0
    busy: defaultdict[int, float] = defaultdict(float)
    for step, parts in zip(chain.steps, chain.parts, strict=True):
        tiles = [band.made[step.name] for band in bands if band.made[step.name]]
        work = sum(group.context.cycles(step, len(tile), len(blocks)) for tile in tiles)
        busy[step.engine] += work * scale * share
        count = slices * len(parts) * ceil_div(len(blocks), len(batch))
        rows = max(map(len, tiles), default=0)
        if batch != blocks or chain.folded:
            pixels, moves = rows * step.result.columns, 2 * (len(parts) - 1) * group.band_count
            busy[step.engine] += carry_cycles(pixels * step.result.blocks) * moves
            cost.words += len(blocks) * pixels * SUM_BYTES
            cost.instructions += count * 2 * SUM_BYTES * TILE_BYTES * port.byte_cycles
        cost.instructions += count * group.band_count * TILE_BYTES * port.byte_cycles
        cost.words += step.workspace_words

        chunks += _add_constants(cost, group, step, parts, batch, count)

        if step.name in group.sliced:
            words = group.context.words(step.name, rows, len(batch))
            turns = ceil_div(last.result.blocks, len(batch)) * group.band_count
            words *= min(group.copies(words), turns)
            if step.name not in group.leaving:
                cost.words += words
            else:
                cost.passages[step.name] = Passage(
                    words, step.result.words * port.word_cycles + turns * move
                )
        for index, name in enumerate(step.inputs):
            if name in group.sliced and name in group.entering:
                needs = [parts[-1].needs(Region(tile, blocks))[index] for tile in tiles]
                sizes = [group.context.words(name, *map(len, need)) for need in needs]
                words = max(sizes, default=0)
                moved = sum(sizes) * scale * share * (len(parts) if index == 0 else 1)
                moved = moved * group.context.word_cycles(name) + count * group.band_count * move
                cost.passages[name] = Passage(words * group.copies(words), moved)
    cost.busy.update(busy)
    cost.chunk_words = max(cost.chunk_words, chunks)
    if not chain.folded:
        cost.in_turn += _pipelined(max(busy.values()), sum(busy.values()), slices)
