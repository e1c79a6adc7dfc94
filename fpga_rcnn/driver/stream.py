"""Many frames through one device, with the host's work and golden's off the frames' path."""

import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from queue import Empty, SimpleQueue
from typing import Any, Generic, NamedTuple, Self, TypeVar

T = TypeVar("T")

CLOSING_SECONDS = 5
CHECKING_SHARE = 0.2
"""Of one thread's time, the most that golden takes after the first frame."""


class Ahead(Generic[T]):
    """Takes ``items`` in a thread of its own, one ahead. Their error is raised in its turn."""

    def __init__(self, items: Iterable[T]) -> None:
        self._queue: SimpleQueue[tuple[bool, Any]] = SimpleQueue()
        self._room, self._closed = threading.Semaphore(0), False
        # A daemon, since a camera or a pipe may never give the item that it is waiting for.
        self._thread = threading.Thread(target=self._fill, args=(iter(items),), daemon=True)
        self._thread.start()

    def _fill(self, items: Iterator[T]) -> None:
        ending = None
        try:
            for item in items:
                self._queue.put((False, item))
                self._room.acquire()
                if self._closed:
                    break
            if isinstance(items, Generator):
                items.close()
        except BaseException as error:
            ending = error
        self._queue.put((True, ending))

    def items(self, *, wait: float | None = None) -> Iterator[Any]:
        """With ``wait``, gives None whenever that many seconds bring nothing."""
        while not self._closed:
            try:
                ended, item = self._queue.get(timeout=wait)
            except Empty:
                yield None
                continue
            if ended and item:
                raise item
            if ended:
                return
            self._room.release()
            yield item

    def close(self) -> None:
        """Give the thread a moment to let go of what it holds."""
        self._closed = True
        self._room.release()
        self._thread.join(CLOSING_SECONDS)


class Result(NamedTuple):
    run: Any
    check: Callable[[], object] | None
    """Compares it with golden. None if there is nothing to compare."""
    must_check: bool = False


class Stream(Generic[T]):
    """One run for each input, in order. Use it in a ``with`` block.

    ``frames`` counts the runs given out, and ``checked`` those that golden has agreed with.
    """

    def __init__(self, results: Generator[Result, None, None]) -> None:
        self._results, self._pool = results, ThreadPoolExecutor(max_workers=1)
        self._checking: Future[None] | None = None
        self._rested = 0.0
        self.frames = self.checked = 0
        self.checking_seconds = 0.0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        try:
            run, check, must_check = next(self._results)
        except StopIteration:
            self.close()
            raise
        if self._checking and (must_check or self._checking.done()):
            self._settle()
        if check and must_check:
            self._check(check)
        elif check and not self._checking and time.monotonic() > self._rested:
            self._checking = self._pool.submit(self._check, check)
        self.frames += 1
        return run

    def _check(self, check: Callable[[], object]) -> None:
        began, used = time.monotonic(), time.thread_time()
        check()
        self.checked += 1
        self.checking_seconds += time.thread_time() - used
        self._rested = began + (time.monotonic() - began) / CHECKING_SHARE

    def _settle(self) -> None:
        checking, self._checking = self._checking, None
        if checking:
            checking.result()

    def close(self) -> None:
        """Let go of the device. A check that was still under way may yet raise."""
        self._results.close()
        self._pool.shutdown()
        self._settle()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()
