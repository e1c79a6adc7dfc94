"""Choosing the order on each engine, by playing the tasks against a model of the core's timing.

An engine that falls idle takes the earliest task that is ready. That alone overlaps one band or
slice with the next, and moves each load as early as its buffer allows.
"""

from collections.abc import Iterable, Sequence
from heapq import heapify, heappop, heappush

from compiler.schedule.tasks import Task
from compiler.schedule.timing import ENGINE_LATENCY, TRANSFERS, Port
from rtl.isa.header import Engine

WAIT_BYTES = 8
"""WAITs for each task, on average."""
WRITE_STALL = 0.8
"""Fitted to the RTL."""

Rank = tuple[int, int]
"""When a task is needed, and its index."""


class Unit:
    """An engine, or the memory port, with the tasks whose predecessors all have their times."""

    def __init__(self, free: float) -> None:
        self.free = free
        self.coming: list[tuple[float, Rank]] = []
        self.ready: list[Rank] = []
        self.write_rate = 0.0
        """Words a cycle that its latest task writes to the scratchpad."""

    def next_start(self) -> float:
        if self.ready:
            return self.free
        return max(self.free, self.coming[0][0]) if self.coming else float("inf")

    def take(self, now: float) -> int:
        while self.coming and self.coming[0][0] <= now:
            heappush(self.ready, heappop(self.coming)[1])
        return heappop(self.ready)[1]


def _write_stalls(array: Unit, others: Iterable[Unit], now: float) -> float:
    """The array writes in unbroken bursts, so with one bank any other write holds it up."""
    writes = sum(
        max(min(array.free, other.free) - now, 0) * other.write_rate
        for other in others
        if other is not array
    )
    # Short bursts are partly absorbed by the queue of results.
    bursting = min(array.write_rate, 1)
    return writes * bursting * (1 + bursting) * WRITE_STALL


def play(tasks: Sequence[Task], port: Port, banks: int) -> list[int]:
    """Give each task its start and end, and return their indices in order of starting."""
    followers: list[list[int]] = [[] for _ in tasks]
    for index, task in enumerate(tasks):
        for other in task.after:
            followers[other].append(index)
    # A transfer is as urgent as the first task that waits for it.
    ranks = [
        (min(followers[index], default=index) if task.engine in TRANSFERS else index, index)
        for index, task in enumerate(tasks)
    ]
    first = port.latency + ENGINE_LATENCY
    memory = Unit(first)
    units = {task.engine: memory if task.engine in TRANSFERS else Unit(first) for task in tasks}
    distinct = list(dict.fromkeys(units.values()))
    pending = [len(task.after) for task in tasks]
    earliest = [0] * len(tasks)
    for index, task in enumerate(tasks):
        if not task.after:
            units[task.engine].coming.append((0, ranks[index]))
    for unit in distinct:
        heapify(unit.coming)
    order = []
    for _ in tasks:
        unit = min(distinct, key=Unit.next_start)
        now = unit.next_start()
        index = unit.take(now)
        order.append(index)
        task = tasks[index]
        unit.free = now + task.cycles
        unit.write_rate = (
            sum(a.runs.total for a in task.writes if not a.buffer.external) / task.cycles
        )
        if banks == 1 and (array := units.get(Engine.POINTWISE)):
            array.free += _write_stalls(array, distinct if unit is array else [unit], now)
        issued = round(unit.free)
        # Fetching the task's instructions delays transfers only if the port has no time to spare.
        memory.free += (sum(map(len, task.code)) + WAIT_BYTES) * port.byte_cycles
        task.start = round(now)
        task.end = issued + ENGINE_LATENCY + (port.latency if task.engine is Engine.LOAD else 0)
        for other in followers[index]:
            follower = tasks[other]
            earliest[other] = max(earliest[other], task.end if follower.after[index] else issued)
            pending[other] -= 1
            if not pending[other]:
                heappush(units[follower.engine].coming, (earliest[other], ranks[other]))
    return order
