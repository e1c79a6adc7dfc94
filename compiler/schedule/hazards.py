"""Which tasks must follow which, from the words that they read and write."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence

from compiler.schedule.tasks import Access, Task
from rtl.isa.header import Engine
from rtl.isa.operands import ADDRESS_BITS

IN_ORDER = (Engine.LOAD, Engine.STORE, Engine.POINTWISE, Engine.DEPTHWISE)
"""Engines whose writes never overtake the reads or writes of their earlier commands."""
ACCUMULATORS = (-1, 0)
EXTERNAL = 1 << ADDRESS_BITS


class History:
    """For each stretch of addresses, its last writer and its readers since."""

    def __init__(self) -> None:
        self._edges = [ACCUMULATORS[0]]
        self._writers = [-1]
        self._readers: list[list[int]] = [[]]

    def read(self, start: int, stop: int, task: int) -> list[int]:
        """Returns the writers."""
        low, high = self._split(start), self._split(stop)
        for readers in self._readers[low:high]:
            readers.append(task)
        return self._writers[low:high]

    def write(self, start: int, stop: int, task: int) -> set[int]:
        """Returns the tasks whose words it overwrites."""
        low, high = self._split(start), self._split(stop)
        users = set(self._writers[low:high]).union(*self._readers[low:high])
        self._edges[low:high] = [start]
        self._writers[low:high] = [task]
        self._readers[low:high] = [[]]
        return users

    def _split(self, address: int) -> int:
        index = bisect_left(self._edges, address)
        if index == len(self._edges) or self._edges[index] != address:
            self._edges.insert(index, address)
            self._writers.insert(index, self._writers[index - 1])
            self._readers.insert(index, self._readers[index - 1].copy())
        return index


def _stretches(accesses: Sequence[Access]) -> Iterator[tuple[int, int]]:
    for access in accesses:
        buffer, (_, words, runs, stride), _ = access
        start = access.address
        if not buffer.external:
            for run in range(runs):
                yield start + run * stride, start + run * stride + words
        elif not buffer.constant:
            yield EXTERNAL + start, EXTERNAL + start + (runs - 1) * stride + words


def find_hazards(tasks: Sequence[Task]) -> None:
    """Fill in each task's ``after``."""
    history = History()
    for index, task in enumerate(tasks):
        producers, users = set(), set()
        for stretch in _stretches(task.reads):
            producers.update(history.read(*stretch, index))
        for stretch in _stretches(task.writes):
            users.update(history.write(*stretch, index))
        if task.engine is Engine.POINTWISE:
            # Nothing may come between the parts of a sum.
            touch = history.write if task.partial else history.read
            users.update(touch(*ACCUMULATORS, index))
        ordered = task.engine if task.engine in IN_ORDER else None
        task.after = {
            other: other in producers or tasks[other].engine is not ordered
            for other in (producers | users) - {-1, index}
        }
