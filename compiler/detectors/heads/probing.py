"""Learning how a model's last arithmetic is wired, by changing its raw maps and watching."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from compiler.detectors.heads.head import Maps
from compiler.readers.reading import Cut

Arrangement = Callable[[Sequence[Tensor]], Tensor]
"""Makes a model's outputs into one table, with a row for each anchor."""
PROBE_SPREAD = 1.2
"""Enough to bend every sigmoid, and too little to reach the cap on a box's growth."""


class Wiring(NamedTuple):
    """One level of a head."""

    maps: list[str]
    rows: Tensor
    """Of (shapes, rows, columns): where each anchor lies in the table."""


class Prober:
    """A model's outputs when its raw maps are all zeros, all ones, noise or a mixture."""

    def __init__(self, cut: Cut) -> None:
        self._cut = cut
        self.shapes = {name: cut.graph.shapes[name] for name in cut.graph.outputs}
        generator = torch.Generator().manual_seed(0)
        self.zeros = {name: torch.zeros(shape) for name, shape in self.shapes.items()}
        self.ones = {name: torch.ones(shape) for name, shape in self.shapes.items()}
        self.noise = {
            name: (torch.randn(shape, generator=generator) * PROBE_SPREAD).clamp(-4, 4)
            for name, shape in self.shapes.items()
        }
        self._at_rest = self.run(self.zeros)

    def run(self, maps: Maps) -> list[Tensor]:
        return self._cut.tail([maps[name] for name in self._cut.graph.outputs])

    def changes(self, maps: Maps) -> list[Tensor]:
        """Which elements of each output move when these maps take the place of zeros."""
        outputs = self.run({**self.zeros, **maps})
        return [new != old for new, old in zip(outputs, self._at_rest, strict=True)]

    def first_use(self, name: str) -> int:
        """The first element of the outputs that depends on a map."""
        changes = self.changes({name: self.noise[name]})
        return int(torch.cat([changed.flatten() for changed in changes]).byte().argmax())

    def arrangements(self) -> Iterator[Arrangement]:
        sizes = [output.squeeze().shape for output in self._at_rest]
        for count in dict.fromkeys(n for size in sizes if len(size) <= 2 for n in size):
            yield partial(_side_by_side, count)
        is_stacked = len(sizes) > 1 or len(sizes[0]) > 2
        if is_stacked and sizes[0] and len({size[-1:] for size in sizes}) == 1:
            yield _level_by_level

    def wiring(self, arrange: Arrangement) -> list[Wiring]:
        """Nothing, unless every row of the table belongs to one cell of one level."""
        levels = defaultdict(list)
        for name, noise in self.noise.items():
            rows = arrange(self.changes({name: noise})).any(1).nonzero().flatten()
            levels[tuple(rows.tolist()), noise.shape[1:]].append(name)
        owned = sorted(row for rows, _ in levels for row in rows)
        if owned != list(range(len(arrange(self._at_rest)))):
            return []

        cells, found = self._cells(arrange), []
        for (numbers, grid), maps in levels.items():
            rows, shapes = torch.tensor(numbers, dtype=torch.long), len(numbers) // grid.numel()
            order = cells[rows].sort(stable=True)
            expected = torch.arange(grid.numel()).repeat_interleave(shapes)
            if not shapes or not torch.equal(order.values, expected):
                return []
            found.append(Wiring(maps, rows[order.indices].view(*grid, shapes).movedim(-1, 0)))
        return found

    def _cells(self, arrange: Arrangement) -> Tensor:
        """Each row's cell, spelt out by disturbing the cells whose numbers have each bit set."""
        numbers = {
            name: torch.arange(rows * columns).view(rows, columns)
            for name, (_, rows, columns) in self.shapes.items()
        }
        cells = torch.zeros(len(arrange(self._at_rest)), dtype=torch.long)
        for bit in range(max(map(torch.numel, numbers.values())).bit_length()):
            maps = {name: self.noise[name] * (cell >> bit & 1) for name, cell in numbers.items()}
            cells += arrange(self.changes(maps)).any(1).long() << bit
        return cells


def _side_by_side(count: int, outputs: Sequence[Tensor]) -> Tensor:
    """Outputs of other sizes are left out: some exporters give the raw maps as well."""
    flat = [x.squeeze() for x in outputs if x.squeeze().dim() <= 2 and count in x.shape]
    return torch.cat([x.reshape(count, -1) if len(x) == count else x.T for x in flat], dim=1)


def _level_by_level(outputs: Sequence[Tensor]) -> Tensor:
    return torch.cat([x.reshape(-1, x.squeeze().shape[-1]) for x in outputs])
