"""What ``sim.check`` runs: one module here for each hardware module.

Each has ``cases(rng: random.Random, core: CoreConfig) -> Iterator[Case]``, which yields corner
cases and then random ones.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch

from compiler.graph import Graph, Op


class Case(NamedTuple):
    name: str
    graph: Graph
    inputs: Mapping[str, torch.Tensor]

    @classmethod
    def of(cls, name: str, *ops: Op, **inputs: torch.Tensor) -> "Case":
        """A case whose result is the last op's."""
        graph = Graph(inputs=tuple(inputs), ops=ops, outputs=(ops[-1].name,), quantisation={})
        return cls(name, graph, inputs)
