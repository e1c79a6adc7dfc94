"""The whole accelerator: engines around a scratchpad, run by a program in external memory."""

from typing import Any

from amaranth.hdl import Cat, Module, ResetInserter
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from rtl.config import CoreConfig
from rtl.core.bridge import MemoryBridge
from rtl.core.engines import READ_BUSES, WRITERS, build_engine
from rtl.core.issue import IssueQueue, Scoreboard
from rtl.core.scratchpad import Scratchpad
from rtl.core.sequencer import Dispatcher, Fetcher
from rtl.core.supervisor import Supervisor
from rtl.isa.header import Engine, command_words
from rtl.lib.pipeline import assign, delay, forward
from rtl.lib.ports import CONTROL_PORT, MEMORY_PORT

THROTTLE_BITS = sum(map(len, READ_BUSES)) + len(WRITERS)


class Core(wiring.Component):
    """``throttle`` lets a simulation stall the scratchpad's ports; hardware leaves it at zero."""

    memory: Out(MEMORY_PORT)
    control: In(CONTROL_PORT)
    throttle: In(THROTTLE_BITS)

    def __init__(self, config: CoreConfig, memory_bytes: int) -> None:
        self._config, self._memory_bytes = config, memory_bytes
        super().__init__()

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.supervisor = supervisor = Supervisor()
        m.submodules.bridge = bridge = MemoryBridge(self._memory_bytes)
        wiring.connect(m, wiring.flipped(self.control), supervisor.control)
        wiring.connect(m, bridge.memory, wiring.flipped(self.memory))

        engines = {engine: build_engine(engine, self._config) for engine in self._config.engines}
        queues = {
            engine: IssueQueue(unit.command.payload.shape(), depth=self._config.queue_words)
            for engine, unit in engines.items()
        }
        sizes = {int(e): command_words(unit.command.payload.shape()) for e, unit in engines.items()}
        fetcher, dispatcher, scoreboard = Fetcher(), Dispatcher(sizes), Scoreboard()
        scratchpad = self._scratchpad(m, engines)
        parts = {
            "fetcher": fetcher,
            "dispatcher": dispatcher,
            "scoreboard": scoreboard,
            "scratchpad": scratchpad,
            **{engine.name.lower(): unit for engine, unit in engines.items()},
            **{f"{engine.name.lower()}_queue": queue for engine, queue in queues.items()},
        }
        halt = delay(m, supervisor.halt, reset=True)
        for name, part in parts.items():
            m.submodules[name] = ResetInserter(halt)(part)

        load, store = engines[Engine.LOAD], engines[Engine.STORE]
        for source, sink in (
            (fetcher.requests, bridge.fetch_requests),
            (load.requests, bridge.load_requests),
            (store.requests, bridge.store_requests),
            (bridge.fetched, fetcher.beats),
            (bridge.loaded, load.beats),
            (store.beats, bridge.stored),
            (fetcher.words, dispatcher.words),
        ):
            forward(m, source, sink)

        for engine, queue in queues.items():
            forward(m, queue.command, engines[engine].command)
            m.d.comb += [
                queue.word.eq(dispatcher.word),
                queue.push.eq(dispatcher.push[engine]),
                queue.progress.eq(scoreboard.progress),
                queue.done.eq(engines[engine].done),
                dispatcher.room[engine].eq(queue.room),
                scoreboard.done[engine].eq(engines[engine].done),
                supervisor.busy[engine].eq(queue.busy),
                supervisor.stalled[engine].eq(queue.stalled),
            ]

        drained = dispatcher.ended & Cat(queue.empty for queue in queues.values()).all()
        m.d.comb += [
            fetcher.entry.eq(supervisor.entry),
            store.written.eq(bridge.written),
            bridge.flush.eq(halt),
            # The last write's address must have had time to raise a fault.
            supervisor.finished.eq(delay(m, drained, 2, reset=True)),
            supervisor.active.eq(scratchpad.active),
            supervisor.memory_quiet.eq(bridge.quiet),
            *assign(
                supervisor.faults,
                bad_instruction=dispatcher.bad_instruction,
                scratchpad_range=scratchpad.fault,
                memory_range=bridge.out_of_range,
                memory_error=delay(m, self.memory.error, reset=True),
            ),
        ]
        return m

    def _scratchpad(self, m: Module, engines: dict[Engine, Any]) -> Scratchpad:
        config = self._config
        buses = [
            [getattr(engines[e], port) for e, port in bus if e in engines] for bus in READ_BUSES
        ]
        reads = [port for bus in buses for port in bus]
        writes = [engines[engine].write for engine in WRITERS if engine in engines]
        scratchpad = Scratchpad(
            lanes=config.lanes,
            words=config.scratchpad_words,
            banks=config.scratchpad_banks,
            buses=[len(bus) for bus in buses] if config.scratchpad_banks > 1 else [len(reads)],
            writers=len(writes),
        )
        for port, served in zip(reads, scratchpad.reads, strict=True):
            wiring.connect(m, port, served)
        for port, served in zip(writes, scratchpad.writes, strict=True):
            forward(m, port, served)
        m.d.comb += scratchpad.throttle.eq(self.throttle)
        return scratchpad
