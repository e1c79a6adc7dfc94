import pytest

from fpga_rcnn.measuring.bench.bounds import bounds, systolic_cycles
from rtl.config import TARGETS
from tests.compiler.graphs import Builder, mobilenet


def test_a_plain_array_takes_4_39_million_cycles_for_mobilenet():
    net = mobilenet()
    assert systolic_cycles(net.graph(), net.input_shapes) == pytest.approx(4.39e6, abs=5e3)


def test_each_block_is_bound_by_its_own_slowest_part():
    net = Builder(16, 8, 8)
    narrow = net.conv(net.depthwise("x", 5), 16)
    net.conv(net.average(narrow), 1024)
    depthwise, weights = 64 * 25 * 16 // 80, 16 * 1024 // 8
    traffic = (16 * 64 + 25 * 16 + 16 * 16) // 8
    assert traffic < depthwise
    limits = bounds(net.graph(), net.input_shapes, TARGETS["axi"])
    assert limits == (depthwise + weights, traffic + weights)
