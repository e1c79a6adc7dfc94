"""Many frames through one device."""

from collections.abc import Iterator
from typing import Any, Generic, Self, TypeVar

T = TypeVar("T")


class Stream(Generic[T]):
    """One run for each input, in order. Use it in a ``with`` block."""

    def __init__(self, runs: Iterator[T], *, checking: bool) -> None:
        self._runs, self._checking = runs, checking
        self.frames = self.checked = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        run = next(self._runs)
        self.frames += 1
        self.checked += self._checking
        return run

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self._runs = iter(())
