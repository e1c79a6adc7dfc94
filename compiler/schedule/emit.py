"""Writing the tasks out as instructions, with only the WAITs that are not implied."""

from collections.abc import Sequence

from compiler.errors import UserError
from compiler.schedule.hazards import IN_ORDER
from compiler.schedule.tasks import Task
from rtl.isa.encoding import encode_end, encode_run, encode_wait
from rtl.isa.header import COUNT_BITS, Engine


def encode_commands(task: Task) -> list[bytes]:
    try:
        return [encode_run(task.engine, c.layout, c.fields) for c in task.commands()]
    except ValueError as error:
        raise UserError(f"{task.layer}: too large for the instruction set ({error})") from None


def emit(tasks: Sequence[Task], order: Sequence[int]) -> bytes:
    code = []
    issued = [0] * len(Engine)
    # How many commands of each engine are sure to be done: as each queue sees it, and once each
    # task is done.
    seen = [[0] * len(Engine) for _ in Engine]
    implies: dict[int, list[int]] = {}
    for index in order:
        task = tasks[index]
        engine, known = task.engine, seen[task.engine]
        awaited = [other for other, waits in task.after.items() if waits]
        for other in sorted(awaited, key=lambda other: -tasks[other].start):
            producer, counts = tasks[other].engine, implies[other]
            if counts[producer] > known[producer]:
                code.append(encode_wait(engine, producer, counts[producer]))
                known[:] = map(max, known, counts)
        if issued[engine] + len(task.code) >= 1 << COUNT_BITS:
            raise UserError(f"{task.layer}: the model takes too many instructions at this size")
        for position, command in enumerate(task.code):
            if position and engine not in IN_ORDER:
                code.append(encode_wait(engine, engine, issued[engine]))
            code.append(command)
            issued[engine] += 1
        implies[index] = known.copy()
        implies[index][engine] = issued[engine]
    return b"".join(code) + encode_end()
