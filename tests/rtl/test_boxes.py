import random

import pytest

from compiler.box_lists import unpack_boxes
from fpga_rcnn.driver.runner import Runner
from rtl.config import TARGETS
from rtl.isa.header import Engine
from sim.cases.boxes import head, slowest
from sim.cases.heads import one_stage
from sim.check import check


def test_the_slowest_frame_is_within_budget():
    runs = [Runner(case.graph).run(case.inputs) for case in slowest(random.Random(0))]
    # Lists that end just short of full show that no candidate was spared.
    kept = [len(unpack_boxes(*run.outputs.values()).scores) for run in runs]
    assert kept == [63, 80]
    assert sum(run.counters.busy[Engine.BOXES] for run in runs) < 215_000


def test_more_candidates_than_are_weighed_give_the_best_boxes_all_the_same(monkeypatch):
    case = head(random.Random(0), 1000, 1000, 21, score_threshold=0.01)
    (found,) = Runner(case.graph).run(case.inputs).outputs.values()
    assert len(unpack_boxes(found).scores) == 100
    for top_k, same in ((20_000, True), (50, False)):
        monkeypatch.setattr("compiler.ops.boxes.HEAD_TOP_K", top_k)
        assert found.equal(case.graph.golden(case.inputs)["detections"]) == same


def test_the_cut_among_candidates_falls_where_goldens_does(monkeypatch):
    for module in ("ops", "lowering"):
        monkeypatch.setattr(f"compiler.{module}.boxes.HEAD_TOP_K", 70)
    case = head(random.Random(0), 40, 40, 21, iou=1.0, min_size=0)
    (found,) = Runner(case.graph).run(case.inputs).outputs.values()
    assert len(unpack_boxes(found).scores) == 70


def busy(case):
    return Runner(case.graph).run(case.inputs).counters.busy[Engine.BOXES]


def test_cells_with_nothing_in_them_are_passed_over_by_the_word():
    # Reading each of the 80 logits would take 160 cycles a cell.
    assert busy(one_stage(random.Random(0), "YOLOv8", [(40, 40)], 1, 80, share=0)) < 1600 * 18


def test_a_full_list_narrows_the_gate():
    def crowd(top_k):
        return one_stage(random.Random(0), "YOLOv8", [(30, 30)], 1, 1, share=1, top_k=top_k)

    assert busy(crowd(10)) < busy(crowd(1024)) / 4


@pytest.mark.tools
@pytest.mark.parametrize("module", ["anchors", "nms"])
def test_eight_lanes_give_the_same_results(module):
    verdict = check(module, TARGETS["ulx3s-25f"])
    assert verdict.cases and verdict.failure is None
