import random
from itertools import combinations

from compiler.schedule.allocate import fill_gaps, pack, place_constants
from compiler.schedule.tasks import Buffer


def place_on_chip(buffers, capacity):
    pack([buffer for buffer in buffers if not buffer.constant])
    return place_constants(buffers, capacity)


def test_buffers_alive_together_never_overlap():
    rng = random.Random(0)
    buffers = [
        Buffer(rng.randint(1, 40), constant=rng.random() < 0.5, first=n, last=n + rng.randrange(9))
        for n in range(300)
    ]
    assert place_on_chip(buffers, 500) is None
    assert all(0 <= buffer.address <= 500 - buffer.size for buffer in buffers)
    for a, b in combinations(buffers, 2):
        if b.first <= a.last:
            assert a.address + a.size <= b.address or b.address + b.size <= a.address


def test_constants_take_the_space_that_has_been_free_longest():
    chunks = [Buffer(10, constant=True, first=n, last=n) for n in range(5)]
    assert place_on_chip([Buffer(5, first=0, last=9), *chunks], 35) is None
    assert [chunk.address for chunk in chunks] == [5, 15, 25, 5, 15]


def test_the_buffer_that_does_not_fit_is_returned():
    chunk = Buffer(10, constant=True, first=1, last=2)
    assert place_on_chip([Buffer(26, first=0, last=1), chunk], 35) is chunk


def test_gaps_are_filled_for_as_long_as_they_last():
    placed = [Buffer(10, first=0, last=9), Buffer(10, first=5, last=9, address=20)]
    early, late, again, large = (
        Buffer(words, first=first, last=last)
        for words, first, last in ((15, 0, 4), (10, 5, 6), (10, 7, 9), (15, 4, 5))
    )
    assert fill_gaps(placed, [early, late, again, large], 35) == [large]
    assert (early.address, late.address, again.address) == (20, 10, 10)
