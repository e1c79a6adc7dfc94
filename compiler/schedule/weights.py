"""Bringing the constants of a group's tiles on chip."""

from collections import Counter
from collections.abc import Mapping

from compiler.lowering.layout import Runs
from compiler.lowering.step import Step
from compiler.schedule.options import Option
from compiler.schedule.tasks import Access, Buffer
from compiler.schedule.traffic import Traffic

TURNS = 2


class Weights:
    """``stored`` is each step's place in external memory.

    A chunk that is used once has a buffer of its own, which may lie wherever it can be loaded
    soonest. A tight group has no room for that. Its chunks take turns in the same places, where
    what they have in common, such as a curve, is loaded only once.
    """

    def __init__(self, option: Option, traffic: Traffic, stored: Mapping[str, Buffer]) -> None:
        self._option, self._traffic, self._stored = option, traffic, stored
        self._lasting: dict[tuple[str, tuple[Runs, ...]], Access] = {}
        self._rings: dict[str, Buffer] = {}
        self._turns = Counter[str]()
        self._present: dict[tuple[Buffer, int], set[tuple[int, Runs]]] = {}

    def load(self, step: Step, blocks: range) -> Access:
        name, pieces = step.name, step.constant_runs(blocks)
        if (name, pieces) in self._lasting:
            return self._lasting[name, pieces]
        words = sum(runs.total for runs in pieces)
        chunk = Access(Buffer(words, constant=True), Runs(0, words))
        whole = words == step.constant_words or name in self._option.cost.shares
        if self._option.resident or step.uniform or whole:
            self._lasting[name, pieces] = chunk
        elif self._option.group.tiling.tight:
            ring = self._rings.setdefault(name, Buffer(copies=TURNS, constant=True))
            ring.words = max(ring.words, words)
            chunk = Access(ring, chunk.runs, self._turns[name] % TURNS)
            self._turns[name] += 1
        place, offset = (chunk.buffer, chunk.turn), 0
        before, self._present[place] = self._present.get(place, ()), set()
        for runs in pieces:
            self._present[place].add((offset, runs))
            if (offset, runs) not in before:
                part = chunk._replace(runs=Runs(offset, runs.total))
                self._traffic.load(name, Access(self._stored[name], runs), part)
            offset += runs.total
        return chunk
