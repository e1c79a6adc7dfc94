"""Webcams, which do not wait for a slow reader."""

import sys
import threading
from collections import deque
from collections.abc import Generator
from contextlib import closing
from typing import Any, TypeVar

import av

from fpga_rcnn.images.reading import UnreadableError

T = TypeVar("T")


def open_webcam(name: str) -> Any:
    number = name.removeprefix("webcam:")
    if not (number.isascii() and number.isdigit()):
        raise UnreadableError(f"{name} names no webcam; the first is webcam:0")
    try:
        if sys.platform == "darwin":
            return av.open(f"{number}:none", format="avfoundation", options={"framerate": "30"})
        if sys.platform == "win32":
            cameras = [x for x in av.enumerate_input_devices("dshow") if "video" in x.media_types]
            return av.open(f"video={cameras[int(number)].name}", format="dshow")
        return av.open(f"/dev/video{int(number)}", format="v4l2")
    except (av.FFmpegError, IndexError) as error:
        reason = getattr(error, "strerror", "there are not that many")
        raise UnreadableError(f"cannot open {name}: {reason}") from None


def latest(items: Generator[T, None, None]) -> Generator[T, None, None]:
    """Runs ``items`` in a thread, and gives the newest each time. Older ones are dropped."""
    newest: deque[T] = deque(maxlen=1)
    failures: list[Exception] = []
    changed, stopped = threading.Condition(), threading.Event()

    def read() -> None:
        try:
            with closing(items):
                for item in items:
                    with changed:
                        newest.append(item)
                        changed.notify()
                    if stopped.is_set():
                        break
        except Exception as error:
            failures.append(error)
        with changed:
            stopped.set()
            changed.notify()

    (thread := threading.Thread(target=read, daemon=True)).start()
    try:
        while True:
            with changed:
                changed.wait_for(lambda: newest or stopped.is_set())
                if not newest:
                    break
                item = newest.pop()
            yield item
    finally:
        stopped.set()
        thread.join(timeout=2)
    if failures:
        raise failures[0]
