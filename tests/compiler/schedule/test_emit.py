from compiler.lowering.layout import Runs
from compiler.schedule.emit import emit
from compiler.schedule.hazards import find_hazards
from compiler.schedule.tasks import Access, Buffer, Task
from rtl.isa.encoding import encode_end, encode_wait
from rtl.isa.header import Engine

LOAD, ARRAY, STORE = Engine.LOAD, Engine.POINTWISE, Engine.STORE


def program(*steps):
    """Of (engine, word read, word written), each with its own number as its only command."""
    chip = Buffer(10)
    tasks = []
    for n, (engine, *words) in enumerate(steps):
        reads, writes = ([] if word is None else [Access(chip, Runs(word, 1))] for word in words)
        tasks.append(Task(engine, "", 1, reads, writes, list, code=[b"%d" % n], start=n))
    find_hazards(tasks)
    return emit(tasks, range(len(tasks))).removesuffix(encode_end())


def test_an_engine_waits_for_its_own_result_but_not_to_overwrite():
    steps = (ARRAY, 0, 1), (ARRAY, 2, 0), (ARRAY, 2, 1), (ARRAY, 0, 3)
    assert program(*steps) == b"012" + encode_wait(ARRAY, ARRAY, 2) + b"3"


def test_an_overwrite_waits_for_the_reader_and_that_implies_the_writer():
    steps = (ARRAY, None, 0), (STORE, 0, None), (LOAD, None, 0)
    waits = encode_wait(STORE, ARRAY, 1), encode_wait(LOAD, STORE, 1)
    assert program(*steps) == b"0%b1%b2" % waits
