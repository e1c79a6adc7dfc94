"""The time and peak memory of a call."""

import multiprocessing
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple


class Footprint(NamedTuple):
    seconds: float
    peak_bytes: int | None
    """Of the whole process, torch included. Windows does not say."""

    def __str__(self) -> str:
        memory = f", {self.peak_bytes / 1e6:,.0f} MB at the peak" if self.peak_bytes else ""
        return f"{self.seconds:.1f} s{memory}"


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def footprint(call: Callable[[], object]) -> Footprint:
    """``call`` is pickled, and made in a fresh process."""
    # Only a server's child has a peak of its own; a spawned one would inherit this one's.
    method = "spawn" if sys.platform == "win32" else "forkserver"
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        return pool.submit(_measure, call).result()


def _measure(call: Callable[[], object]) -> Footprint:
    taken = seconds(call)
    if sys.platform == "win32":
        return Footprint(taken, None)
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return Footprint(taken, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit)
