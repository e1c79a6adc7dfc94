import random

import pytest

from compiler.box_lists import unpack_boxes
from fpga_rcnn.devices import Runner
from rtl.config import TARGETS
from rtl.isa.header import Engine
from sim.cases.nms import slowest
from sim.check import check


def test_the_slowest_frame_is_within_budget():
    runs = [Runner(case.graph).run(case.inputs) for case in slowest(random.Random(0))]
    # Lists that end just short of full show that no candidate was spared.
    kept = [len(unpack_boxes(*run.outputs.values()).scores) for run in runs]
    assert kept == [63, 95]
    assert sum(run.counters.busy[Engine.BOXES] for run in runs) < 210_000


@pytest.mark.tools
@pytest.mark.parametrize("module", ["anchors", "nms"])
def test_eight_lanes_give_the_same_results(module):
    verdict = check(module, TARGETS["ulx3s-25f"])
    assert verdict.cases and verdict.failure is None
