"""A convolution that reads a concatenation from its pieces, so that nothing is copied."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, chain

import torch

from compiler.graph import Shape
from compiler.lowering.layout import Layout, Region, Runs
from compiler.lowering.pointwise import ConvStep
from compiler.lowering.step import Command, Places, Step
from compiler.ops.convolution import Conv
from rtl.config import CoreConfig
from rtl.isa.header import Engine


class JoinedStep(Step):
    """Each piece adds its term to the sums in the accumulators. The constants are each term's.

    ``sources`` are the pieces and then any residual. ``channels`` says, for each piece, which of
    the convolution's input channels it holds.
    """

    engine = Engine.POINTWISE
    splits_rows = True
    any_order = True
    allows_gaps = True

    def __init__(
        self,
        op: Conv,
        sources: Sequence[Layout],
        shape: Shape,
        core: CoreConfig,
        channels: Sequence[Sequence[int]],
    ) -> None:
        super().__init__(op, sources, shape, core)
        residual = sources[len(channels) :]
        self._terms = [
            ConvStep(replace(op, weight=op.weight[:, held]), (source, *residual), shape, core)
            for source, held in zip(sources, channels, strict=False)
        ]
        for term in self._terms:
            term.opens, term.closes = term is self._terms[0], term is self._terms[-1]
        self.result, self.block_step = self._terms[0].result, 1
        self.overwrites = self._terms[0].overwrites
        # Any more, and tiles would have too few pixels to hide the loading of their weights.
        self.most_blocks = max(core.accumulator_pixels // (4 * core.lanes), 1)

    def needs(self, tile: Region) -> Sequence[Region]:
        needs = [term.needs(tile) for term in self._terms]
        return [*(need[0] for need in needs), *needs[-1][1:]]

    @cached_property
    def constant_words(self) -> int:
        return sum(term.constant_words for term in self._terms)

    def constants(self) -> bytes:
        weights = [term.weights() for term in self._terms]
        surplus = torch.stack(list(map(self._terms[0].surplus, weights))).sum(0)
        parts = [term.blocks(w, surplus) for term, w in zip(self._terms, weights, strict=True)]
        parts.insert(-1, self._terms[-1].finish.knots())
        return b"".join(part.numpy().tobytes() for part in parts)

    def constant_runs(self, blocks: range) -> tuple[Runs, ...]:
        if len(blocks) == self.result.blocks:
            return (Runs(0, self.constant_words),)
        starts = accumulate((term.constant_words for term in self._terms), initial=0)
        return tuple(
            runs._replace(start=start + runs.start)
            for term, start in zip(self._terms, starts, strict=False)
            for runs in term.constant_runs(blocks)
        )

    def cycles(self, tile: Region) -> int:
        # The planner also asks about more blocks than one tile may have.
        part = tile._replace(blocks=tile.blocks[: self.most_blocks])
        return sum(term.cycles(part) for term in self._terms) * len(tile.blocks) // len(part.blocks)

    def commands(self, tile: Region, places: Places) -> Iterator[Command]:
        residual, constants, by_term = places.sources[len(self._terms) :], places.constants, []
        for term, source in zip(self._terms, places.sources, strict=False):
            own = places._replace(sources=(source, *residual), constants=constants)
            by_term.append(term.commands(tile, own))
            constants += term.knot_words + len(tile.blocks) * term.block_words
        return chain.from_iterable(zip(*by_term, strict=True))
