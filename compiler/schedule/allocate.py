"""Giving buffers addresses."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from compiler.schedule.tasks import Buffer


def pack(buffers: Sequence[Buffer], floor: int = 0) -> int:
    """Put each buffer, largest first, at the lowest address that is free for its whole life.

    Returns the end of the highest.
    """
    neighbours: dict[Buffer, list[Buffer]] = {buffer: [] for buffer in buffers}
    live: list[Buffer] = []
    for buffer in sorted(buffers, key=lambda buffer: buffer.first):
        live = [other for other in live if other.last >= buffer.first]
        for other in live:
            neighbours[other].append(buffer)
            neighbours[buffer].append(other)
        live.append(buffer)
    placed: set[Buffer] = set()
    for buffer in sorted(buffers, key=lambda buffer: -buffer.size):
        buffer.address = floor
        for other in sorted(placed.intersection(neighbours[buffer]), key=lambda b: b.address):
            if buffer.address + buffer.size <= other.address:
                break
            buffer.address = max(buffer.address, other.address + other.size)
        placed.add(buffer)
    return max((buffer.address + buffer.size for buffer in buffers), default=floor)


class Leases:
    """For each stretch of the scratchpad, the last task so far that uses it."""

    def __init__(self, capacity: int) -> None:
        self._edges = [0, capacity]
        self._until = [-1]

    def take(self, buffer: Buffer) -> None:
        start, stop = buffer.address, buffer.address + buffer.size
        low, high = bisect_left(self._edges, start), bisect_right(self._edges, stop)
        self._until[low:high] = [buffer.last, *self._until[high - 1 : high]]
        self._edges[low:high] = [start, stop]

    def longest_free(self, size: int) -> tuple[int, int]:
        """When the stretch of this size that falls free soonest does so, and its address."""
        edges, until = self._edges, self._until
        return min(
            (max(until[index : bisect_left(edges, start + size)]), start)
            for index, start in enumerate(edges)
            if start + size <= edges[-1]
        )


def place_on_chip(buffers: Sequence[Buffer], capacity: int) -> Buffer | None:
    """Pack the values, and put constants wherever they can be loaded earliest.

    ``buffers`` are in order of first use. Returns one that does not fit, if there is any.
    """
    values = [buffer for buffer in buffers if not buffer.constant]
    pack(values)
    for buffer in buffers:
        if buffer.address + buffer.size > capacity:
            return buffer
    leases = Leases(capacity)
    values.reverse()
    for buffer in buffers:
        if buffer.constant:
            while values and values[-1].first <= buffer.last:
                leases.take(values.pop())
            free, buffer.address = leases.longest_free(buffer.size)
            if free >= buffer.first:
                return buffer
            leases.take(buffer)
    return None
