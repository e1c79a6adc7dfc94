"""A quick estimate of a group's time and space, from its first few bands."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from compiler.lowering.carrying import SUM_BYTES, carry_cycles
from compiler.lowering.layout import Region, ceil_div
from compiler.schedule.group import Band, Chain, Group
from compiler.schedule.timing import ENGINE_LATENCY

SAMPLED_BANDS = 3
SLICED_OVERLAP = 2
TILE_BYTES = 64
LOAD_BYTES = 28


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


def estimate(group: Group) -> Cost | None:
    # A short value gets a row only every few bands.
    rows = min(group.layouts[name].rows for name in group.leaving)
    bands = list(islice(group.bands(), SAMPLED_BANDS * ceil_div(group.band_count, rows)))
    chains = group.chains(bands)
    if chains is None:
        return None
    cost = Cost()
    for chain in chains:
        _add_chain(cost, group, chain, bands)
    if group.tiling.lean:
        cost.stages, cost.in_turn = 1, cost.busy.total()
    overlap = min(cost.stages, group.band_count)
    if group.threaded:
        # The few slices in flight last only a little way into another chain's turn.
        overlap = min(overlap, SLICED_OVERLAP)
    cost.compute = _pipelined(max(cost.busy.values()), cost.in_turn, overlap) + ENGINE_LATENCY
    for name in sorted(bands[0].made.keys() - group.sliced):
        layout = group.layouts[name]
        words = group.context.words(name, group.ring_rows(name, bands), layout.blocks)
        if name in group.entering or name in group.leaving:
            cost.passages[name] = Passage(words, layout.words * group.context.word_cycles(name))
        else:
            cost.words += words
    return cost


def _pipelined(busiest: float, total: float, stages: float) -> float:
    """The busiest engine's time, and the others' while the pipeline fills and drains."""
    return busiest + (total - busiest) / stages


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
    busy: defaultdict[int, float] = defaultdict(float)
    for step, parts in zip(chain.steps, chain.parts, strict=True):
        tiles = [Region(band.made[step.name], blocks) for band in bands if band.made[step.name]]
        busy[step.engine] += sum(map(step.cycles, tiles)) * scale * share
        count = slices * len(parts) * ceil_div(len(blocks), len(batch))
        rows = max((len(tile.rows) for tile in tiles), default=0)
        if batch != blocks:
            pixels, moves = rows * step.result.columns, 2 * (len(parts) - 1) * group.band_count
            busy[step.engine] += carry_cycles(pixels * step.result.blocks) * moves
            cost.words += len(blocks) * pixels * SUM_BYTES
        cost.instructions += count * group.band_count * TILE_BYTES * port.byte_cycles
        cost.words += step.workspace_words

        chunk = sum(runs.total for runs in parts[0].constant_runs(batch))
        chunk = max(chunk, sum(runs.total for runs in parts[-1].constant_runs(batch)))
        loading = step.constant_words * port.word_cycles + count * LOAD_BYTES * port.byte_cycles
        cost.weights += loading
        cost.resident_words += step.constant_words
        if chunk == step.constant_words:
            cost.reloaded += loading
            cost.streamed_words += chunk
        else:
            cost.reloaded += loading * group.band_count
            cost.chunk_words = max(cost.chunk_words, chunk * (1 if group.tiling.lean else 2))

        if step.name in group.sliced:
            words = group.context.words(step.name, rows, len(batch))
            words *= min(
                group.copies(words), ceil_div(last.result.blocks, len(batch)) * group.band_count
            )
            if step.name not in group.leaving:
                cost.words += words
            else:
                cost.passages[step.name] = Passage(words, step.result.words * port.word_cycles)
        for index, name in enumerate(step.inputs):
            if name in group.sliced and name in group.entering:
                needs = [parts[-1].needs(tile)[index] for tile in tiles]
                sizes = [group.context.words(name, *map(len, need)) for need in needs]
                words = max(sizes, default=0)
                moved = sum(sizes) * scale * share * (len(parts) if index == 0 else 1)
                moved *= group.context.word_cycles(name)
                cost.passages[name] = Passage(words * group.copies(words), moved)
    cost.busy.update(busy)
    cost.in_turn += _pipelined(max(busy.values()), sum(busy.values()), slices)
