"""Simulating several frames at once, since one simulator can use only one processor core."""

from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

import torch

from compiler.job import Job, Outcome
from rtl.config import Target
from sim.machine import Simulator


class Simulators:
    """A ``Machine`` of as many simulators as torch has threads, each made when first needed."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._idle: list[Simulator] = []

    def run(self, job: Job) -> Outcome:
        (outcome,) = self.run_all([job])
        return outcome

    def run_all(self, jobs: Iterable[Job]) -> Generator[Outcome, None, None]:
        """Each job's outcome, in order. Simulators that are left in mid-run are thrown away."""
        busy: deque[tuple[Simulator, Future[Outcome]]] = deque()

        def collect() -> Outcome:
            outcome = busy[0][1].result()
            self._idle.append(busy.popleft()[0])
            return outcome

        with ThreadPoolExecutor(most := torch.get_num_threads()) as threads:
            try:
                for job in jobs:
                    simulator = self._idle.pop() if self._idle else Simulator(self._target)
                    busy.append((simulator, threads.submit(simulator.run, job)))
                    while busy and (len(busy) == most or busy[0][1].done()):
                        yield collect()
                while busy:
                    yield collect()
            finally:
                for simulator, _ in busy:
                    simulator.abandon()
