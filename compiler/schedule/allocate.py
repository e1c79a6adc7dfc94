"""Giving buffers addresses."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence

from compiler.schedule.tasks import Buffer


def pack(buffers: Sequence[Buffer], floor: int = 0, last: Sequence[Buffer] = ()) -> int:
    """Put each buffer at the lowest address that is free for its whole life.

    Those that take most room for longest go first, so that they do not split what is left. The
    ``last`` come after all the others. Returns the end of the highest.
    """
    buffers = [*sorted(buffers, key=lambda b: b.size * (b.first - b.last - 1)), *last]
    neighbours: dict[Buffer, list[Buffer]] = {buffer: [] for buffer in buffers}
    live: list[Buffer] = []
    for buffer in sorted(buffers, key=lambda buffer: buffer.first):
        live = [other for other in live if other.last >= buffer.first]
        for other in live:
            neighbours[other].append(buffer)
            neighbours[buffer].append(other)
        live.append(buffer)
    placed: set[Buffer] = set()
    for buffer in buffers:
        buffer.address = floor
        for other in sorted(placed.intersection(neighbours[buffer]), key=lambda b: b.address):
            if buffer.address + buffer.size <= other.address:
                break
            buffer.address = max(buffer.address, other.address + other.size)
        placed.add(buffer)
    return max((buffer.address + buffer.size for buffer in buffers), default=floor)


def fill_gaps(placed: Sequence[Buffer], wanted: Sequence[Buffer], capacity: int) -> list[Buffer]:
    """Give each of ``wanted`` in turn the highest gap that is free for its life.

    Values are packed from below, so high gaps last longest. Returns those that found none.
    """
    taken, homeless = [*placed], list[Buffer]()
    for buffer in wanted:
        buffer.address = capacity - buffer.size
        for other in sorted(beside(buffer, taken), key=lambda b: -b.address - b.size):
            if other.address + other.size <= buffer.address:
                break
            buffer.address = min(buffer.address, other.address - buffer.size)
        (taken if buffer.address >= 0 else homeless).append(buffer)
    return homeless


def beside(buffer: Buffer, others: Iterable[Buffer]) -> list[Buffer]:
    """Those that are alive at some time when it is."""
    return [other for other in others if other.first <= buffer.last and buffer.first <= other.last]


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


def place_constants(buffers: Sequence[Buffer], capacity: int) -> Buffer | None:
    """Put constants among the values, wherever they can be loaded earliest.

    ``buffers`` are in order of first use. Returns one that does not fit, if there is any.
    """
    values = [buffer for buffer in buffers if not buffer.constant]
    for buffer in buffers:
        if buffer.size > capacity - buffer.address * (not buffer.constant):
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
