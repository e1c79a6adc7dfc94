"""Running programs on a board, real or emulated, over its serial port or Ethernet."""

import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

from tqdm import tqdm

from compiler.job import Job, Outcome
from fpga_rcnn.driver.connection import Connection
from fpga_rcnn.driver.link import Link

MOST_STARTED = 2
"""One that runs, and one that the board will start the moment that it stops."""


class Board:
    """A ``compiler.job.Machine``. It holds the port only while it works.

    Progress, and with ``report_times`` each run's core and link times, go to standard error. A
    board that answers nothing for ``patience`` seconds is an error; at first, for a third of
    that.
    """

    def __init__(self, port: str, *, patience: float = 30, report_times: bool = True) -> None:
        self._port, self._patience, self._report_times = port, patience, report_times
        with self.watch() as board:
            self.identity = board.identity

    @contextmanager
    def watch(self) -> Iterator[Connection]:
        """Open the port, and disturb nothing."""
        with closing(Link(self._port, patience=self._patience / 3)) as link:
            board = Connection(link)
            link.patience = self._patience
            yield board

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """Open the port, and take the board from the camera or from any other host."""
        with self.watch() as board:
            board.take_over()
            yield board

    def run(self, job: Job) -> Outcome:
        began = time.monotonic()
        with self.connect() as board:
            board.require(job.target)
            board.upload([*board.missing(job.resident), *job.inputs])
            started = time.monotonic()
            counters = board.execute(job.entry)
            running = time.monotonic() - started
            outputs = [board.read(span) for span in job.outputs]
        if self._report_times:
            clock_hz = board.identity.clock_hz
            tqdm.write(
                f"core: {1e3 * counters.cycles / clock_hz:.1f} ms at {clock_hz / 1e6:.4g} MHz; "
                f"link: {time.monotonic() - began - running:.2f} s",
                file=sys.stderr,
            )
        return Outcome(outputs, counters)

    def run_all(self, jobs: Iterable[Job | None]) -> Iterator[Outcome]:
        """Each job's outcome. Jobs for different slots of one program overlap.

        None stands for a job that is not ready yet, so that what has finished need not wait for it.
        """
        started: deque[tuple[Job, int]] = deque()
        resident = None
        with self.connect() as board:

            def collect() -> Outcome:
                job, run = started.popleft()
                counters = board.finish(run)
                return Outcome([board.read(span) for span in job.outputs], counters)

            for job in jobs:
                if job is not None:
                    new_program = job.resident is not resident
                    while any(new_program or other.entry == job.entry for other, _ in started):
                        yield collect()
                    if new_program:
                        board.require(job.target)
                        board.upload(board.missing(resident := job.resident))
                    board.write(job.inputs)
                    if len(started) == MOST_STARTED:
                        yield collect()
                    started.append((job, board.start(job.entry)))
                if started and board.has_stopped(started[0][1]):
                    yield collect()
            while started:
                yield collect()
