"""Cases for the table engine."""

import random
from collections.abc import Iterator

import torch

from compiler.ops.table import Table
from rtl.config import CoreConfig
from sim.cases import Case
from sim.cases.layers import pixels


def cases(rng: random.Random, core: CoreConfig) -> Iterator[Case]:
    if not core.general_layers:
        return

    def table(name: str, source: str) -> Table:
        entries = torch.tensor(rng.sample(range(256), 256), dtype=torch.uint8)
        return Table(name=name, inputs=(source,), table=entries)

    every_byte = torch.arange(256, dtype=torch.uint8).expand(core.lanes, 1, 256).contiguous()
    yield Case.of("every byte in every lane", table("y", "x"), x=every_byte)
    yield Case.of("one byte", table("y", "x"), x=pixels(1, 1, 1))
    yield Case.of("two tables", table("y", "x"), table("z", "y"), x=pixels(20, 3, 5))
    for _ in range(3):
        shape = rng.randint(1, 40), rng.randint(1, 9), rng.randint(1, 9)
        yield Case.of(f"random {shape}", table("y", "x"), x=pixels(*shape))
