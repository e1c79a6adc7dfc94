"""The scheduler's passes, in order."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

from compiler.errors import UserError
from compiler.graph import Graph, Shape
from compiler.job import Segment
from compiler.lowering.network import Network
from compiler.lowering.step import Step
from compiler.ops.convolution import Kernel
from compiler.schedule.allocate import pack
from compiler.schedule.context import Context
from compiler.schedule.emit import emit, encode_commands
from compiler.schedule.fit import fit
from compiler.schedule.hazards import find_hazards
from compiler.schedule.partition import Partitioner
from compiler.schedule.repeats import with_repeats
from compiler.schedule.tasks import Buffer, Task
from compiler.schedule.timeline import play
from compiler.schedule.timing import TRANSFERS
from rtl.config import Target
from rtl.isa.transfer import BEAT_BYTES
from rtl.lib.ports import BURST_BEATS

BURST_BYTES = BURST_BEATS * BEAT_BYTES
FETCH_AHEAD_BYTES = 512


class Plan(NamedTuple):
    """External memory holds weights, other constants, spilled values, slots and their code."""

    network: Network
    weights: bytes
    """The same at every input size, but for layers that run in pairs at only some."""
    constants: bytes
    addresses: list[dict[str, int]]
    """For each slot, the byte address of each input and output."""
    programs: list[Segment]
    """For each slot, its code."""
    tasks: Sequence[Task]


def plan(graph: Graph, shapes: Mapping[str, Shape], target: Target, slots: int) -> Plan:
    network, lanes = Network(graph, shapes, target.core), target.core.lanes
    sizes = {name: _in_bursts(size) for name, size in network.ends.items()}
    constant_words = sum(step.constant_words for step in network.steps)
    _check_size(network, target, constant_words * lanes + slots * sum(sizes.values()))

    partitioner = with_repeats(graph, shapes, Partitioner(Context(network, target)))
    context, unrolled = partitioner.context, fit(partitioner)
    network, tasks = context.network, unrolled.tasks
    kernels = [step for step in network.steps if isinstance(step.op, Kernel)]
    others = [step for step in network.steps if not isinstance(step.op, Kernel)]
    weights = _lay_out(kernels, unrolled.constants, 0)
    constants = _lay_out(others, unrolled.constants, len(weights) // lanes)
    address = (len(weights) + len(constants)) // lanes
    stored, own = unrolled.traffic.stored, unrolled.traffic.own_constants
    for buffer in own.values():
        buffer.address, address = address, address + buffer.words
    spills = [held.buffer for name, held in stored.items() if name not in sizes]
    top = _in_bursts(pack(spills, address) * lanes)
    addresses: list[dict[str, int]] = [{} for _ in range(slots)]
    for places, (name, size) in product(addresses, sizes.items()):
        places[name], top = top, top + size
    _check_size(network, target, top)

    programs: list[Segment] = []
    for places in addresses:
        for name, place in places.items():
            stored[name].buffer.address = place // lanes
        for task in tasks:
            if not programs or task.engine in TRANSFERS:
                task.code = encode_commands(task)
        if not programs:
            find_hazards(tasks)
            order = play(tasks, context.port, target.core.scratchpad_banks)
        code = emit(tasks, order)
        programs.append(Segment(top, code + bytes(-len(code) % BEAT_BYTES)))
        top += _in_bursts(len(code))
    _check_size(network, target, top + FETCH_AHEAD_BYTES)

    return Plan(network, weights, constants + b"".join(own), addresses, programs, tasks)


def _lay_out(steps: Sequence[Step], buffers: Mapping[str, Buffer], address: int) -> bytes:
    """Give the steps' constants addresses from this one on. Equal ones are stored once."""
    images: dict[bytes, int] = {}
    for step in steps:
        image = step.constants().ljust(step.constant_words * step.core.lanes, b"\0")
        if image not in images:
            images[image], address = address, address + step.constant_words
        buffers[step.name].address = images[image]
    return b"".join(images)


def _in_bursts(size: int) -> int:
    return size + -size % BURST_BYTES


def _check_size(network: Network, target: Target, needed: int) -> None:
    if needed <= target.memory.size_bytes:
        return
    sizes = {name: network.ends[name] // target.core.lanes for name in network.inputs}
    sizes |= {step.name: step.constant_words + step.result.words for step in network.steps}
    largest = max(sizes, key=sizes.__getitem__)
    raise UserError(
        f"the model needs at least {needed / 2**20:.1f} MB of memory, and {target.name} has "
        f"{target.memory.size_bytes >> 20} MB; its largest layer is {largest}"
    )
